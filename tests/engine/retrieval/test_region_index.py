"""`RegionIndex` and `densecap search`, on a tiny model that has no phrase memory."""

import json
import shutil

import pytest
import safetensors.torch

from densecap_d2 import CaptionPredictor, DenseCapError, RegionIndex
from densecap_d2.cli import main
from densecap_d2.data import read_image
from densecap_d2.data.media.sources import find_paths

from ...helpers import ROOT

MODEL = ROOT / "tests" / "fixtures" / "format1" / "regions_export"


def test_each_indexed_region_is_the_one_most_like_itself(photos):
    index = RegionIndex(photos, MODEL)
    for hit in index.search("red", 5):
        first, second = index.similar(read_image(hit["file_name"]), hit["bbox"], 2)
        assert first == hit | {"score": pytest.approx(1, abs=1e-4)}
        assert second["score"] < first["score"]
    height, width, _ = read_image(photos / "0.png").shape
    whole = index.similar(photos / "0.png")
    assert whole == index.similar(photos / "0.png", [-5, -5, 2 * width, 2 * height])
    assert index.similar(photos / "0.png", threshold=whole[2]["score"]) == whole[:3]


@pytest.mark.parametrize("box", [[1, 2, 3], [0, 0, 0, 9], [9, 9, -5, 5], [5000, 0, 9, 9], "abcd"])
def test_a_box_that_shows_nothing_is_refused(box, photos):
    with pytest.raises(DenseCapError, match="x, y, width and height"):
        RegionIndex(photos, MODEL, refresh=False).similar(photos / "0.png", box)


def test_the_command_searches_by_example(photos, scenes_folder, tmp_path, capsys):
    example, flags = str(scenes_folder / "9.png"), [str(photos), "--model", str(MODEL), "--json"]
    index = RegionIndex(photos, MODEL)
    for words, box in ((["--by-example"], None), (["--box", "8", "8", "30", "20"], [8, 8, 30, 20])):
        assert main(["search", *words, example, *flags]) == 0
        assert json.loads(capsys.readouterr().out) == index.similar(example, box) != []
    assert main(["search", example, *flags]) == 2
    assert "--by-example" in capsys.readouterr().err
    assert main(["search", "--by-example", example, *flags, "--output", example]) == 2


def test_an_entry_with_a_zeroed_block_is_made_again(photos, tmp_path, caplog):
    predictor = CaptionPredictor(MODEL)
    hits = RegionIndex(photos, predictor, folder=tmp_path / "index").search("red")
    # An entry is made again alone, and rounds otherwise than it did in a batch.
    hits = [x | {key: pytest.approx(x[key], abs=1e-3) for key in ("bbox", "score")} for x in hits]
    entries = sorted(tmp_path.glob("index/*/*"))
    for part, entry in enumerate(2 * entries):
        whole = entry.read_bytes()
        at = part * (len(whole) - 16) // (2 * len(entries) - 1)
        entry.write_bytes(whole[:at] + bytes(16) + whole[at + 16 :])
        caplog.clear()
        assert RegionIndex(photos, predictor, folder=tmp_path / "index").search("red") == hits
        assert caplog.text.count("is damaged") == 1
    assert len(entries) == 4


def test_new_weights_under_the_same_name_are_indexed_again_with_a_reason(photos, tmp_path, caplog):
    model = shutil.copytree(MODEL, tmp_path / "model")
    before = RegionIndex(photos, model).search("red")
    assert not caplog.text
    weights = safetensors.torch.load((model / "model.safetensors").read_bytes())
    weights = {name: w * 1.1 if "merge" in name else w for name, w in weights.items()}
    safetensors.torch.save_file(weights, model / "model.safetensors")
    for _ in range(2):
        assert RegionIndex(photos, model).search("red") != before
    assert caplog.text.count("4 image(s) were indexed by an earlier version of this model") == 1


def test_a_refresh_that_is_cut_short_can_be_searched_and_is_kept(photos):
    index, paths = (
        RegionIndex(photos, MODEL, refresh=False),
        find_paths([str(photos)], videos=False),
    )
    steps = index.refresh_in_steps(paths)
    assert (next(steps), index.search("red")) == (4, [])
    assert next(steps) == 3
    assert {hit["file_name"] for hit in index.search("red")} == {paths[0]}
    steps.close()
    assert list(RegionIndex(photos, MODEL, refresh=False).refresh_in_steps(paths)) == [3, 2, 1]
