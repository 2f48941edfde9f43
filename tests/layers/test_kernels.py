import pytest
import torch

from densecap_d2.layers.kernels import FoldedConv2d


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
