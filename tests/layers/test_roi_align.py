import pytest
import torch
from torchvision.ops import roi_align

from densecap_d2.layers import pool_regions, pooling_order


@pytest.mark.parametrize(("size", "stride"), [(1, 8), (3, 14), (7, 16)])
def test_pooling_equals_torchvisions_in_value_and_gradient(size, stride):
    maps = torch.randn(3, 5, 9, 13, requires_grad=True)
    corner = torch.rand(100, 2) * 14 * stride - 3 * stride  # some reach outside the map
    boxes = torch.cat([corner, corner + torch.rand(100, 2) * 12 * stride], dim=1)
    boxes[0, 2:] = boxes[0, :2]
    by_image = [boxes[:90], boxes[:0], boxes[90:]]
    ours = pool_regions(maps, by_image, size=size, stride=stride)
    theirs = roi_align(maps, by_image, size, 1 / stride, aligned=True).permute(0, 2, 3, 1)
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    upstream = torch.randn_like(ours)
    gradients = [torch.autograd.grad(pooled, maps, upstream) for pooled in (ours, theirs)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_boxes_in_order_pool_alike_from_the_columns_that_they_cover():
    maps, left = torch.randn(1, 3, 6, 40), torch.linspace(-60, 400, 150)[:, None]
    boxes = left * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 5, 19, 30])
    expected = roi_align(maps, [boxes], 2, 1 / 8, aligned=True).permute(0, 2, 3, 1)
    pooled = pool_regions(maps, [boxes], size=2, stride=8)
    torch.testing.assert_close(pooled, expected, atol=1e-4, rtol=1e-4)


def test_no_boxes_give_no_features():
    pooled = pool_regions(torch.randn(1, 5, 4, 4), [torch.zeros(0, 4)], size=3, stride=8)
    assert pooled.shape == (0, 3, 3, 5)


def test_the_pooling_order_keeps_each_images_boxes_together_and_neighbours_alike():
    corners = torch.rand(400, 2, 2).mul(900).sort(1).values.flatten(1)
    order = pooling_order(corners.split([300, 0, 100]))
    assert order[:300].sort().values.equal(torch.arange(300))
    assert order[300:].sort().values.equal(torch.arange(300, 400))

    def mean_span(boxes):
        return sum(chunk[:, 2].max() - chunk[:, 0].min() for chunk in boxes.split(10)) / 30

    assert mean_span(corners[order[:300]]) < 0.6 * mean_span(corners[:300])
