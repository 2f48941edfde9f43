"""What `densecap predict` leaves in its folder, run after run. Its model is a tiny one."""

import json
import os
import resource
import shutil

import cv2
import pytest
from PIL import Image

from densecap_d2 import CaptionPredictor
from densecap_d2.cli import main
from densecap_d2.engine.inference.output_folder import OutputFolder

from ..browser import assert_boxes_equal_lists, captions
from ..helpers import ROOT

MODELS = ROOT / "tests" / "fixtures" / "format1"


@pytest.fixture
def photos(scenes_folder, tmp_path):
    (tmp_path / "photos").mkdir()
    for number, name in enumerate("abcd"):
        shutil.copy(scenes_folder / f"{number}.png", tmp_path / "photos" / f"{name}.png")
    return tmp_path / "photos"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def predict(photos, out, monkeypatch):
    """Runs the command, with Ctrl-C after `stop_after` images, and counts the images captioned."""
    each = CaptionPredictor.each

    def predict(*flags, status=0, stop_after=None, model="regions_export", output=out):
        captioned = []

        def counted(*arguments):
            for results in each(*arguments):
                if len(captioned) == stop_after:
                    raise KeyboardInterrupt
                captioned.append(results)
                yield results

        monkeypatch.setattr(CaptionPredictor, "each", counted)
        arguments = [photos, "--model", MODELS / model, "--output", output, *flags]
        assert main(["predict", *map(str, arguments)]) == (status if stop_after is None else 130)
        return len(captioned)

    return predict


