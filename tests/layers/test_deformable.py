import pytest
import torch
from torch.nn import functional as F
from torchvision.ops import deform_conv2d

from densecap_d2.layers import DeformableConv
from densecap_d2.layers.deformable import deformable_conv


def test_zero_offsets_equal_a_plain_convolution():
    layer, maps = DeformableConv(3, 5), torch.randn(2, 3, 6, 7)
    torch.testing.assert_close(layer(maps), F.conv2d(maps, layer.weight, layer.bias, padding=1))


@pytest.mark.parametrize(("down", "across"), [(1, 0), (0, -2), (-3, 2)])
def test_whole_pixel_offsets_equal_a_shifted_convolution(down, across):
    maps, weight = torch.randn(2, 3, 6, 7), torch.randn(5, 3, 3, 3)
    offsets = torch.tensor([down, across] * 9).float().view(1, 18, 1, 1).expand(2, -1, 6, 7)
    wide = F.conv2d(maps, weight, padding=4)  # its cell (3, 3) is the map's first
    expected = wide[:, :, 3 + down :, 3 + across :][:, :, :6, :7]
    torch.testing.assert_close(deformable_conv(maps, offsets, weight, None), expected)


@pytest.mark.parametrize("size", [(6, 7), (1, 1), (1, 9)])
def test_values_and_gradients_equal_torchvisions(size):
    shapes = [(2, 3, *size), (2, 18, *size), (5, 3, 3, 3), (5,)]
    inputs = [(2 * torch.randn(shape)).requires_grad_() for shape in shapes]
    found, expected = deformable_conv(*inputs), deform_conv2d(*inputs, padding=1)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    upstream = torch.randn_like(found)
    gradients = [torch.autograd.grad(result, inputs, upstream) for result in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)
