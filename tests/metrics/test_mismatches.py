import numpy as np
import pytest

from densecap_d2.data import load_dataset, read_annotations
from densecap_d2.data.formats.predictions import read_predictions
from densecap_d2.evaluation import true_images
from densecap_d2.metrics import Prediction, mismatch_warnings

MISTAKES = {
    "x1, y1, x2, y2": lambda x, y, w, h: (x, y, x + w, y + h),
    "centre": lambda x, y, w, h: (x + w / 2, y + h / 2, w, h),
    "y, x, height": lambda x, y, w, h: (y, x, h, w),
    "0 to 1": lambda *box: tuple(value / 1024 for value in box),
    "rescaled: they reach 2": lambda *box: tuple(value * 2.25 for value in box),
    "rescaled: they reach 0.": lambda *box: tuple(value * 0.5 for value in box),
}


@pytest.fixture(params=["scenes", "flickr8k", "visual_genome"])
def sound(request, real_data, tiny_scenes):
    if request.param == "scenes":
        truth, random = true_images(load_dataset("tiny")), np.random.RandomState(0)
        return truth, [
            Prediction(image.image_id, tuple(box + random.randn(4)), random.rand(), "a ring")
            for image in truth
            for box in image.boxes
        ]
    folder = real_data(f"../scoring/{request.param}")
    truth = true_images(read_annotations(folder / "region_descriptions.json"))
    return truth, read_predictions(folder / "predictions.json")[0]


def about_boxes(truth, predictions):
    return [warning for warning in mismatch_warnings(truth, predictions) if "The boxes" in warning]


def test_sound_boxes_raise_no_suspicion(sound):
    assert about_boxes(*sound) == []


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_in_the_boxes_is_named(sound, mistake):
    truth, predictions = sound
    (warning,) = about_boxes(
        truth, [p._replace(box=MISTAKES[mistake](*p.box)) for p in predictions]
    )
    assert mistake in warning


def test_unknown_and_absent_images_are_named(sound):
    truth, predictions = sound
    unknown, absent = mismatch_warnings(
        truth, [p._replace(image_id=f"{p.image_id}.jpg") for p in predictions]
    )
    assert "unknown images" in unknown
    assert f"{predictions[0].image_id}.jpg" in unknown
    assert "have no prediction" in absent
