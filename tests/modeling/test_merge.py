import math

import pytest
import torch
from detectron2.layers import ShapeSpec

from densecap_d2.modeling import Regions
from densecap_d2.modeling.etdc.merge import FeatureContextMerge

from ..helpers import random_boxes, random_input, random_objects, tiny_model
from . import literal


def geometry(region, thing):
    (x1, y1, x2, y2), (u1, v1, u2, v2) = region.tolist(), thing.tolist()
    w, h = x2 - x1, y2 - y1
    across, down = ((u1 + u2) / 2 - (x1 + x2) / 2) / w, ((v1 + v2) / 2 - (y1 + y2) / 2) / h
    ratios = math.log((u2 - u1) / w), math.log((v2 - v1) / h)
    return torch.tensor([math.asinh(across), math.asinh(down), *ratios])


@pytest.fixture
def merge():
    return FeatureContextMerge(
        shapes=[ShapeSpec(channels=4, stride=8)],
        resolution=2,
        width=8,
        geometry=False,
        sine=True,
        context=True,
        classifier_width=5,
    )


def test_object_tokens_equal_eq_5(merge):
    boxes = [random_boxes(2), random_boxes(1)]
    objects = [random_objects(["a"], width=5), random_objects(["b", "c", "d"], width=5)]
    tokens, present = merge(Regions([torch.randn(2, 4, 8, 8)], boxes, [(64, 64)] * 2, objects))
    assert present.sum(1).tolist() == [3, 3, 5]

    w_c = torch.cat([merge.object_feature.weight, merge.object_geometry.weight], dim=1)
    for row, (region, found) in enumerate(
        zip(torch.cat(boxes), [*objects[:1], *objects], strict=True)
    ):
        image_token = merge.image(found.image_feature) + literal.position(0, 8)
        torch.testing.assert_close(tokens[row, 0], image_token)
        for index in range(len(found)):
            c = torch.cat([found.features[index], geometry(region, found.boxes[index])])
            aligned = w_c @ c + merge.object_feature.bias
            torch.testing.assert_close(
                tokens[row, 2 + index], aligned + literal.position(2 + index, 8)
            )


def test_a_swapped_region_gets_its_objects_feature(merge):
    objects = [random_objects(["a", "b"], width=5)]
    arguments = [torch.randn(1, 4, 8, 8)], [random_boxes(2)], [(64, 64)], objects
    plain, swapped = (
        merge(Regions(*arguments, swapped=x))[0] for x in (None, torch.tensor([-1, 1]))
    )
    torch.testing.assert_close(swapped[0], plain[0])
    expected = merge.object_feature(objects[0].features[1]) + literal.position(1, 8)
    torch.testing.assert_close(swapped[1, 1], expected)


@pytest.mark.parametrize("sine", [False, True])
def test_objects_matter_and_their_order_only_with_sine_positions(sine):
    model = tiny_model({"MODEL.OBJECTS.IN_ENCODER": True, "MODEL.ETDC.SINE_POSITIONS": sine})
    image, objects = random_input(), random_objects(["a", "b", "c"])

    def scores(given):
        return model([image | {"objects": given}])[0]["instances"].scores

    backwards = type(objects)(objects.boxes.flip(0), objects.scores, objects.names[::-1])
    assert torch.allclose(scores(objects), scores(backwards), atol=1e-6) != sine
    assert not torch.allclose(scores(objects), scores(random_objects([])), atol=1e-6)
