import json

import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model

from densecap_d2 import DenseCapError, get_config
from densecap_d2.config import defaults, leaves, settings
from densecap_d2.modeling import Regions
from densecap_d2.modeling.word_embedding import WordEmbedding
from densecap_d2.storage.weights_file import tensor_to_text

from ..helpers import ROOT, WORDS, random_input, tiny_config, tiny_model

PIXELS = np.zeros((40, 40, 3), np.uint8)


def predictor(tmp_path, weights, options=None):
    torch.save({"model": weights}, tmp_path / "model.pth")
    return DefaultPredictor(
        tiny_config({"MODEL.WEIGHTS": str(tmp_path / "model.pth")} | (options or {}))
    )


def test_the_vocabulary_travels_in_the_weights(tmp_path):
    model = tiny_model()
    model.embedding.extend(["größe", "犬", "🐕", "x" * 200])
    loaded = predictor(tmp_path, model.state_dict()).model
    assert loaded.embedding.vocabulary.words == (*WORDS, "größe", "犬", "🐕", "x" * 200)


def test_a_model_without_weights_refuses_to_predict():
    with pytest.raises(DenseCapError, match=r"MODEL\.WEIGHTS"):
        DefaultPredictor(tiny_config())(PIXELS)


@pytest.mark.parametrize(
    ("key", "value", "stored"),
    [
        ("MODEL.ETDC.WIDTH", 32, 16),
        ("MODEL.ETDC.HEADS", 4, 2),  # changes no shape
        ("MODEL.TCM.ENABLED", False, True),  # leaves no tensor missing
        ("MODEL.VOCABULARY.CAPACITY", 99, 64),
        ("MODEL.ANCHOR_GENERATOR.OFFSET", 0.0, 0.5),
    ],
)
def test_weights_of_another_config_are_refused_by_the_setting(tmp_path, key, value, stored):
    with pytest.raises(DenseCapError, match=f"{key} is {stored} in the checkpoint and {value} in"):
        predictor(tmp_path, tiny_model().state_dict(), {key: value})(PIXELS)


@pytest.mark.parametrize(
    "change",
    [
        ["MODEL.ANCHOR_GENERATOR.OFFSET", 0.0],
        ["MODEL.RPN.BBOX_REG_WEIGHTS", (2.0, 2.0, 1.0, 1.0)],
        ["MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS", (1.0, 1.0, 1.0, 1.0)],
    ],
)
def test_an_export_of_the_first_release_is_checked_by_its_own_config(change):
    cfg = get_config(ROOT / "tests" / "fixtures" / "format1" / "regions_export")
    cfg.merge_from_list(change)
    with pytest.raises(DenseCapError, match=change[0]):
        DefaultPredictor(cfg)(PIXELS)


def test_pooling_from_another_map_is_refused_and_fine_tuning_may_do_it(tmp_path, caplog):
    options = {
        "MODEL.BACKBONE.NAME": "build_small_resnet_backbone",
        "MODEL.RPN.IN_FEATURES": ["res3"],
    }
    weights = tiny_model(options | {"MODEL.ROI_HEADS.IN_FEATURES": ["res3"]}).state_dict()
    moved = predictor(tmp_path, weights, options | {"MODEL.ROI_HEADS.IN_FEATURES": ["res4"]})
    with pytest.raises(DenseCapError, match=r"IN_FEATURES is \['res3'\] in the checkpoint"):
        moved(PIXELS)
    moved.model.weight_check.require_trainable()
    assert "learn the boxes again" in caplog.text


