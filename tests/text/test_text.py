from hypothesis import given
from hypothesis import strategies as st

from densecap_d2.text import (
    END,
    FIRST_WORD,
    UNKNOWN,
    Vocabulary,
    normalize,
    rare_count,
    reference_tokens,
    tokenize,
)


def test_tokens_are_lower_case_without_ascii_punctuation():
    assert tokenize(" A man's T-shirt,\tred!\u2028Ünï «x» 犬 ") == [
        *("a", "mans", "tshirt", "red", "ünï", "«x»", "犬"),
    ]


@given(st.text(st.characters(exclude_categories=())))
def test_normalised_text_is_one_encodable_line_and_stays_as_it_is(text):
    clean = normalize(text)
    assert clean.encode().decode() == clean == normalize(clean)
    assert len(clean.splitlines()) <= 1


def test_vocabulary_orders_by_count_then_spelling_and_drops_rare_words():
    vocabulary = Vocabulary.from_counts({"b": 2, "rare": 1, "a": 2, "the": 9}, min_count=2)
    assert vocabulary.words == ("the", "a", "b")
    assert vocabulary.encode("The rare B.") == [FIRST_WORD, UNKNOWN, FIRST_WORD + 2]
    assert vocabulary.decode([FIRST_WORD + 1, END, 0]) == "a"


def test_rare_words_make_at_most_the_share_of_all_occurrences():
    counts = [1, 1, 3, 5, 90]
    assert [rare_count(counts, share) for share in (0.01, 0.02, 0.09, 0.1, 1)] == [0, 1, 3, 5, 90]
    assert rare_count([], 0.1) == 0


def test_spellings_that_look_alike_are_one_word_but_not_for_the_reference_scorer():
    typed = "Ba\u0308r dog\u2019s \u201cstop\u201d"
    assert tokenize(typed) == tokenize('Bär dog\'s "stop"') == ["bär", "dogs", "stop"]
    assert reference_tokens(typed) == typed.lower().split()


def test_a_stored_vocabulary_keeps_its_words_and_finds_them_by_either_spelling():
    vocabulary = Vocabulary(["ba\u0308r", "dog\u2019s", "cat\u2019s", "cats"])
    assert vocabulary.decode(vocabulary.encode("Bär dog's")) == "ba\u0308r dog\u2019s"
    assert vocabulary.decode(vocabulary.encode("Ba\u0308r cat\u2019s")) == "ba\u0308r cats"
