"""Boxes reach the right files, and boxes that do not fit them are noticed."""

import json

import numpy as np
import pytest
from PIL import Image

from densecap_d2 import DenseCapError
from densecap_d2.data import load_dataset
from densecap_d2.data.datasets.matching import given_boxes, predictions_for, truth_for
from densecap_d2.data.media.sources import find_sources

from . import label_files as files
from .label_files import REGIONS, RESULTS, WRITERS, each, save

HEADER = ["file_name", "x", "y", "width", "height"]


@pytest.fixture
def days(tmp_path):
    return files.draw_photos(tmp_path, {f"day{day}/IMG_1.jpg": (64, 48) for day in (1, 2)})


def boxes_for(folder, content):
    labels = save(folder.parent / f"{folder.name}.labels", content)
    given = given_boxes(find_sources([str(folder)], videos=False), labels)
    return {source.path.removeprefix(f"{folder}/"): each.boxes for source, each in given.items()}


def rows(*names):
    return files.table([HEADER, *([name, n, 0, 9, 9] for n, name in enumerate(names))])


def test_a_folder_in_a_name_must_match(days):
    both = rows("day1/IMG_1.jpg", "day2\\IMG_1.jpg")
    assert boxes_for(days / "day2", both) == {"IMG_1.jpg": [[1, 0, 9, 9]]}
    studio = [
        {
            "image": "/data/local-files/?d=day1/IMG_1.jpg",
            "b": [{"x": 1, "y": 1, "original_width": 64}],
        }
    ]
    for other_day in (rows("day1/IMG_1.jpg"), rows(days / "day1/IMG_1.jpg"), json.dumps(studio)):
        with pytest.raises(DenseCapError, match="has no box for any input"):
            boxes_for(days / "day2", other_day)


def test_a_bare_name_that_fits_two_files_is_ambiguous_unless_a_longer_name_takes_one(days):
    with pytest.raises(DenseCapError, match=r'"IMG_1.jpg" is ambiguous.*day1.*day2'):
        boxes_for(days, rows("IMG_1.jpg"))
    assert boxes_for(days, rows("IMG_1.jpg", "day1/IMG_1.jpg")) == {
        "day1/IMG_1.jpg": [[1, 0, 9, 9]],
        "day2/IMG_1.jpg": [[0, 0, 9, 9]],
    }


def test_an_id_matches_a_stem_only_where_the_file_gives_no_name(tmp_path):
    photos = files.draw_photos(tmp_path / "photos", {"0007.png": (64, 48)})
    result = {"image_id": 7, "bbox": [1, 2, 3, 4], "category_id": 1}
    assert boxes_for(photos, json.dumps([result])) == {"0007.png": [[1, 2, 3, 4]]}
    with pytest.raises(DenseCapError, match="has no box for any input"):
        boxes_for(photos, json.dumps([result | {"file_name": "kitchen.jpg"}]))


@pytest.mark.parametrize("write", WRITERS, ids=lambda write: write.__name__)
def test_every_format_gives_boxes_with_no_warning(write, tmp_path, caplog):
    given = boxes_for(files.draw_photos(tmp_path / "photos"), write(REGIONS))
    for name, pairs in REGIONS.items():
        np.testing.assert_allclose(given[name], [box for box, _ in pairs], atol=0.9)
    assert not caplog.text


def test_the_inputs_give_their_sizes_to_a_truth_that_needs_them(tmp_path):
    sources = find_sources([str(files.draw_photos(tmp_path / "elsewhere"))], videos=False)
    truth = truth_for(sources[:1], str(save(tmp_path / "truth", files.grit(REGIONS))), boxes=True)
    assert [[a["bbox"] for a in r["annotations"]] for r in truth] == [[], [[150, 200, 120, 250]]]


def test_given_boxes_are_all_returned_with_a_warning_for_each_fault(days, caplog):
    boxes = [[70, 5, 9, 9], [1, 1, 9, 9], [5, 5, 0, 9]]
    content = [
        [*HEADER, "image_width", "image_height"],
        *(["IMG_1.jpg", *b, 192, 144] for b in boxes),
    ]
    assert boxes_for(days / "day1", files.table(content)) == {"IMG_1.jpg": boxes}
    assert "the image is 64 x 48, but its annotations say 192 x 144" in caplog.text
    assert "(empty_box: 1, outside_box: 1), such as box 1 of IMG_1.jpg" in caplog.text


def test_a_size_is_that_of_the_upright_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (600, 800)).save(tmp_path / "quay.jpg", exif=exif)
    labels = save(tmp_path / "labels", files.grit({"quay.jpg": REGIONS["quay.jpg"]}))
    assert load_dataset(str(labels)).sizes.tolist() == [[600, 800]]


MISTAKES = {
    "would fit as x1, y1, x2, y2": lambda name, box: files.corners(*box),
    "would fit as percentages": lambda name, box: [100 * n for n in files.fractions(name, box)],
    "at least 1.9 times as large": lambda name, box: [2 * number for number in box],
    "count 0 to 1,000": lambda name, box: [1000 * n for n in files.fractions(name, box)],
    "may come from resized frames": lambda name, box: [number / 2 for number in box],
}


@pytest.mark.parametrize("reading", MISTAKES)
def test_boxes_that_do_not_fit_are_named_with_the_reading_that_would(reading, tmp_path, caplog):
    photos = files.draw_photos(tmp_path / "photos")
    records = [
        {"image": n, "bbox": MISTAKES[reading](n, b), "text": t} for n, b, t in each(REGIONS)
    ]
    boxes_for(photos, files.lines(records * 3))
    load_dataset(str(tmp_path / "photos.labels"), str(photos))
    assert caplog.text.count(reading) == 2


def test_real_labels_raise_no_warning(real_data, caplog):
    for name, images in (
        ("flickr8k/region_descriptions.json", "flickr8k/images"),
        ("everyday/objects_val.json", "everyday/images"),
    ):
        load_dataset(str(real_data(name)), str(real_data(images)))
    assert not caplog.text


@pytest.mark.parametrize("write", RESULTS, ids=lambda write: write.__name__)
def test_a_peers_results_come_in_the_truths_pixels_and_ids(write, tmp_path):
    # GRiT names no file, so the truth must have its ids.
    truth = (files.class_csv if write is files.grit else files.coco_instances)(REGIONS)
    truth = load_dataset(str(save(tmp_path / "truth", truth)), str(files.draw_photos(tmp_path)))
    predictions = sorted(predictions_for(truth, save(tmp_path / "results", write(REGIONS))))
    expected = sorted(
        (r["image_id"], a["bbox"], a["caption"]) for r in truth for a in r["annotations"]
    )
    assert [(p.image_id, p.caption) for p in predictions] == [(i, text) for i, _, text in expected]
    np.testing.assert_allclose([p.box for p in predictions], [box for _, box, _ in expected])


def test_a_predictions_file_name_outranks_an_id_that_is_equal_by_chance(tmp_path):
    truth = load_dataset(str(save(tmp_path / "truth", files.coco_instances(REGIONS))))
    region = {"bbox": [1, 2, 3, 4], "score": 1, "caption": "a"}
    records = [region | {"image_id": i, "file_name": f"in/{i}.jpg"} for i in ("quay", 51)]
    predictions = predictions_for(truth, save(tmp_path / "results", json.dumps(records)))
    assert [p.image_id for p in predictions] == [50, "in/51.jpg"]