@pytest.mark.parametrize("was_known", [True, False])
def test_a_new_key_is_checked_without_being_listed(was_known, tmp_path, monkeypatch):
    def add_a_key(cfg, add=defaults.add_densecap_config):
        add(cfg)
        cfg.MODEL.ETDC.INVENTED_LATER = 1

    weights = tiny_model().state_dict()
    monkeypatch.setattr(defaults, "add_densecap_config", add_a_key)
    weights = tiny_model().state_dict() if was_known else weights
    assert len(predictor(tmp_path, weights)(PIXELS)["instances"])
    with pytest.raises(DenseCapError, match="INVENTED_LATER is 1 in the checkpoint and 2 in"):
        predictor(tmp_path, weights, {"MODEL.ETDC.INVENTED_LATER": 2})(PIXELS)


def test_no_key_that_is_declared_free_changes_what_the_weights_compute():
    """Each free number and switch is changed at once, and the network's raw outputs stay."""
    cfg, image, model = tiny_config(), random_input(["a"] * 3), tiny_model()
    checked, unusable = settings.weight_settings(cfg), ("DVFH", "TRUNK.", "_ON", "FREEZE_AT")
    for key, value in list(leaves(cfg, "MODEL")):
        is_free = key not in checked and not any(part in key for part in unusable)
        if is_free and isinstance(value, bool | int | float):
            changed = {bool: not value, int: value + 1, float: value / 2 + 0.01}[type(value)]
            cfg.merge_from_list([key, changed])
    other = build_model(cfg).eval()
    other.load_state_dict(model.state_dict())

    def raw_outputs(model):
        images, features = model.extract_features([image])
        rpn, heads, maps = model.proposal_generator, model.roi_heads, [features["fused"]]
        regions = Regions(maps, [image["instances"].gt_boxes.tensor], images.image_sizes)
        return (
            rpn.box2box_transform.apply_deltas(
                torch.ones(1, 4), rpn.anchor_generator(maps)[0].tensor[:1]
            ),
            heads.second_stage(maps, regions.boxes, regions.image_sizes),
            heads.caption_head.embed(regions),
        )

    torch.testing.assert_close(raw_outputs(other), raw_outputs(model))


def test_a_missing_tensor_is_refused_by_its_name(tmp_path):
    weights = tiny_model().state_dict()
    del weights["roi_heads.second_stage.predictor.bias"]
    with pytest.raises(DenseCapError, match=r"second_stage\.predictor\.bias"):
        predictor(tmp_path, weights)(PIXELS)


def test_a_checkpoint_of_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(settings, "CHECKPOINT_FORMAT", 99)
        weights = tiny_model().state_dict()
    with pytest.raises(DenseCapError, match=r"format 99.*Upgrade"):
        build_model(tiny_config()).load_state_dict(weights)


def test_new_words_go_after_the_known_ones_while_there_is_room(caplog):
    embedding = WordEmbedding(capacity=7, width=4)
    embedding.extend(["b", "a"])
    embedding.extend(["c", "a", "d"])
    assert embedding.vocabulary.words == ("b", "a", "c")
    assert "CAPACITY is 7" in caplog.text
    assert embedding.logits(torch.zeros(4)).shape == (7,)


def test_a_large_vocabulary_gets_the_same_logits_with_and_without_gradients():
    embedding, states = WordEmbedding(capacity=9000, width=256), torch.randn(2, 50, 256)
    embedding.extend(f"w{number}" for number in range(8500))
    with torch.no_grad():
        fast = embedding.logits(states)
    torch.testing.assert_close(fast, states @ embedding.weight[:8504].T, atol=1e-4, rtol=1e-4)
    assert embedding.logits(states).requires_grad


def test_acns_keys_do_not_matter_to_another_backbone(tmp_path):
    fused = {"MODEL.BACKBONE.NAME": "build_fused_backbone"}
    other = fused | {"MODEL.ACN.FUSION.SHORTCUT": True}
    assert len(predictor(tmp_path, tiny_model(fused).state_dict(), other)(PIXELS)["instances"])


def test_a_record_holds_every_setting():
    record = json.loads(tensor_to_text(tiny_model().weight_check.record))
    assert record["settings"] == settings.weight_settings(tiny_config())
