import csv
import json

import pytest
from PIL import Image

from densecap_d2.cli import main
from densecap_d2.data import read_image

from ..helpers import ACN, tiny_arguments

ODD = ["a ||| b", "two\nlines", "a\u2028b", "$5 and $\\frac", "<script>alert(1)</script>", "🐕 犬"]
SKIPPED_PHRASES = {"empty_box": 1, "empty_phrase": 1, "outside_box": 1, "overlong_phrase": 1}
SKIPPED = SKIPPED_PHRASES | {"corrupt_image": 1, "missing_image": 1, "wrong_size": 1}


@pytest.fixture
def labels(tmp_path):
    """Six good images, each with an odd caption, and one fault of every kind."""
    (tmp_path / "images").mkdir()
    for number in range(8):
        Image.new("RGB", (40, 30), (30 * number, 0, 0)).save(tmp_path / "images" / f"{number}.png")
    (tmp_path / "images" / "6.png").write_bytes(b"")
    rows = [[f"{n}.png", 40, 30, 2, 2, 20, 20, text] for n, text in enumerate([*ODD, "a"])]
    rows += [["7.png", 80, 60, 2, 2, 9, 9, "a"], ["8.png", 40, 30, 2, 2, 9, 9, "a"]]
    faults = [(2, 0, "a"), (50, 9, "a"), (2, 9, "..."), (2, 9, "a " * 16)]
    rows += [["0.png", 40, 30, x, 2, width, 9, text] for x, width, text in faults]
    header = ["file_name", "image_width", "image_height", "x", "y", "width", "height", "caption"]
    with (tmp_path / "labels.csv").open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([header, *rows])
    return tmp_path / "labels.csv"


def test_check_counts_each_reason_and_opens_images_only_when_told_where(labels, capsys):
    assert main(["check", str(labels), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found == {"images": 9, "regions": 9, "skipped": SKIPPED_PHRASES}

    flags = ["--images", str(labels.parent / "images"), "--draw", str(labels.parent / "drawn")]
    assert main(["check", str(labels), "--json", *flags]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out) == {"images": 6, "regions": 6, "skipped": SKIPPED}
    assert all(f"{number}.png" in err for number in (6, 7, 8))
    pictures = [read_image(path)[:, 700:] for path in (labels.parent / "drawn").glob("*.png")]
    assert len({picture.tobytes() for picture in pictures}) == 6  # each caption is lettered


def train_on(labels, options=None, **name):
    folder = str(labels.parent / "run")
    options = {"DATASETS.TRAIN": labels, "OUTPUT_DIR": folder, "SOLVER.MAX_ITER": 5} | (
        options or {}
    )
    return main(["train", *tiny_arguments(options, **name)])


def test_training_on_a_users_file_skips_what_check_does(labels, warm_meteor, capsys):
    assert train_on(labels, {"DATASETS.TEST": labels}) == 0
    out, err = capsys.readouterr()
    counts = ", ".join(f"{reason}: {count}" for reason, count in sorted(SKIPPED.items()))
    assert f"Skipped in the images read: {counts}." in err
    assert "mAP: " in out
    (predictions,) = (labels.parent / "run").glob("*/predictions.json")
    words = {word for p in json.loads(predictions.read_text()) for word in p["caption"].split()}
    assert words <= {"a", "b", "two", "lines", "5", "and", "frac", "scriptalert1script", "🐕", "犬"}


@pytest.mark.parametrize(
    ("options", "name", "message"),
    [
        ({"DATASETS.IMAGE_ROOT": "."}, "scenes/etdc.yaml", "Most training images cannot be used"),
        ({"MODEL.VOCABULARY.MAX_WORDS": 1}, "scenes/etdc.yaml", "MAX_WORDS is 1"),
        ({}, ACN, "holds regions with boxes. Needed here: captions of whole images"),
    ],
)
def test_training_stops_on_data_that_is_mostly_unusable(labels, capsys, options, name, message):
    assert train_on(labels, options, name=name) == 2
    assert message in capsys.readouterr().err
