import re
from itertools import pairwise

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from densecap_d2.modeling.general.repeats import (
    background_factors,
    number_words,
    repeat_factors,
    subject_tokens,
)
from densecap_d2.text import Vocabulary
from densecap_d2.text.english import WordRoles

from ..helpers import tiny_model

WORDS = ["a", "herd", "of", "cows", "and", "on", "parked", "running", "building", "man's", "red"]
PHRASES = st.lists(st.sampled_from(WORDS), max_size=7).map(" ".join)


def subject_of(phrase):
    words = re.sub(r"^(\w+ )*?herd of ", "", phrase).split()
    for before, word in pairwise(words):
        if WordRoles.of(word).ends_subject and before != "a":  # "A parked car" goes on.
            return before
    return words[-1] if words else ""


@settings(max_examples=100)
@given(st.lists(PHRASES, min_size=1, max_size=12))
@example(["a herd of red cows on a building", "man's herd of cows", "herd of", "herd of on cows"])
@example(["a herd of herd of cows", "cows on a herd of red", "a parked building", ""])
def test_the_subject_of_tokens_is_that_of_their_phrase(phrases):
    tokens, words = number_words(phrases)
    subjects = [Vocabulary(words).decode([t]) for t in subject_tokens(tokens, words).tolist()]
    assert subjects == list(map(subject_of, phrases))


def factors(captions, lefts):
    boxes = torch.tensor([[left, 0.0, left + 10, 10] for left in lefts])
    tokens, words = number_words(captions)
    return repeat_factors(boxes[None], tokens[None], words, 0.7)[0].tolist()


def test_a_repeat_marks_no_other_region_down():
    captions = [f"{colour} cat" for colour in ("red", "blue", "old", "fat", "big")]
    assert factors(captions, [0, 2, 4, 6, 8]) == pytest.approx([1, 0.1, 1, 0.1, 1])


def test_a_score_is_halved_for_each_better_region_with_its_caption():
    captions = ["a cat", "a cat", "a cat", "a cat on a bed", "cat a", "a cat"]
    assert factors(captions, [0, 50, 1, 100, 150, 200]) == pytest.approx([1, 0.5, 0.1, 1, 1, 1 / 8])


def test_only_a_background_is_marked_down():
    tokens, words = number_words(["wall", "wall clock", "brick wall", "dog", ""])
    assert background_factors(tokens[None], words, 0.5).tolist() == [[0.5, 1, 0.5, 1, 1]]


def test_the_heads_rank_backgrounds_and_repeats_by_the_configs_factors():
    options = {"TEST.REPEAT_OVERLAP": 0.7, "TEST.REPEAT_SHARE": 0.2, "TEST.BACKGROUND_FACTOR": 0.5}
    tokens, words = number_words(["wall", "cat", "cat", "cup"])
    boxes = torch.tensor([[0.0, 0, 10, 10]]).expand(1, 4, 4)
    scores = torch.tensor([[0.9, 0.8, 0.7, 0.6]])
    order, scores = tiny_model(options).roi_heads.ranking(boxes, scores, tokens[None], words)
    assert order.tolist() == [[1, 3, 0, 2]]
    assert scores[0].tolist() == pytest.approx([0.8, 0.6, 0.45, 0.14])


def test_a_small_box_loses_score_by_its_area_and_padding_stays_last():
    tokens, words = number_words(["fly", "cat", "cow", ""])
    boxes = torch.tensor([[[0.0, 0, 4, 5], [0, 0, 10, 10], [0, 0, 30, 30], [0, 0, 0, 0]]])
    scores = torch.tensor([[0.9, 0.5, 0.4, -1]])
    heads = tiny_model({"TEST.SMALL_BOX_SIDE": 10.0}).roi_heads
    order, scores = heads.ranking(boxes, scores, tokens[None], words)
    assert order.tolist() == [[1, 2, 0, 3]]
    assert scores[0].tolist() == pytest.approx([0.5, 0.4, 0.18, -1])
