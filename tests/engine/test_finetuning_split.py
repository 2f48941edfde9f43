import numpy as np
import pytest
from detectron2.structures import BoxMode
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from densecap_d2.engine.training.finetuning.split import (
    Photograph,
    readable_photographs,
    split_photographs,
)
from densecap_d2.errors import InputError

REGION = {"bbox": [1, 1, 5, 5], "bbox_mode": BoxMode.XYWH_ABS, "caption": "a widget"}


def photographs(hashes, splits=None):
    return [
        Photograph({"image_id": n, "file_name": n, "annotations": [REGION], "split": split}, value)
        for n, (value, split) in enumerate(zip(hashes, splits or [""] * len(hashes), strict=True))
    ]


def sides(photos):
    return [{record["image_id"] for record in side} for side in split_photographs(photos)]


@given(st.lists(st.integers(0, 99), min_size=4, unique=True), st.integers(3, 30))
def test_no_image_changes_sides_when_others_are_added(percentages, count):
    photos = photographs([value / 100 for value in percentages])
    (trained, held), (all_trained, all_held) = sides(photos[:count]), sides(photos[::-1])
    assert trained
    assert held
    assert not trained & held
    assert all_trained | all_held == set(range(len(photos)))
    # The exception is an image that was moved so that a side is not empty.
    if min(percentages[:count]) < 20 <= max(percentages[:count]):
        assert trained <= all_trained
        assert held <= all_held


def test_about_a_fifth_is_held_out_by_its_pixels_and_copies_share_a_side(tmp_path):
    records = []
    for n, pixels in enumerate(np.random.RandomState(0).randint(0, 256, (100, 8, 8, 3), np.uint8)):
        for name in (f"{n}.png", f"copy of {n}.bmp"):
            Image.fromarray(pixels).save(tmp_path / name)
            records.append(
                {"image_id": name, "file_name": tmp_path / name, "annotations": [REGION]}
            )
    _, held = sides(readable_photographs(records))
    originals = {name for name in held if name.endswith(".png")}
    assert 12 < len(originals) < 28
    assert held - originals == {f"copy of {name[:-4]}.bmp" for name in originals}
    assert sides(readable_photographs(records[::2]))[1] == originals


def test_unlabelled_images_are_trained_on_and_at_most_100_others_are_held_out():
    photos = photographs(np.linspace(0, 1, 1000))
    photos[0].record["annotations"] = []
    assert sides(photos)[1] == set(range(1, 101))


@pytest.mark.parametrize(
    ("splits", "trained", "held"),
    [
        (["train", "training", "validation", "test"], {0, 1}, {2}),
        (["train", "train", "test", "test"], {0, 1}, {2, 3}),
        (["", "default", "", "dev"], {0, 1, 2}, {3}),
        (["train", "", "train", ""], {1, 2, 3}, {0}),
        (["val"] * 4, {1, 2, 3}, {0}),  # as "labels.csv:val" gives them
    ],
)
def test_the_labels_own_split_is_followed(splits, trained, held):
    assert sides(photographs([0.1, 0.3, 0.5, 0.7], splits)) == [trained, held]


def test_a_copy_of_a_val_or_test_image_is_not_trained_on(caplog):
    splits = ["train", "train", "train", "val", "test"]
    assert sides(photographs([0.3, 0.5, 0.7, 0.5, 0.7], splits)) == [{0}, {3}]
    assert "2 training images are left out" in caplog.text


@pytest.mark.parametrize(
    ("splits", "message"),
    [(["train", "fold 2"], 'is "fold 2"'), (["val", "test"], "usable region to train on")],
)
def test_a_split_that_cannot_be_followed_is_refused(splits, message):
    with pytest.raises(InputError, match=message):
        sides(photographs([0.1, 0.3], splits))
