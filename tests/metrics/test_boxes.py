import numpy as np
import torch
from torchvision.ops import box_convert, box_iou

from densecap_d2.metrics.boxes import iou, share_half


def test_iou_is_torchvisions_for_any_layout_in_memory_and_for_no_boxes():
    a, b = np.random.default_rng(0).uniform(1, 20, (2, 7, 4))
    expected = box_iou(*(box_convert(torch.tensor(x), "xywh", "xyxy") for x in (a, b[::2])))
    np.testing.assert_allclose(iou(np.asfortranarray(a), b[::2]), expected)
    assert (iou(a[:0], b).shape, iou(a, b[:0]).shape) == ((0, 7), (7, 0))
    assert iou(np.zeros((1, 4)), np.zeros((1, 4))) == 0


def test_the_share_is_that_of_the_smaller_box():
    large, inside, half_out = [0, 0, 100, 100], [94, 0, 10, 10], [95, 0, 10, 10]
    assert (share_half(large, inside), share_half(inside, large)) == (True, True)
    assert not share_half(large, half_out)
