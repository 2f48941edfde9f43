import copy

import pytest
import torch
from detectron2.modeling.backbone.resnet import BottleneckBlock

from densecap_d2.layers import tune_for_cpu


@pytest.mark.parametrize(
    ("norm", "side", "norms_run"), [("FrozenBN", 40, 0), ("FrozenBN", 1, 4), ("BN", 40, 4)]
)
def test_folding_changes_no_value_and_no_gradient(norm, side, norms_run):
    plain = BottleneckBlock(8, 16, bottleneck_channels=8, stride=2, norm=norm)
    for buffer in plain.buffers():
        buffer += torch.rand(buffer.shape).to(buffer)
    folded, maps, run = copy.deepcopy(plain), torch.randn(2, 8, side, side), []
    tune_for_cpu(folded)
    for conv in folded.children():
        conv.norm.register_forward_hook(lambda *_: run.append(1))
    results = [block(maps) for block in (plain, folded)]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    assert len(run) == norms_run
    pairs = zip(results, (plain, folded), strict=True)
    gradients = [torch.autograd.grad(r.square().mean(), list(b.parameters())) for r, b in pairs]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