def contents(folder):
    """Return the files of a folder of results, without the journal."""
    paths = (p for p in folder.rglob("*") if p.is_file() and ".progress" not in p.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def predicted_ids(folder):
    records = json.loads((folder / "predictions.json").read_text())
    return list(dict.fromkeys(record["image_id"] for record in records))


def test_a_rerun_leaves_what_a_first_run_would_and_every_file_of_others(
    predict, photos, out, tmp_path
):
    predict("--pictures", "--top-k", 2)
    predict("--pictures")
    shutil.copy(out / "pictures" / "1_a.jpg", out / "pictures" / "1_a_favourite.jpg")
    Image.new("RGB", (64, 48)).save(out / "previews" / "0123456789abcdef.jpg", quality=85)
    (out / "notes.txt").write_text("mine")
    names = ("pictures/1_a_favourite.jpg", "previews/0123456789abcdef.jpg", "notes.txt")
    others = {name: (out / name).read_bytes() for name in names}
    (out / "previews" / f".killed.jpg.{'0' * 32}.partial").touch()
    (photos / "a.png").unlink()
    shutil.copy(photos / "d.png", photos / "b.png")
    shutil.copy(photos / "c.png", photos / "e.png")
    assert predict("--batch-size", 1) == 2  # With no flag, the pictures are still kept up to date.
    assert sum(len(p.read_text().splitlines()) for p in out.glob(".progress/*/*")) == 4
    predict("--pictures", output=tmp_path / "fresh")
    after, fresh = contents(out), contents(tmp_path / "fresh")
    assert after.keys() == fresh.keys() | others.keys()
    assert {name: after[name] for name in others} == others
    assert all(after[name] == fresh[name] for name in fresh if name.startswith("previews"))
    assert predict() == 0


def test_a_file_of_others_is_neither_replaced_nor_hidden_from_the_search(
    predict, photos, out, capsys
):
    (photos / "pictures").mkdir()
    Image.new("RGB", (64, 48)).save(photos / "pictures" / "1_a.jpg")
    mine = (photos / "pictures" / "1_a.jpg").read_bytes()
    assert predict("--pictures", output=photos, status=2) == 0
    assert "1_a.jpg is in the way" in capsys.readouterr().err
    assert (photos / "pictures" / "1_a.jpg").read_bytes() == mine
    (photos / "pictures" / "1_a.jpg").rename(photos / "pictures" / "mine.jpg")
    for _ in range(2):
        predict("--pictures", output=photos)
        assert predicted_ids(photos) == [*"abcd", "mine"]


@pytest.mark.parametrize("name", ["report.html", "predictions.json"])
def test_results_that_are_anothers_or_edited_stop_the_run_before_it_starts(predict, out, name):
    out.mkdir()
    (out / name).write_text("[1]")
    assert predict(status=2) == 0
    assert [path.name for path in out.iterdir()] == [name]
    (out / name).unlink()
    predict()
    with (out / name).open("a") as stream:
        stream.write(" ")
    before = contents(out)
    assert (predict("--top-k", 1, status=2), contents(out)) == (0, before)


def test_its_own_results_are_kept_where_they_are_its_input(predict, photos, out, capsys):
    predict("--pictures")
    before = contents(out)
    predict("--boxes", out / "predictions.json", status=2)
    shutil.rmtree(photos)
    photos.symlink_to(out / "pictures")
    predict(status=2)
    assert capsys.readouterr().err.count("is an input") == 2
    assert contents(out) == before


@pytest.mark.parametrize("edited", [False, True])
def test_a_folder_from_before_receipts_goes_on_unless_it_was_edited(predict, photos, out, edited):
    predict()
    for receipt in out.glob(".*.densecap"):
        receipt.unlink()
    predict(status=2)
    (out / "previews" / ".densecap").write_text("densecap predict keeps its own pictures here")
    if edited:
        os.utime(out / "predictions.json", (2**32, 2**32))
    (photos / "a.png").unlink()
    assert predict(status=2 * edited) == 0
    assert predicted_ids(out) == list("abcd" if edited else "bcd")


def test_a_failed_write_is_an_error_and_a_rerun_mends_whatever_is_missing(predict, out, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    predict("--pictures")
    whole = contents(out)
    shutil.rmtree(out / "previews")
    resource.setrlimit(resource.RLIMIT_FSIZE, (1024, limits[1]))
    try:
        predict("--pictures", status=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ".jpg cannot be written: File too large" in capsys.readouterr().err
    assert list(out.glob("previews/*.jpg")) == []
    assert (predict("--pictures"), contents(out)) == (0, whole)

    for path in (next(out.glob("previews/*.jpg")), next(out.glob("pictures/*.jpg"))):
        os.truncate(path, 1024)
    (out / "report.html").unlink()
    assert (predict("--pictures"), contents(out)) == (0, whole)


def test_an_interrupted_run_never_leaves_less_than_there_was(predict, photos, out):
    predict(stop_after=2)
    assert predicted_ids(out) == ["a", "b"]
    before = contents(out)["predictions.json"]
    predict("--top-k", 1, stop_after=1)
    assert contents(out)["predictions.json"] == before
    predict(stop_after=1)
    assert predicted_ids(out) == ["a", "b", "c"]

    assert predict("--pictures") == 1
    finished = contents(out)
    shutil.copy(photos / "d.png", photos / "a.png")
    predict("--top-k", 1, stop_after=2)
    assert contents(out).items() >= finished.items()
    assert predict("--top-k", 1) == 2


def test_a_second_run_into_a_busy_folder_is_refused(predict, out, capsys):
    with OutputFolder(out).locked():
        predict(status=2)
    assert "Another run is writing to" in capsys.readouterr().err


def test_a_large_photograph_also_gets_a_large_copy(predict, photos, out):
    Image.new("RGB", (4032, 1008)).save(photos / "phone.jpg")
    predict()
    sizes = sorted(Image.open(path).size for path in out.glob("previews/*.jpg"))
    assert sizes == [(128, 128)] * 4 + [(800, 200), (2016, 504)]


@pytest.mark.usefixtures("warm_meteor")
def test_the_report_agrees_with_the_predictions_for_every_kind_of_input(
    predict, photos, out, tmp_path, visit
):
    def report():
        page = visit(out / "report.html", "#all=1")
        records = json.loads((out / "predictions.json").read_text())
        assert captions(page.locator("li:not(.missed)")) == [r["caption"] for r in records]
        assert str(tmp_path) not in (out / "report.html").read_text()
        return page

    video = cv2.VideoWriter(str(photos / "e.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 2, (128, 128))
    for name in "abcd":
        video.write(cv2.imread(str(photos / f"{name}.png")))
    video.release()
    (photos / "broken.jpg").touch()
    labels = tmp_path / "labels.csv"
    rows = ["a.png,9,9,50,50,a", "a.png,9,9,50,50,b", "a.png,0,0,0,0,c", "a.png,-5,99,1e6,20,d"]
    labels.write_text("\n".join(["file_name,x,y,width,height,caption", *rows]))

    predict("--truth", labels, status=1)
    page = report()
    assert_boxes_equal_lists(page)
    assert page.locator("h2").all_inner_texts()[4:6] == [f"photos/e.avi at {s} s" for s in (0, 1)]
    unreadable, unknown = page.locator("#notices p").all_text_contents()
    assert unreadable == "photos/broken.jpg: the file is empty or not an image."
    assert unknown.split() == [f"photos/{n}" for n in ("b.png", "c.png", "d.png", "e.avi")]

    predict("--boxes", labels)
    assert_boxes_equal_lists(report())
    assert len(captions(visit(out / "report.html"))) == 4  # No given box is folded as a repeat.

    labels.write_text("file_name,caption\na.png,a true caption")
    predict("--truth", labels, model="captions_export", status=1)
    page = report()
    assert (page.locator(".box").count(), page.is_visible("#score")) == (0, False)
    assert page.inner_text("small").startswith("true: a true caption")
