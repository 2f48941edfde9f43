import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.profiler import profile

from densecap_d2.layers import Conv2d
from densecap_d2.layers.kernels import attention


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


@pytest.mark.parametrize("hidden", [None, "mask", "causal"])
@pytest.mark.parametrize(("asking", "asked"), [(1, 1), (1, 16), (3, 2), (4, 4), (5, 5)])
def test_attention_over_few_pairs_gives_pytorchs_values(asking, asked, hidden):
    queries, (keys, values) = torch.randn(6, 2, asking, 8), torch.randn(2, 6, 2, asked, 8)
    mask = torch.arange(asked) <= torch.arange(6).view(6, 1, 1, 1) if hidden == "mask" else None
    with torch.no_grad(), profile(acc_events=True) as ran:
        found = attention(queries, keys, values, mask, hidden == "causal")
    plain = F.scaled_dot_product_attention(queries, keys, values, mask, 0, hidden == "causal")
    torch.testing.assert_close(found, plain)
    assert any("dot_product" in event.name for event in ran.events()) == (asking == 5)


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
