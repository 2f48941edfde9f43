import json
from xml.etree import ElementTree

import numpy as np
import pytest

from densecap_d2.cli import main

from ..data import label_files as files
from ..data.label_files import REGIONS, each, save
from ..helpers import tiny_arguments

RECORDS = [{"file_name": name, "bbox": box, "caption": text} for name, box, text in each(REGIONS)]


@pytest.fixture
def convert(tmp_path, monkeypatch):
    """Converts a text in a folder with photos/, and returns the output; None for a refusal."""
    monkeypatch.chdir(tmp_path)
    files.draw_photos(tmp_path / "photos")

    def run(content, *flags):
        (output := tmp_path / "out.json").unlink(missing_ok=True)
        status = main(
            ["convert", str(save(tmp_path / "in", content)), "--output", "out.json", *flags]
        )
        assert status == (0 if output.exists() else 2)
        return None if status else json.loads(output.read_text())

    return run


def test_records_have_a_score_and_a_box_only_where_the_file_does(convert):
    scored = [record | {"score": -2} for record in RECORDS]
    assert convert(files.densecap(REGIONS), "--images", "photos") == scored
    assert convert(json.dumps(scored[:1] + RECORDS[::-1])) == [
        scored[0],
        *RECORDS[1::-1],
        RECORDS[2],
    ]
    assert convert("a.jpg  A dog .") == [{"file_name": "a.jpg", "caption": "A dog ."}]


def test_each_image_keeps_its_split_and_one_in_two_is_held_out(convert):
    rows = [("a", "Train"), ("b", "train"), ("b", "val"), ("c", ""), ("a", ""), ("d", "test")]
    content = files.table([("image", "split", "caption"), *((*row, "a dog") for row in rows)])
    records = convert(content)
    assert [r.get("split") for r in records] == ["train", "train", "val", "val", None, "test"]
    assert convert(json.dumps(records)) == records
    project = files.cvat(REGIONS).replace("<image ", '<image subset="Test" ')
    assert {record["split"] for record in convert(project)} == {"test"}


def test_flags_are_the_way_through_an_ambiguous_file(convert, capsys):
    corners = [{"image": n, "bbox": files.corners(*b), "text": t} for n, b, t in each(REGIONS)]
    content = files.lines(corners)
    assert convert(content, "--images", "photos") is None
    assert "--box-format xyxy" in capsys.readouterr().err
    for text in (content, content.replace("bbox", "bbox_2d")):
        assert convert(text, "--images", "photos", "--box-format", "xyxy") == RECORDS
    assert (
        convert(content, "--images", "photos", "--box-format", "xywh")[0]["bbox"]
        == corners[0]["bbox"]
    )

    two_texts = files.lines(record | {"phrase": "b", "note": "c"} for record in RECORDS)
    assert {r["caption"] for r in convert(two_texts, "--text", "note")} == {"c"}
    assert {r["caption"] for r in convert(files.cvat(REGIONS), "--text", "class")} == {"thing"}
    assert {r["caption"] for r in convert(files.cvat(REGIONS), "--text", "State")} == {"wet"}
    assert convert(files.cvat(REGIONS), "--text", "absent") is None
    assert convert(files.cvat(REGIONS), "--box-format", "xywh") is None


def test_the_input_is_never_replaced(tmp_path):
    labels = save(tmp_path / "labels.json", files.odvg(REGIONS))
    assert main(["convert", str(labels), "--output", str(labels)]) == 2
    assert labels.read_text() == files.odvg(REGIONS)


def test_predictions_go_to_label_studio_and_come_back_corrected(convert, tmp_path):
    predictions = [
        record
        | {
            "image_id": record["file_name"],
            "file_name": f"photos/{record['file_name']}",
            "score": 0.5,
        }
        for record in RECORDS
    ]
    tasks = convert(json.dumps(predictions), "--to", "label-studio")
    assert tasks[1]["data"] == {"image": "/data/local-files/?d=photos/mill%202.jpg"}
    config = ElementTree.parse(tmp_path / "out.config.xml").getroot()
    controls = {(tag.get("name"), tag.get("toName"), tag.tag.lower()) for tag in config[1:]}
    for task in tasks:
        results = task["predictions"][0]["result"]
        assert {(r["from_name"], r["to_name"], r["type"]) for r in results} == controls
        task["annotations"] = [{"result": json.loads(json.dumps(results))}]
    corrected = tasks[0]["annotations"][0]["result"]
    corrected[1]["value"]["text"] = ["a gantry"]
    del corrected[2:]

    records = convert(json.dumps(tasks), "--images", "photos")
    assert [(r["file_name"], r["caption"]) for r in records] == [
        ("quay.jpg", "a gantry"),
        ("mill 2.jpg", RECORDS[2]["caption"]),
    ]
    np.testing.assert_allclose([r["bbox"] for r in records], [r["bbox"] for r in RECORDS[::2]])


def test_a_file_whose_boxes_need_the_images_is_trained_on_and_scored(tmp_path, warm_meteor, capsys):
    labels = save(tmp_path / "labels.jsonl", files.florence2(REGIONS))
    photos = files.draw_photos(tmp_path / "elsewhere")
    options = {"DATASETS.TRAIN": labels, "DATASETS.TEST": labels, "DATASETS.IMAGE_ROOT": photos}
    options |= {
        "OUTPUT_DIR": tmp_path / "run",
        "SOLVER.MAX_ITER": 1,
        "MODEL.VOCABULARY.MIN_COUNT": 1,
    }
    assert main(["train", *tiny_arguments(options)]) == 0
    assert "mAP: " in capsys.readouterr().out

    results = save(tmp_path / "results.json", files.grit(REGIONS))
    flags = ["--truth", labels, "--predictions", results, "--images", photos, "--json"]
    assert main(["score", *map(str, flags)]) == 0
    assert json.loads(capsys.readouterr().out)["mAP"] == pytest.approx(100)


def test_check_says_where_the_captions_come_from_and_needs_no_image(tmp_path, capsys):
    assert main(["check", str(save(tmp_path / "voc", files.pascal_voc(REGIONS)))]) == 0
    assert "format: Pascal VOC\ncaptions from: the class name (3)\n" in capsys.readouterr().out
    assert main(["check", str(save(tmp_path / "lines", files.florence2(REGIONS))), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"images": 2, "regions": 3, "skipped": {}}
