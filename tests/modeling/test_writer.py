"""The writer's rules hold whatever the decoder's scores are."""

from itertools import pairwise

import pytest
import torch

from densecap_d2.modeling.general.word_kinds import word_kinds
from densecap_d2.modeling.general.writer import CaptionWriter, Caution
from densecap_d2.text import END, PAD, Vocabulary, names
from densecap_d2.text.templates import NAME, NO_WORD, RESERVED_WORDS, A, name_ids

WORDS = "man woman dog dogs apple phone cell black white red small on with next to the running"
VOCABULARY = Vocabulary(list(dict.fromkeys([*RESERVED_WORDS, *WORDS.split()])))
CAUTION = Caution(0.55, 4.0, 0.35, 0.1, 0.3, 0.1, 0.0)


class Scripted:
    """Gives the next of some logits (steps, N, V) at each step, whatever was written."""

    def __init__(self, logits):
        self.steps, self.state = iter(logits), []

    def advance(self, words):
        return next(self.steps)

    def logits(self, states):
        return states


def write(logits, name=None, caution=CAUTION, evidence=0.0):
    evidence = evidence + torch.zeros_like(logits[0])
    kinds = word_kinds(VOCABULARY.words, torch.device("cpu"))
    given = torch.tensor([name_ids(VOCABULARY, name) if name else [PAD, PAD]] * logits.shape[1])
    written = CaptionWriter(Scripted(logits), kinds, evidence, caution, 8)(given)
    return [[*map(VOCABULARY.decode, x.tolist())] for x in (written.names, written.captions)]


def script(*steps):
    """Return the logits of one region, from the probabilities of some words at each step."""
    chances = torch.full((12, 1, len(VOCABULARY)), 1e-6)
    chances[len(steps) :, 0, END] = 1
    for row, step in zip(chances, steps, strict=False):
        for word, chance in step.items():
            row[0, word if isinstance(word, int) else VOCABULARY.known_ids(word)[0]] = chance
    return chances.log()


@pytest.mark.parametrize("name", [None, "man", "cell phone"])
@pytest.mark.parametrize("sharpness", [0, 3, 30])
@pytest.mark.parametrize("is_stuck", [False, True])
def test_no_scores_give_a_stump_a_stutter_or_a_skin_colour(name, sharpness, is_stuck):
    logits = sharpness * torch.randn(1 if is_stuck else 12, 300, len(VOCABULARY))
    bold = CAUTION._replace(min_details=0.0, min_ending=0.0)
    for said, caption in zip(*write(logits.expand(12, -1, -1), name, bold), strict=True):
        words = caption.split()
        assert said == (name or said)
        assert f" {said} " in f" {caption} "
        assert len(words) <= 8
        assert names.may_end(words[-1])
        assert all(a != b for a, b in pairwise(words))
        assert not any(a in ("black", "white") and b in names.HUMAN for a, b in pairwise(words))


@pytest.mark.parametrize(("white", "caption"), [(0.05, "a red apple"), (0.19, "an apple")])
def test_a_colour_is_said_if_it_is_clearly_the_best(white, caption):
    third = {"red": 0.2, "white": white, NAME: 0.8 - white}
    last = {NAME: 1} if "red" in caption else {END: 1}
    assert write(script({"apple": 1}, {NO_WORD: 1}, {A: 1}, third, last))[1] == [caption]


@pytest.mark.parametrize(("chance", "caption"), [(0.9, "a dog on the apple"), (0.0, "a dog")])
def test_a_doubtful_detail_is_left_out(chance, caption):
    rest = dict.fromkeys(("phone", "cell", "man", "woman"), (1 - chance) / 4)
    steps = [{"dog": 1}, {NO_WORD: 1}, {A: 1}, {NAME: 1}, {"on": 1}, {"the": 1}]
    logits = script(*steps, {"apple": max(chance, 1e-6), **rest})
    assert write(logits, caution=CAUTION._replace(min_details=0.3))[1] == [caption]


@pytest.mark.parametrize(("man", "name"), [(0.5, "man"), (0.31, "person")])
def test_the_words_for_people_count_as_one(man, name):
    first = {"man": man, "woman": 0.6 - man, "dog": 0.4}
    assert write(script(first, {NO_WORD: 1}, {A: 1}, {NAME: 1}))[0] == [name]


def test_a_colour_and_is_followed_by_a_colour():
    unsure = {"white": 0.2, "red": 0.19, "the": 0.3, "small": 0.31}
    steps = [{"dog": 1}, {NO_WORD: 1}, {A: 1}, {"black": 1}, {"and": 1}, unsure, {NAME: 1}]
    assert write(script(*steps))[1] == ["a black and white dog"]


@pytest.mark.parametrize(("word", "caption"), [("phone", "a dog"), ("red", "a red dog")])
def test_the_evidence_urges_only_a_colour(word, caption):
    evidence = torch.zeros(1, len(VOCABULARY))
    evidence[0, VOCABULARY.known_ids(word)] = 9
    third, last = {word: 0.01, NAME: 0.99}, {NAME: 1} if word in caption else {END: 1}
    logits = script({"dog": 1}, {NO_WORD: 1}, {A: 1}, third, last)
    assert write(logits, evidence=evidence)[1] == [caption]


@pytest.mark.parametrize(("share", "name"), [(0.0, "dog"), (0.1, "dog"), (0.3, "apple")])
def test_a_share_of_the_evidence_helps_to_choose_the_name(share, name):
    evidence = torch.zeros(1, len(VOCABULARY))
    evidence[0, VOCABULARY.known_ids("apple")] = 2  # It has to make up log(0.6 / 0.4) = 0.41.
    logits = script({"dog": 0.6, "apple": 0.4}, {NO_WORD: 1}, {A: 1}, {NAME: 1})
    assert write(logits, None, CAUTION._replace(name_evidence=share), evidence)[0] == [name]


@pytest.mark.parametrize(
    ("name", "caption"), [("dogs", "the dogs"), ("dogs phone", "a dogs phone"), ("dog", "a dog")]
)
def test_a_plural_takes_no_a(name, caption):
    assert write(script({}, {}, {A: 1}, {NAME: 1}), name)[1] == [caption]
