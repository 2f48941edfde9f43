import pytest
import safetensors.torch
import timm
import torch

from densecap_d2 import DenseCapError
from densecap_d2.modeling import FrozenTrunk, TimmTrunk

from ..helpers import random_input, tiny_model


def test_a_timm_trunk_loads_its_weights_only_when_asked(tmp_path):
    source = timm.create_model("resnet10t").eval()
    safetensors.torch.save_model(source, tmp_path / "model.safetensors")
    trunk = TimmTrunk(name="resnet10t", out_indices=[3, 4], weights=str(tmp_path)).train()
    images = torch.randn(1, 3, 64, 64)
    assert not torch.allclose(trunk(images)["stage4"], source.forward_features(images))
    trunk.load_pretrained()
    torch.testing.assert_close(trunk(images)["stage4"], source.forward_features(images))
    assert [shape.stride for shape in trunk.output_shape().values()] == [16, 32]


def test_weights_that_cannot_be_loaded_are_named(tmp_path):
    with pytest.raises(DenseCapError, match=f"{tmp_path}.* cannot be loaded into resnet10t"):
        TimmTrunk(name="resnet10t", out_indices=[4], weights=str(tmp_path)).load_pretrained()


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
    alone = model.see([small])[1]["fused"]
    padded = model.see([small, large])[1]["fused"][:1]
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
    frozen(images[:1] + 1, sizes[:1])
    assert len(calls) == 2

    next(frozen.parameters()).add_(1)
    assert frozen.cache_in(tmp_path) != folder
