import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model

from densecap_d2 import DenseCapError
from densecap_d2.modeling import weight_check
from densecap_d2.modeling.word_embedding import WordEmbedding

from ..helpers import WORDS, tiny_config, tiny_model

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
    ],
)
def test_weights_of_another_config_are_refused_by_the_setting(tmp_path, key, value, stored):
    with pytest.raises(DenseCapError, match=f"{key} is {stored} in the checkpoint and {value} in"):
        predictor(tmp_path, tiny_model().state_dict(), {key: value})(PIXELS)


def test_a_missing_tensor_is_refused_by_its_name(tmp_path):
    weights = tiny_model().state_dict()
    del weights["roi_heads.second_stage.predictor.bias"]
    with pytest.raises(DenseCapError, match=r"second_stage\.predictor\.bias"):
        predictor(tmp_path, weights)(PIXELS)


def test_a_checkpoint_of_a_later_format_is_refused(monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(weight_check, "CHECKPOINT_FORMAT", 99)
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
