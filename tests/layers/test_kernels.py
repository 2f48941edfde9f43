import copy

import pytest
import torch
from torch import nn

from densecap_d2.layers.kernels import FoldedConv2d, use_frozen_linear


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
    layer = FoldedConv2d(channels, 12, 1, stride=2).to(memory_format=torch.channels_last)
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


@pytest.mark.parametrize("shape", [(1, 40), (3, 7, 40), (2, 3, 5, 40)])
def test_frozen_linear_layers_give_what_plain_ones_do(shape):
    plain = nn.Sequential(nn.Linear(40, 70), nn.Linear(70, 9, bias=False)).requires_grad_(False)
    use_frozen_linear(quick := copy.deepcopy(plain))
    rows = torch.randn(*shape[:-1], 80)[..., ::2]
    with torch.no_grad():
        torch.testing.assert_close(quick(rows), copy.deepcopy(quick)(rows))
        plain[0].weight.normal_()
        quick.load_state_dict(plain.state_dict())
        torch.testing.assert_close(quick(rows), plain(rows), atol=1e-4, rtol=1e-4)
        with torch.autocast("cpu", torch.bfloat16):
            assert quick(rows).dtype == torch.bfloat16
    rows.requires_grad_()
    torch.testing.assert_close(*(torch.autograd.grad(x(rows).sum(), rows) for x in (quick, plain)))
