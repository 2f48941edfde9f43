import copy

import pytest
import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_backbone
from detectron2.modeling.backbone.resnet import BottleneckBlock

from densecap_d2.layers import tune_for_cpu
from densecap_d2.layers.kernels import skip_unread_cells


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


@pytest.mark.parametrize(
    ("options", "skipping"),
    [
        (["OUT_FEATURES", ["res4", "res5"]], 2),
        (["OUT_FEATURES", ["res2", "res5"], "RES5_DILATION", 2], 1),
        (["STRIDE_IN_1X1", False], 0),
        (["NORM", "GN"], 0),
    ],
)
def test_skipping_unread_cells_changes_no_map(options, skipping):
    cfg = get_cfg()
    cfg.MODEL.BACKBONE.FREEZE_AT = 0
    cfg.MODEL.RESNETS.merge_from_list([*options, "WIDTH_PER_GROUP", 32, "RES2_OUT_CHANNELS", 32])
    plain, images = build_backbone(cfg).double(), torch.randn(1, 3, 75, 92).double()
    skip_unread_cells(quick := copy.deepcopy(plain))
    torch.testing.assert_close(quick(images), plain(images))
    assert sum(isinstance(x, torch.nn.MaxPool2d) for x in quick.modules()) == skipping
    assert list(quick.state_dict()) == list(plain.state_dict())
