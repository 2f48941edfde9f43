import math

import pytest
import torch
from torchvision.ops import box_iou, nms

from densecap_d2.layers import soft_nms

from ..helpers import random_boxes, random_input, tiny_model


@pytest.mark.parametrize(("boxes", "count"), [(0, 5), (1, 5), (40, 5), (40, 100)])
def test_it_equals_the_papers_loop(boxes, count):
    corners, scores = random_boxes(boxes), torch.rand(boxes)
    overlaps, left, expected = box_iou(corners, corners), dict(enumerate(scores.tolist())), {}
    while left and len(expected) < count:
        best = max(left, key=left.get)
        expected[best] = left.pop(best)
        left = {
            other: score * math.exp(-(overlaps[best, other] ** 2) / 0.4)
            for other, score in left.items()
            if overlaps[best, other] <= 0.5
        }
    taken, lowered = soft_nms(
        torch.stack([random_boxes(boxes), corners]),
        torch.stack([scores.flip(0), scores]),
        sigma=0.4,
        threshold=0.5,
        count=count,
    )
    taken, lowered = taken[1][lowered[1] > 0], lowered[1][lowered[1] > 0]
    assert taken.tolist() == list(expected)
    assert lowered.tolist() == pytest.approx(list(expected.values()), rel=1e-4)


def test_without_decay_it_is_plain_nms():
    corners, scores = random_boxes(40), torch.rand(40)
    (taken,), _ = soft_nms(corners[None], scores[None], sigma=math.inf, threshold=0.3, count=40)
    assert taken.equal(nms(corners, scores, 0.3))


def test_a_model_lowers_the_scores_of_overlapping_regions_alone():
    image, scores = random_input(), []
    for sigma in (0.0, 0.4):
        torch.manual_seed(0)
        model = tiny_model({"TEST.SOFT_NMS_SIGMA": sigma, "TEST.CAPTION_SCORE_POWER": 0.0})
        scores.append(model([image])[0]["instances"].scores)
    assert scores[1][0] == scores[0][0]
    assert scores[1].min() < 0.9 * scores[0].min()
