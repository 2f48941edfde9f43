import json
import logging

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.cider.cider import Cider

from densecap_d2 import DenseCapError
from densecap_d2.metrics import CiderD, score_image_captions
from densecap_d2.metrics.whole_image import coco_tokenize, spice
from densecap_d2.modeling.stacked_lstm import SelfCriticalLoss

SENTENCES = st.lists(st.sampled_from("abcd"), max_size=7).map(" ".join)
IMAGES = st.lists(st.tuples(SENTENCES, st.lists(SENTENCES, min_size=1, max_size=3)), max_size=5)


@given(IMAGES)
def test_cider_and_the_self_critical_reward_equal_pycocoevalcaps(images):
    images = [*images, ("a b", ["a b c"])]
    references = [some for _, some in images]
    captions = {index: [caption] for index, (caption, _) in enumerate(images)}
    _, expected = Cider().compute_score(dict(enumerate(references)), captions)
    for score in (CiderD(references).scores, SelfCriticalLoss(references).rewards):
        assert [score([text], some)[0] for text, some in images] == pytest.approx(list(expected))


def test_cocos_tokenisation_keeps_each_text_on_its_own_line():
    odd = ["a\rb", "a\u2028b", "a\nb", "a\x85b", "a\x0cb"]
    texts = ["", *odd, "<script", "src=x>", "🐕", "\ud800", "A man's T-shirt, café!", ""]
    found = coco_tokenize(texts)
    assert found[:6] == ["", *["a b"] * 5]
    assert found[-2:] == ["a man 's t-shirt café", ""]


def test_odd_text_is_scored_as_text_and_what_is_left_out_is_said(meteor, caplog):
    caplog.set_level(logging.INFO, logger="densecap_d2")
    odd = "a ||| dog\nruns\u2028for $5 <script> 🐕"
    truth = {1: [odd], "b": ["a cat sits on a mat"], 3: ["not predicted"]}
    scores = score_image_captions(truth, {1: odd, "b": truth["b"][0], 9: "unknown"}, meteor)
    assert list(scores) == ["BLEU1", "BLEU2", "BLEU3", "BLEU4", "METEOR", "ROUGE_L", "CIDErD"]
    assert list(scores.values()) == pytest.approx([100] * 6 + [1000])
    for said in ("1 predictions are for unknown", "1 of 3 true images", "DENSECAP_CORENLP"):
        assert caplog.text.count(said) == 1
    with pytest.raises(DenseCapError, match="look like 9"):
        score_image_captions(truth, {9: "unknown"}, meteor)


def test_spice_is_asked_with_the_users_corenlp_and_its_answers_are_averaged(tmp_path, monkeypatch):
    """CoreNLP is not at hand, so a script stands where Java would."""
    answers = json.dumps([{"scores": {"All": {"f": f}}} for f in (0.2, 0.6)])
    (tmp_path / "java").write_text(
        f'#!/bin/sh\necho "$@" > {tmp_path}/asked\nwhile [ "$2" != -out ]; do shift; done\n'
        f'cat "$1" >> {tmp_path}/asked\necho \'{answers}\' > "$3"\n'
    )
    (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("DENSECAP_JAVA", str(tmp_path / "java"))
    monkeypatch.setenv("DENSECAP_CORENLP", str(tmp_path))
    pairs = [("a dog", ("a cat",)), ("a ring", ("a star",))]
    with pytest.raises(DenseCapError, match=r"stanford-corenlp-3\.6\.0\.jar does not exist"):
        spice(pairs)
    for name in ("", "-models"):
        (tmp_path / f"stanford-corenlp-3.6.0{name}.jar").touch()
    assert spice(pairs) == pytest.approx(0.4)
    asked = (tmp_path / "asked").read_text()
    assert f"{tmp_path}/stanford-corenlp-3.6.0-models.jar" in asked
    assert '{"image_id": 1, "test": "a ring", "refs": ["a star"]}' in asked
