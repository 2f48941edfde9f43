import string

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from densecap_d2 import DenseCapError
from densecap_d2.metrics import Prediction, match_predictions
from densecap_d2.metrics.published import published_text, published_tokens, published_vocabulary

from .test_dense import BOX, BOXES, image, literal_table, word_overlap

WORDS = st.sampled_from(["a", "A.", "b", "c", "d", "-"])
PHRASES = st.one_of(st.lists(WORDS, max_size=3), st.lists(WORDS, min_size=14, max_size=18))
TEXTS = PHRASES.map(" ".join)
REGIONS = st.lists(st.tuples(BOXES, TEXTS), max_size=5)
PREDICTIONS = st.lists(
    st.builds(Prediction, st.integers(0, 2), BOXES, st.integers(0, 5), TEXTS), max_size=10
)


def literal_words(text):
    return "".join(c for c in text.lower() if c not in string.punctuation).split()


@given(st.tuples(REGIONS, REGIONS, REGIONS), PREDICTIONS)
def test_scores_equal_those_of_lua_on_text_prepared_step_by_step(regions, predictions):
    regions = [[(BOX, "a b"), *regions[0]], *regions[1:]]
    short = [[(box, text) for box, text in r if len(literal_words(text)) <= 15] for r in regions]
    seen = [word for r in short for _, text in r for word in literal_words(text)]

    def prepared(text):
        return " ".join(word if seen.count(word) >= 15 else "<UNK>" for word in literal_words(text))

    expected = literal_table(
        [
            image(number, [(box, prepared(text)) for box, text in r])
            for number, r in enumerate(short)
        ],
        [p._replace(caption=prepared(p.caption)) for p in predictions if short[p.image_id]],
        "lua",
    )
    truth = [image(*numbered) for numbered in enumerate(regions)]
    vocabulary = published_vocabulary(text for one in truth for text in one.phrases)
    matches = match_predictions(truth, predictions, word_overlap, "published", vocabulary)
    np.testing.assert_allclose(matches.scores().AP, expected, atol=1e-9)


def test_a_word_needs_fifteen_occurrences_in_phrases_of_up_to_fifteen_words():
    assert published_vocabulary(["cat " * 15, "dog " * 14, "dog " * 16]) == {"cat"}


def test_the_originals_ten_characters_are_replaced():
    text = "½ café—crème, 5¢ 90° Façade™ brûlée… niño"
    assert " ".join(published_tokens(text)) == "half cafecreme 5cent 90 degree facade brulee niño"


def test_another_models_unknown_word_stays_unknown():
    assert published_text("a <UNK> <unk> yak", {"a"}) == "a <UNK> <UNK> <UNK>"


def test_the_protocol_is_refused_without_a_vocabulary():
    with pytest.raises(DenseCapError, match="needs a vocabulary"):
        match_predictions([image(1, [(BOX, "a")])], [], word_overlap, "published")
