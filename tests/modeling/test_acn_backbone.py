import pytest
import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone, build_backbone, build_model
from torch.nn import functional as F

from densecap_d2 import get_config
from densecap_d2.layers import CrissCrossAttention, DeformableConv, DilatedContext

from ..helpers import random_input, tiny_config

PARTS = {
    "DEFORMABLE": DeformableConv,
    "CONTEXT": DilatedContext,
    "CRISS_CROSS": CrissCrossAttention,
}


class Patches(Backbone):
    """Each cell sees only its own pixels, so whatever crosses a border comes from ACN."""

    def __init__(self, strides):
        super().__init__()
        self.strides = {f"map{index}": stride for index, stride in enumerate(strides)}

    def output_shape(self):
        return {name: ShapeSpec(channels=3, stride=s) for name, s in self.strides.items()}

    def forward(self, images):
        return {name: images[:, :, ::s, ::s] for name, s in self.strides.items()}


def with_moving_taps(backbone):
    for name, weight in backbone.named_parameters():
        if "offsets" in name:
            weight.data.normal_(std=0.2)
    return backbone


def test_at_the_papers_settings_the_maps_have_the_papers_shapes():
    with torch.device("meta"):
        backbone = build_backbone(get_config("coco/acn.yaml"))
        images = torch.empty(1, 3, 256, 256)
        trunk = {name: tuple(maps.shape[1:]) for name, maps in backbone.trunk(images).items()}
        assert backbone(images)["fused"].shape == (1, 512, 32, 32)
    assert trunk == {"res3": (512, 32, 32), "res5": (2048, 8, 8)}
    assert backbone.semantic.narrow.conv.weight.shape[:2] == (512, 5 * 256)
    assert [block.conv.kernel_size[0] for block in backbone.spatial.blocks] == [1, 3, 3, 1]


@pytest.mark.parametrize("strides", [(8, 32), (14, 14)], ids=["resnet", "vit"])
@pytest.mark.parametrize("size", [(70, 41), (1, 1), (33, 130)])
@pytest.mark.parametrize("shortcut", [False, True])
def test_an_images_map_is_the_same_alone_and_in_a_padded_batch(
    monkeypatch, strides, size, shortcut
):
    monkeypatch.setitem(BACKBONE_REGISTRY._obj_map, "patches", lambda *_: Patches(strides))
    options = {"MODEL.TRUNK.NAME": "patches", "MODEL.ACN.FUSION.SHORTCUT": shortcut}
    options |= {"MODEL.ACN.FUSION.COARSE_SHORTCUT": shortcut}
    backbone = with_moving_taps(build_backbone(tiny_config(options)))
    batch = torch.randn(2, 3, 100, 140)
    alone = backbone(batch[:1, :, : size[0], : size[1]])["fused"]
    together = backbone(batch, [size, (100, 140)])["fused"][:1]
    padding = (0, together.shape[3] - alone.shape[3], 0, together.shape[2] - alone.shape[2])
    torch.testing.assert_close(together, F.pad(alone, padding), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("off", [None, *PARTS, "FUSION"])
def test_a_switch_removes_its_part_and_every_remaining_parameter_gets_a_gradient(off):
    backbone = build_backbone(tiny_config({f"MODEL.ACN.{off}.ENABLED": False} if off else {}))
    present = {name for name, kind in PARTS.items() if kind in map(type, backbone.modules())}
    assert present == set(PARTS) - {"DEFORMABLE" if off == "FUSION" else off}
    (shape,), maps = backbone.output_shape().values(), backbone(torch.randn(2, 3, 96, 160))["fused"]
    assert shape.stride == (32 if off == "FUSION" else 8)
    assert maps.shape == (2, shape.channels, 96 // shape.stride, 160 // shape.stride)
    maps.backward(torch.randn_like(maps))
    assert [name for name, weight in backbone.named_parameters() if not weight.grad.any()] == []


@pytest.mark.parametrize(("fine", "coarse"), [(True, False), (False, True), (True, True)])
def test_the_shortcuts_pass_the_trunk_on_beside_the_fusion(fine, coarse):
    options = {"MODEL.ACN.FUSION.SHORTCUT": fine, "MODEL.ACN.FUSION.COARSE_SHORTCUT": coarse}
    options |= {"MODEL.RESNETS.OUT_FEATURES": ["res3", "res5"]}
    backbone = build_backbone(tiny_config(options))
    images = torch.randn(1, 3, 64, 80)
    maps = backbone(images)["fused"]
    maps.backward(torch.randn_like(maps))
    assert all(weight.grad.any() for weight in backbone.parameters())
    backbone.fusion.norm.weight.data.zero_()
    trunk, parts = backbone.trunk(images), []
    if fine:
        parts.append(backbone.shortcut(trunk["res3"]))
    if coarse:
        rows, columns = torch.arange(8) // 4, torch.arange(10) // 4
        parts.append(backbone.coarse_shortcut(trunk["res5"])[:, :, rows][:, :, :, columns])
    expected = sum(parts) / len(parts) ** 0.5
    torch.testing.assert_close(backbone(images)["fused"], expected, atol=1e-4, rtol=1e-4)


def test_it_serves_a_stock_faster_rcnn(storage):
    options = {
        "MODEL.META_ARCHITECTURE": "GeneralizedRCNN",
        "MODEL.ROI_HEADS.NAME": "StandardROIHeads",
        "MODEL.ROI_BOX_HEAD.NAME": "FastRCNNConvFCHead",
        "MODEL.ROI_BOX_HEAD.NUM_FC": 1,
        "MODEL.ROI_BOX_HEAD.FC_DIM": 16,
    }
    model = build_model(tiny_config(options))
    batch = [random_input(["a"], size) for size in [(64, 90), (75, 50)]]
    for image in batch:
        image["instances"].gt_classes = torch.zeros(1, dtype=torch.long)
    sum(model(batch).values()).backward()
    assert all(weight.grad.isfinite().all() for weight in model.backbone.parameters())
    assert len(model.eval()(batch)[1]["instances"]) > 0
