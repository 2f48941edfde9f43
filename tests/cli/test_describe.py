"""`densecap describe`, and the names that `predict` takes and gives. The model is a tiny one."""

import csv
import json
import re
import shlex
import shutil

import pytest

from densecap_d2 import CaptionPredictor
from densecap_d2.cli import main

from ..exiftool import exiftool, read_tags
from ..helpers import ROOT, write_json


@pytest.fixture
def photos(scenes_folder, tmp_path):
    (tmp_path / "photos").mkdir()
    for number, name in enumerate("abc"):
        shutil.copy(scenes_folder / f"{number}.png", tmp_path / "photos" / f"{name}.png")
    return tmp_path / "photos"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(named_run, photos, out):
    """Runs a command, and returns the records that it leaves."""

    def run(command, *flags, status=0, model=named_run):
        arguments = [photos, "--model", model, "--output", out, *flags]
        assert main([command, *map(str, arguments)]) == status
        path = out / ("descriptions.json" if command == "describe" else "predictions.json")
        return json.loads(path.read_text()) if path.exists() else None

    return run


@pytest.fixture
def sure(named_run, photos, monkeypatch):
    """A keyword score that some regions of the first photograph reach, and some do not."""
    least = CaptionPredictor(named_run)(photos / "a.png")[2]["score"] - 1e-5
    build = CaptionPredictor.__init__

    def with_score(self, *arguments, **options):
        build(self, *arguments, **options)
        self.cfg.TEST.KEYWORD_SCORE = least

    monkeypatch.setattr(CaptionPredictor, "__init__", with_score)
    return least


def files_of(folder):
    return {path.name: (path.stat().st_ino, path.read_bytes()) for path in folder.iterdir()}


def test_every_output_holds_what_the_predictor_says(run, named_run, photos, out, sure, visit):
    originals = files_of(photos)
    records = run("describe", "--batch-size", 1, "--tiles", 2)
    assert files_of(photos) == originals
    assert run("describe", "--tiles", 2, "--xmp") == records
    assert originals.items() < files_of(photos).items()

    predictor = CaptionPredictor(named_run, tiles=2, batch_size=1)
    for record, name in zip(records, "abc", strict=True):
        about = {"image_id": name, "file_name": str(photos / f"{name}.png")}
        about |= {"width": 128, "height": 128}
        assert record == about | predictor.describe(about["file_name"])
    first = records[0]
    assert first["caption"]
    assert first["keywords"]

    with (out / "descriptions.csv").open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert [row["caption"] for row in rows] == [record["caption"] for record in records]
    assert rows[0]["keywords"].split(", ") == first["keywords"]
    assert len(rows[0]["regions"].split(" | ")) == len(first["regions"])

    [tags] = read_tags(photos / "a.png.xmp")
    assert (tags["Description"], tags["Subject"]) == (first["caption"], first["keywords"])
    regions = tags["RegionInfo"]["RegionList"]
    confident = [region["caption"] for region in first["regions"] if region["score"] >= sure]
    assert {region["Description"] for region in regions} == set(confident)
    assert len(regions) <= len(confident) < len(first["regions"])
    x, y, width, height = first["regions"][0]["bbox"]
    area = [128 * regions[0]["Area"][key] for key in "XYWH"]
    assert area == pytest.approx([x + width / 2, y + height / 2, width, height], abs=0.01)

    article = visit(out / "report.html").locator("article").first
    assert article.locator(".sentence").text_content() == first["caption"]
    assert article.locator("img").get_attribute("alt") == first["caption"]


def test_it_goes_on_after_an_interruption_and_redoes_only_what_changed(run, photos, monkeypatch):
    each, described = CaptionPredictor.describe_each, []

    def interrupted_once(*arguments):
        for description in each(*arguments):
            described.append(description)
            if len(described) == 2:
                raise KeyboardInterrupt
            yield description

    monkeypatch.setattr(CaptionPredictor, "describe_each", interrupted_once)
    assert len(run("describe", "--xmp", status=130)) == 1
    records, finished = run("describe", "--xmp"), files_of(photos)
    assert (len(records), len(described), len(finished)) == (3, 4, 6)
    assert (run("describe", "--xmp"), len(described), files_of(photos)) == (records, 4, finished)

    shutil.copy(photos / "c.png", photos / "a.png")
    (photos / "b.png.xmp").unlink()
    run("describe", "--xmp")
    after = files_of(photos)
    assert (len(described), after["b.png.xmp"][1]) == (5, finished["b.png.xmp"][1])
    assert records[2]["caption"].encode() in after["a.png.xmp"][1]


