import numpy as np
import pytest
import torch
from detectron2.data import transforms as T
from detectron2.structures import BoxMode
from PIL import Image

from densecap_d2 import DenseCapError
from densecap_d2.data import CaptionMapper
from densecap_d2.structures import ObjectContext

MAPPER = CaptionMapper(
    is_train=True,
    augmentations=[T.Resize((40, 80)), T.RandomFlip(prob=1.0)],
    channel_order="RGB",
    max_words=5,
)


@pytest.fixture
def record(tmp_path):
    pixels = np.zeros((20, 40, 3), np.uint8)
    pixels[:10, :10] = 255
    Image.fromarray(pixels).save(tmp_path / "image.png")

    def make(*regions):
        annotations = [
            {"bbox": box, "bbox_mode": BoxMode.XYWH_ABS, "caption": text} for box, text in regions
        ]
        return {"file_name": str(tmp_path / "image.png"), "annotations": annotations}

    return make


def test_regions_and_objects_move_with_the_pixels(record):
    objects = ObjectContext(torch.tensor([[0.0, 0, 10, 10]]), torch.ones(1), ("square",))
    mapped = MAPPER(record(([0, 0, 10, 10], "a bright square")) | {"objects": objects})
    assert mapped["instances"].gt_boxes.tensor.tolist() == [[60, 0, 80, 20]]
    assert mapped["objects"].boxes.tolist() == [[60, 0, 80, 20]]
    assert mapped["image"][:, :18, 62:].min() == 255
    assert (mapped["height"], mapped["width"]) == (20, 40)
    assert objects.boxes.tolist() == [[0, 0, 10, 10]]


@pytest.mark.parametrize(
    "phrase", ["man's Left hand", "rightmost car", 'a "stop" sign', "sign says stop", "bus 42"]
)
def test_an_image_is_not_mirrored_if_that_would_make_a_phrase_false(record, phrase):
    mapped = MAPPER(record(([0, 0, 10, 10], "a square"), ([0, 0, 5, 5], phrase)))
    assert mapped["instances"].gt_boxes.tensor[0].tolist() == [0, 0, 20, 20]


def test_regions_that_cannot_be_trained_on_are_left_out(record):
    whole = [0, 0, 40, 20]
    mapped = MAPPER(
        record(
            ([30, 10, 99, 99], "partly outside"),
            ([50, 0, 9, 9], "outside"),
            ([5, 5, 0, 9], "empty"),
            ([9, 9, -5, -5], "negative"),
            (whole, " ... "),
            (whole, "this phrase is one word too"),
        )
    )
    assert mapped["instances"].gt_captions == ["partly outside"]
    assert mapped["instances"].gt_boxes.tensor.tolist() == [[0, 20, 20, 40]]
    assert len(MAPPER(record())["instances"]) == 0


def test_an_image_of_another_size_than_stated_is_not_trained_on(record):
    with pytest.raises(DenseCapError, match="is 40 x 20, but its annotations say 80 x 40"):
        MAPPER(record() | {"height": 40, "width": 80})
