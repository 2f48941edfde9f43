from itertools import combinations

import numpy as np
import pytest
import torch
from detectron2.data.catalog import Metadata
from detectron2.structures import Boxes, BoxMode, Instances
from detectron2.utils.visualizer import Visualizer

from densecap_d2 import Captions, CaptionVisualizer

BLACK = np.zeros((240, 320, 3), np.uint8)
FORMULA = "$\\frac$"


def labels(output):
    output.get_image()  # matplotlib would parse a formula only now.
    return sorted(label.get_text() for label in output.ax.texts)


def predictions(**fields):
    boxes = Boxes(torch.tensor([[10.0, 10, 100, 100], [120, 20, 300, 220]]))
    scores, classes = torch.tensor([0.62, 0.3]), torch.tensor([0, 1])
    return Instances((240, 320), pred_boxes=boxes, scores=scores, pred_classes=classes, **fields)


def test_predictions_are_labelled_with_their_captions_and_keep_their_masks():
    np.random.seed(0)  # detectron2 draws each mask in a random colour, and one of them is black.
    masks = torch.zeros(2, 240, 320, dtype=torch.bool)
    masks[1, 150:200, 150:250] = True
    for fields in ({}, {"pred_masks": masks}):
        instances = predictions(pred_captions=Captions(["a red bus", FORMULA]), **fields)
        output = CaptionVisualizer(BLACK).draw_instance_predictions(instances)
        assert labels(output) == [f"{FORMULA} 30%", "a red bus 62%"]
        assert output.get_image()[175, 200].any() == bool(fields)
        places = {label.get_text(): label.get_position() for label in output.ax.texts}
        assert places["a red bus 62%"] == pytest.approx((10, 10))
    assert labels(CaptionVisualizer(BLACK).draw_instance_predictions(instances[:0])) == []


def test_instances_with_no_captions_keep_their_class_names():
    metadata = Metadata(thing_classes=["cat", "dog"])
    ours, stock = (
        labels(kind(BLACK, metadata).draw_instance_predictions(predictions()))
        for kind in (CaptionVisualizer, Visualizer)
    )
    assert ours == stock == ["cat 62%", "dog 30%"]


def test_records_of_regions_and_of_whole_images_show_their_captions():
    region = {"bbox": [20, 30, 100, 100], "bbox_mode": BoxMode.XYWH_ABS, "caption": FORMULA}
    output = CaptionVisualizer(BLACK).draw_dataset_dict({"annotations": [region]})
    assert labels(output) == [FORMULA]
    output = CaptionVisualizer(BLACK).draw_dataset_dict({"captions": ["a park", FORMULA]})
    assert labels(output) == [FORMULA, "a park"]


@pytest.mark.parametrize("scale", [1, 2])
def test_labels_stay_inside_the_image_and_off_each_other(scale):
    captions = ["a man in a red coat " * 5, "a man", "a coat"]
    box = {"bbox": [280, 10, 40, 200], "bbox_mode": BoxMode.XYWH_ABS}
    record = {"annotations": [box | {"caption": caption} for caption in captions]}
    output = CaptionVisualizer(BLACK, scale=scale).draw_dataset_dict(record)
    assert labels(output)[-1].split() == captions[0].split()
    extents = [label.get_window_extent() for label in output.ax.texts]
    assert all(e.x0 >= 0 and e.x1 <= 320 * scale + 1 for e in extents)
    assert not any(one.overlaps(other) for one, other in combinations(extents, 2))
