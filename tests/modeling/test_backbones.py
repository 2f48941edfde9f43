import detectron2.layers
import pytest
import safetensors.torch
import timm
import torch

from densecap_d2 import DenseCapError, tune_for_cpu
from densecap_d2.modeling import FrozenTrunk, TimmTrunk

from ..helpers import random_input, tiny_model


def test_a_timm_trunk_loads_its_weights_at_its_first_use_unless_a_checkpoint_has_filled_it(
    tmp_path,
):
    source = timm.create_model("resnet10t").eval()
    safetensors.torch.save_model(source, tmp_path / "model.safetensors")
    trunk = TimmTrunk(name="resnet10t", out_indices=[3, 4], weights=str(tmp_path)).train()
    images = torch.randn(1, 3, 64, 64)
    assert not trunk.network.conv1[0].weight.equal(source.conv1[0].weight)
    torch.testing.assert_close(trunk(images)["stage4"], source.forward_features(images))
    assert [shape.stride for shape in trunk.output_shape().values()] == [16, 32]

    resumed = TimmTrunk(name="resnet10t", out_indices=[3, 4], weights="no/such-repository")
    resumed.load_state_dict(trunk.state_dict())
    torch.testing.assert_close(resumed(images), trunk(images))


@pytest.mark.parametrize(
    ("name", "indices"),
    [
        ("swin_tiny_patch4_window7_224", [1, 2]),
        ("deit_tiny_patch16_224", [5, 8]),
        ("deit_tiny_distilled_patch16_224", [11]),
        ("vit_tiny_patch16_224", [3]),
        ("efficientnet_b0", [1, 3]),
    ],
)
def test_a_trunk_takes_free_sizes_and_gives_every_weight_a_gradient(name, indices):
    trunk = TimmTrunk(name=name, out_indices=indices)
    for size in ((96, 160), (288, 32)):
        maps = trunk(torch.randn(2, 3, *size))
        for key, shape in trunk.output_shape().items():
            assert maps[key].shape == (2, shape.channels, *(side // shape.stride for side in size))
    sum(level.square().mean() for level in maps.values()).backward()
    assert [key for key, weight in trunk.named_parameters() if weight.grad is None] == []


@pytest.mark.parametrize(("name", "indices"), [("mixer_s32_224", [1]), ("resnet10t", [9])])
def test_a_trunk_that_cannot_give_its_maps_is_refused_when_built(name, indices):
    with pytest.raises(DenseCapError, match=r"MODEL\.TIMM\.NAME"):
        TimmTrunk(name=name, out_indices=indices)


def test_pixels_that_a_pretrained_trunk_has_never_seen_are_warned_of(caplog):
    options = {"MODEL.TRUNK.NAME": "build_timm_backbone", "MODEL.TIMM.NAME": "resnet10t"}
    tiny_model(options)
    assert not caplog.text
    tiny_model(options | {"MODEL.PIXEL_STD": [1.0] * 3})
    assert "MODEL.PIXEL_STD [58.395, 57.12, 57.375]" in caplog.text


def test_building_a_model_tunes_nothing_and_tuning_changes_no_tensor():
    model = tiny_model()
    before = dict(model.named_parameters())
    assert type(model.proposal_generator.rpn_head.conv) is detectron2.layers.Conv2d
    tune_for_cpu(model)
    assert type(model.proposal_generator.rpn_head.conv) is not detectron2.layers.Conv2d
    assert all(weight is before[name] for name, weight in model.named_parameters())


def test_weights_that_cannot_be_loaded_are_named(tmp_path):
    with pytest.raises(DenseCapError, match=f"{tmp_path}.* cannot be loaded into resnet10t"):
        TimmTrunk(name="resnet10t", out_indices=[4], weights=str(tmp_path))(
            torch.ones(1, 3, 32, 32)
        )


def test_dinov2_in_timm_equals_dinov2_in_transformers(tmp_path):
    transformers = pytest.importorskip("transformers")
    shape = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    source = transformers.Dinov2Model(shape).eval()
    source.save_pretrained(tmp_path)
    trunk = TimmTrunk(name="vit_small_patch14_dinov2", out_indices=[11], weights=str(tmp_path))
    trunk.load_pretrained()
    images = torch.randn(1, 3, 518, 518)
    with torch.no_grad():
        ours = trunk(images)["stage11"].flatten(2).transpose(1, 2)
        torch.testing.assert_close(ours, source(images).last_hidden_state[:, 1:], atol=1e-4, rtol=0)


def test_the_resnet_of_detr_serves_as_a_trunk(tmp_path):
    source = timm.create_model("resnet50", num_classes=0).eval()
    for name, weight in source.named_parameters():
        weight.data += 0.1 * ("bn3" in name)  # timm starts each block as the identity
    detr = {f"model.backbone.conv_encoder.model.{k}": v for k, v in source.state_dict().items()}
    detr["bbox_predictor.layers.0.bias"] = torch.zeros(256)
    safetensors.torch.save_file(detr, tmp_path / "model.safetensors")
    trunk = TimmTrunk(name="resnet50", out_indices=[4], weights=str(tmp_path)).eval()
    trunk.load_pretrained()
    images = torch.randn(1, 3, 64, 64)
    torch.testing.assert_close(trunk(images)["stage4"], source.forward_features(images))


def test_on_a_frozen_trunk_an_image_does_not_depend_on_its_padding():
    model = tiny_model({"MODEL.TRUNK.FROZEN": True})
    small, large = random_input(size=(40, 72)), random_input(size=(96, 96))
    alone = model.extract_features([small])[1]["fused"]
    padded = model.extract_features([small, large])[1]["fused"][:1]
    torch.testing.assert_close(padded[:, :, :5, :9], alone)
    assert not padded[:, :, 5:].any()


def test_cached_features_equal_computed_ones_and_follow_pixels_and_weights(tmp_path):
    frozen = FrozenTrunk(tiny_model().backbone.trunk).train()
    images, sizes = torch.randn(2, 3, 64, 64), [(64, 64), (40, 64)]
    computed = frozen(images, sizes)
    folder = frozen.cache_in(tmp_path)
    with torch.autocast("cpu", torch.bfloat16):  # which must not reach the entries
        first = frozen(images, sizes)
    torch.testing.assert_close(first, computed, atol=1e-3, rtol=1e-3)

    calls = []
    frozen.trunk.register_forward_hook(lambda *_: calls.append(1))
    torch.testing.assert_close(frozen(images, sizes), first, atol=0, rtol=0)
    assert not calls
    next(folder.iterdir()).write_bytes(b"damaged")
    torch.testing.assert_close(frozen(images, sizes), first, atol=0, rtol=0)
    entry = next(folder.iterdir())
    entry.write_bytes(entry.read_bytes()[:-512] + bytes(512))  # as a power cut leaves it
    torch.testing.assert_close(frozen(images, sizes), first, atol=0, rtol=0)
    frozen(images[:1] + 1, sizes[:1])
    assert len(calls) == 3

    next(frozen.parameters()).add_(1)
    assert frozen.cache_in(tmp_path) != folder


@pytest.mark.parametrize("name", ["vit_tiny_patch16_224", "vit_small_patch16_dinov3"])
def test_a_random_vit_has_weights_like_those_that_timm_draws(name):
    trunk = TimmTrunk(name=name, out_indices=[0]).network.vit
    source = timm.create_model(name, depth=1)
    theirs = dict([*source.named_parameters(), *source.named_buffers()])
    for key, ours in [*trunk.named_parameters(), *trunk.named_buffers()]:
        spreads = ours.square().mean().sqrt(), theirs[key].square().mean().sqrt()
        torch.testing.assert_close(*spreads, rtol=0.2, atol=1e-7, msg=key)