def test_a_bad_photograph_or_sidecar_is_named_and_stops_no_other(run, photos, out, capsys):
    (photos / "b.png.xmp").write_text("<mine")
    (photos / "broken.jpg").write_text("no image")
    assert len(run("describe", "--xmp", status=1)) == 3
    assert sorted(path.name[0] for path in photos.glob("*.xmp")) == ["a", "b", "c"]
    assert (photos / "b.png.xmp").read_text() == "<mine"
    errors, report = capsys.readouterr().err, (out / "report.html").read_text()
    for text in (errors, report):
        assert "photos/b.png: b.png.xmp is left alone" in text
        assert "photos/broken.jpg" in text
    assert str(photos) not in report
    (photos / "broken.jpg").unlink()
    run("describe", "--xmp", status=1)


def test_it_replaces_no_edited_table_and_no_other_commands_report(run, out, capsys):
    run("describe")
    run("predict", status=2)
    (out / "descriptions.csv").write_text("my corrections")
    run("describe", status=2)
    assert "descriptions.csv is in the way" in capsys.readouterr().err
    assert (out / "descriptions.csv").read_text() == "my corrections"


@pytest.mark.parametrize(("model", "has_regions"), [("regions_export", 1), ("captions_export", 0)])
def test_a_model_without_names_gives_a_sentence_and_no_keywords(run, model, has_regions):
    records = run("describe", "--xmp", model=ROOT / "tests" / "fixtures" / "format1" / model)
    assert {(bool(r["caption"]), len(r["keywords"]), bool(r["regions"])) for r in records} == {
        (True, 0, has_regions)
    }


def test_predict_gives_names_and_takes_tiles(run, named_run, photos):
    run("predict")
    found = [record for record in run("predict", "--tiles", 2) if record["image_id"] == "a"]
    expected = CaptionPredictor(named_run, tiles=2)(photos / "a.png")
    assert [record["name"] for record in found] == [region["name"] for region in expected]
    assert len(found) > len(CaptionPredictor(named_run)(photos / "a.png"))


def test_predict_captions_a_detectors_boxes_as_their_classes(run, out, tmp_path, capsys):
    classes = [("a", 0), ("a", 1), ("b", 2), ("b", 1), ("c", 0)]
    results = [{"image_id": i, "category_id": n, "bbox": [9, 9, 40, 40]} for i, n in classes]
    boxes = write_json(tmp_path / "found.json", results)
    (names := tmp_path / "names.txt").write_text("square\ncircle\nzebra\n")

    records = run("predict", "--boxes", boxes, "--names", names, "--batch-size", 2)
    assert [r["name"] for r in records] == ["square", "circle", "zebra", "circle", "square"]
    assert all(r["name"] in r["caption"].split() for r in records)
    assert [r["caption"] == r["name"] for r in records] == [False, False, True, False, False]
    assert "cannot write 1 of the names, such as 'zebra'" in capsys.readouterr().err
    assert 'alone as captions":["zebra"]' in (out / "report.html").read_text()

    write_json(boxes, [result | {"label": "zebra"} for result in results])
    assert {r["caption"] for r in run("predict", "--boxes", boxes)} == {"zebra"}
    assert "zebra" not in str(run("predict", "--boxes", boxes, "--names", "none"))
    nameless = ROOT / "tests" / "fixtures" / "format1" / "regions_export"
    assert "zebra" not in str(run("predict", "--boxes", boxes, model=nameless))
    assert "This model takes no names" in capsys.readouterr().err
    run("predict", "--boxes", boxes, "--names", "coco", model=nameless, status=2)
    run("predict", "--names", "coco", status=2)


def test_the_how_to_takes_a_folder_to_a_tagged_searchable_archive(portrait, monkeypatch, capsys):
    monkeypatch.chdir(portrait.parent.parent)
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / "archive.md").read_text(), re.DOTALL)
    printed = {}
    for program, *arguments in map(shlex.split, "".join(blocks).splitlines()):
        if program == "exiftool":
            printed[program] = exiftool(*arguments).decode()
        else:
            assert (program, main(arguments)) == ("densecap", 0)
            printed[arguments[0]] = capsys.readouterr().out
    [record] = json.loads((portrait.parent.parent / "archive" / "descriptions.json").read_text())
    assert record["caption"]
    assert all(text in printed["exiftool"] for text in [record["caption"], *record["keywords"]])
    assert "photo.jpg" in printed["search"]
