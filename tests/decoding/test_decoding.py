import itertools
import zlib
from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from densecap_d2.decoding import (
    beam_hypotheses,
    beam_search,
    greedy_search,
    log_likelihoods,
    sample_search,
)
from densecap_d2.text import END, FIRST_WORD, PAD, START, UNKNOWN

CPU = torch.device("cpu")
SEEDS = st.integers(0, 10**6)


class RandomLanguage:
    """Scores that depend on the caption's number and on all that it has read."""

    state = ()

    def __init__(self, seed, count, beams=1, words=3, favoured=()):
        self.histories = [(seed, row // beams) for row in range(count * beams)]
        self.size = FIRST_WORD + words
        self.favoured = list(favoured)

    def scores(self, history):
        generator = torch.Generator().manual_seed(zlib.crc32(repr(history).encode()))
        scores = 2 * torch.randn(self.size, generator=generator)
        scores[self.favoured] += 20
        return scores

    def advance(self, tokens):
        self.histories = [(*h, t) for h, t in zip(self.histories, tokens.tolist(), strict=True)]
        return torch.stack([self.scores(history) for history in self.histories])

    def logits(self, states):
        return states

    def reorder(self, parents):
        self.histories = [self.histories[parent] for parent in parents]

    def mean_log_probability(self, seed, number, tokens):
        steps = [self.scores((seed, number, START, *tokens[:i])) for i in range(len(tokens))]
        return sum(s.log_softmax(0)[t] for s, t in zip(steps, tokens, strict=True)) / len(tokens)


def unpadded(row):
    return [token for token in row.tolist() if token != PAD]


@given(SEEDS)
def test_beam_1_equals_greedy(seed):
    greedy = greedy_search(RandomLanguage(seed, 4), 4, max_words=5, device=CPU)
    beam = beam_search(RandomLanguage(seed, 4), 4, beams=1, max_words=5, device=CPU)
    torch.testing.assert_close(beam, greedy)


@given(SEEDS)
def test_a_beam_wide_enough_finds_the_best_of_all_captions(seed):
    language = RandomLanguage(seed, 2, beams=16, words=2)
    found = beam_search(language, 2, beams=16, max_words=3, device=CPU)
    words = range(FIRST_WORD, FIRST_WORD + 2)
    every = [[*c, END][:3] for n in (1, 2, 3) for c in itertools.product(words, repeat=n)]
    for number in range(2):
        best = max(every, key=lambda c: language.mean_log_probability(seed, number, c))
        assert unpadded(found.tokens[number]) == best


@given(SEEDS)
def test_a_beam_too_wide_holds_every_caption_and_repeats_the_likeliest(seed):
    language = RandomLanguage(seed, 2, beams=8, words=2)
    found = beam_hypotheses(language, 2, beams=8, max_words=2, device=CPU)
    words = [FIRST_WORD, FIRST_WORD + 1]
    for number, rows in enumerate(found.tokens.view(2, 8, 2).tolist()):
        every = map(list, itertools.product(words, [*words, END]))
        ranked = sorted(every, key=lambda c: -language.mean_log_probability(seed, number, c))
        assert rows == [*ranked, ranked[0], ranked[0]]


@given(SEEDS, st.sampled_from([1, 2, 9]), st.sampled_from([(), (UNKNOWN,), (END,), (PAD, START)]))
def test_captions_are_words_then_an_end_whatever_the_model_prefers(seed, beams, favoured):
    language = RandomLanguage(seed, 3, beams, favoured=favoured)
    if beams == 1:
        found = greedy_search(language, 3, max_words=4, device=CPU)
    else:
        found = beam_search(language, 3, beams=beams, max_words=4, device=CPU)
    for number, row in enumerate(found.tokens):
        words = [token for token in row.tolist() if token >= FIRST_WORD]
        assert words
        assert row.tolist() == [*words, END, PAD, PAD, PAD][:4]
        expected = language.mean_log_probability(seed, number, unpadded(row))
        assert found.log_probability[number] == pytest.approx(expected, abs=1e-4)


def test_captions_are_sampled_as_often_as_their_likelihood_says():
    language = RandomLanguage(5, 1, beams=3000, words=2)
    found = sample_search(language, 3000, max_words=2, device=CPU)
    counts = Counter(map(tuple, found.tokens.tolist()))
    assert len(counts) >= 4
    for tokens, count in counts.items():
        logits = torch.stack([language.scores((5, 0, START, *tokens[:i])) for i in range(2)])
        likelihood = log_likelihoods(logits[None], torch.tensor([tokens])).exp()
        assert count / 3000 == pytest.approx(float(likelihood), abs=0.03)
