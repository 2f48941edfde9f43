import json

import numpy as np
import pytest

from densecap_d2.cli import main

from ..helpers import write_json

pytestmark = pytest.mark.usefixtures("warm_meteor")


def score(capsys, truth, predictions, *flags):
    status = main(
        ["score", "--truth", str(truth), "--predictions", str(predictions), *map(str, flags)]
    )
    return status, *capsys.readouterr()


@pytest.mark.parametrize("protocol", ["standard", "lua"])
@pytest.mark.parametrize("name", ["flickr8k", "visual_genome"])
def test_every_score_equals_the_original_evaluators(real_data, capsys, name, protocol):
    folder = real_data(f"../scoring/{name}")
    files = folder / "region_descriptions.json", folder / "predictions.json"
    status, out, _ = score(capsys, *files, "--protocol", protocol, "--json")
    found, expected = json.loads(out), json.loads((folder / "expected.json").read_text())[protocol]
    assert status == 0
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_allclose(found[key], value, atol=1e-6, rtol=0)


@pytest.fixture
def perfect(tiny_scenes):
    regions = json.loads((tiny_scenes / "regions.json").read_text())["annotations"]
    return [region | {"score": 1 / (1 + rank)} for rank, region in enumerate(regions)]


def test_the_truth_may_be_a_data_sets_name(perfect, tmp_path, capsys):
    status, out, err = score(capsys, "tiny", write_json(tmp_path / "found.json", perfect))
    assert (status, out.splitlines()[0], err) == (0, "mAP: 100.00", "")


def test_suspicious_predictions_are_scored_with_a_warning_on_standard_error(
    perfect, tmp_path, capsys
):
    halved = [p | {"bbox": [value / 2 for value in p["bbox"]]} for p in perfect]
    path = write_json(tmp_path / "found.json", [*halved, perfect[0] | {"image_id": "elsewhere"}])
    status, out, err = score(capsys, "tiny", path, "--json")
    assert status == 0
    assert json.loads(out)["mAP"] < 5
    assert "look rescaled" in err
    assert "unknown images, such as 'elsewhere'" in err


def test_two_files_are_compared_and_plotted(perfect, tmp_path, capsys):
    worse = [p | {"caption": "zebra"} if rank % 2 else p for rank, p in enumerate(perfect)]
    paths = write_json(tmp_path / "a.json", perfect), write_json(tmp_path / "b.json", worse)
    flags = "--against", paths[1], "--plot", tmp_path / "precision.png"
    comparison = json.loads(score(capsys, "tiny", paths[0], *flags, "--json")[1])["comparison"]
    difference = comparison["difference"]
    assert difference["value"] == pytest.approx(100 - comparison["against"]["value"])
    assert 0 < difference["low"] < difference["value"] < difference["high"]
    assert (tmp_path / "precision.png").read_bytes().startswith(b"\x89PNG")


def test_bad_input_ends_with_status_2_and_one_line(perfect, tmp_path, capsys):
    perfect[2]["score"] = float("nan")
    status, out, err = score(capsys, "tiny", write_json(tmp_path / "found.json", perfect))
    assert (status, out) == (2, "")
    assert err.endswith("found.json, prediction 3: score is nan, not a number.\n")
    assert score(capsys, tmp_path / "absent.json", tmp_path / "found.json")[0] == 2


def test_whole_image_scores_equal_those_that_coco_published(real_data, capsys):
    folder = real_data("../scoring/coco_captions")
    status, out, _ = score(capsys, folder / "references.json", folder / "candidates.json", "--json")
    published = json.loads((folder / "expected.json").read_text())
    expected = [*published["Bleu"], *(published[name] for name in ("METEOR", "ROUGE_L", "CIDEr"))]
    assert status == 0
    np.testing.assert_allclose(list(json.loads(out).values()), 100 * np.array(expected), 0, 1e-6)


def test_an_image_may_have_only_one_whole_image_caption(tiny_scenes, perfect, tmp_path, capsys):
    twice = [{"image_id": 0, "caption": "a"}, {"image_id": "0", "caption": "b"}]
    for predictions, cause in ((twice, "2: 0 has a caption already"), (perfect, "1: it has a box")):
        status, _, err = score(
            capsys, "tiny_captions", write_json(tmp_path / "p.json", predictions)
        )
        assert status == 2
        assert f"p.json, prediction {cause}" in err


def test_a_table_scores_as_the_json_does_and_no_odd_region_is_dropped(perfect, tmp_path, capsys):
    rows = [f"{p['image_id']}.png;{';'.join(map(str, p['bbox']))};{p['caption']}" for p in perfect]
    lines = [
        "file_name;x;y;width;height;caption",
        *rows,
        "0.png;5;5;0;0;no area",
        "0.png;900;9;9;9;",
    ]
    (tmp_path / "truth.csv").write_text("\r\n".join(lines), encoding="utf-16")
    predictions = write_json(tmp_path / "found.json", perfect)
    clean, odd = (
        json.loads(score(capsys, truth, predictions, "--json")[1])
        for truth in ("tiny", tmp_path / "truth.csv")
    )
    assert odd["merged_regions"] == clean["merged_regions"] + 2
    assert 95 < odd["mAP"] < clean["mAP"]


def test_the_published_score_equals_that_on_the_originals_references(real_data, capsys):
    """DenseCap's preprocess.py made the references for this figure, and `lua` scored them."""
    folder, expected = real_data("../scoring/visual_genome"), 12.571226946105485
    files = folder / "region_descriptions.json", folder / "predictions.json"
    _, out, err = score(capsys, *files, "--protocol", "published", "--json")
    assert json.loads(out)["mAP"] == pytest.approx(expected, abs=1e-6)
    assert "--vocabulary-from" in err


def test_which_words_are_rare_depends_on_the_files_that_are_counted(tmp_path, capsys):
    def regions(name, caption, count):
        region = {"file_name": "1.jpg", "bbox": [0, 0, 9, 9], "caption": caption}
        return write_json(tmp_path / name, [region] * count)

    truth = regions("truth.json", "yak", 1)
    guess = {"image_id": 1, "bbox": [0, 0, 9, 9], "score": 1, "caption": "kite"}
    command = truth, write_json(tmp_path / "found.json", [guess]), "--protocol", "published"
    for word, expected in (("bus", 100), ("yak", 0)):
        flags = "--json", "--vocabulary-from", regions("train.json", word, 15), truth
        assert json.loads(score(capsys, *command, *flags)[1])["mAP"] == expected
    status, _, err = score(capsys, *command)
    assert (status, "No word occurs 15 times" in err) == (2, True)
    assert score(capsys, *command[:2], "--vocabulary-from", truth)[0] == 2
