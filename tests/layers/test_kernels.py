import pytest
import torch
from torch import nn

from densecap_d2.layers import Conv2d


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("size", [(7, 5), (1, 9), (1, 1)])
@pytest.mark.parametrize(
    ("options", "fast"),
    [({}, True), ({"bias": False}, True), ({"stride": 2}, False), ({"groups": 2}, False)],
)
def test_a_convolution_gives_pytorchs_values_and_gradients(layout, size, options, fast):
    layer = Conv2d(64, 6, 3, padding=1, **options).to(memory_format=layout)
    maps = torch.randn(2, 64, *size).contiguous(memory_format=layout).requires_grad_()
    results = layer(maps), nn.Conv2d.forward(layer, maps)
    torch.testing.assert_close(*results)
    assert ("Conv3x3" in results[0].grad_fn.name()) == fast
    upstream, inputs = torch.randn_like(results[0]), [maps, *layer.parameters()]
    gradients = [torch.autograd.grad(result, inputs, upstream) for result in results]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("channels", [3, 4, 8, 12, 15, 16, 20])
def test_a_narrow_strided_shortcut_has_the_right_gradients(channels, mixed, two_threads):
    """PyTorch's own kernel crashes on these, given more threads than images."""
    layer = Conv2d(channels, 12, 1, stride=2).to(memory_format=torch.channels_last)
    maps = torch.randn(1, 16, 16, channels).permute(0, 3, 1, 2).requires_grad_()
    upstream, inputs = torch.randn(1, 12, 8, 8), [maps, *layer.parameters()]
    plain = torch.einsum("bihw,oi->bhwo", maps[:, :, ::2, ::2], layer.weight[:, :, 0, 0])
    plain = (plain + layer.bias).permute(0, 3, 1, 2)
    expected = plain, *torch.autograd.grad(plain, inputs, upstream)
    for _ in range(15):
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            result = layer(maps).float()
        found = result, *torch.autograd.grad(result, inputs, upstream)
        torch.testing.assert_close(found, expected, atol=0.2 if mixed else 1e-4, rtol=0)
