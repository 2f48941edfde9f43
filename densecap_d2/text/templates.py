"""Spells a caption as a model with names writes it: the name first, and then the words around it.

"a black cell phone on a table" is "phone cell a black <name> on a table". The name's noun comes
before its other word, so that one step gives the probability of the noun.
"""

from ..errors import InputError
from . import names
from .tokenizer import tokenize
from .vocabulary import END, FIRST_WORD, UNKNOWN, Vocabulary

# These words open the vocabulary. No text has the first two, since `tokenize` deletes brackets.
RESERVED_WORDS = ("<none>", "<name>", "a", "an", "and", "person")
NO_WORD, NAME, A, AN, AND, PERSON = range(FIRST_WORD, FIRST_WORD + len(RESERVED_WORDS))
NAME_SLOTS = 2
# A region with this name is the whole photograph, and its caption is a sentence.
WHOLE_IMAGE = RESERVED_WORDS[0]
# A stored phrase of at least so many words is a sentence about a whole photograph.
MIN_STORED_SENTENCE = 8


def is_sentence_label(caption: str, share: float) -> bool:
    """Return whether a label, whose box covers this share of its image, is the image's sentence."""
    return share >= 0.995 and len(caption.split()) >= 5


def template_ids(vocabulary: Vocabulary, caption: str) -> list[int]:
    """Return the tokens that teach a caption. A caption that is a bare name teaches only that.

    Args:
        caption: a sentence of a whole photograph if it begins with `WHOLE_IMAGE`.
    """
    text = caption.removeprefix(WHOLE_IMAGE)
    ids = [A if token == AN else token for token in vocabulary.encode(text)]
    if text != caption:
        return [NO_WORD, NO_WORD, *ids, END]
    span = names.name_span(tokenize(text))
    if ids[span] == ids:
        return _slots(ids)
    return [*_slots(ids[span]), *ids[: span.start], NAME, *ids[span.stop :], END]


def name_ids(vocabulary: Vocabulary, name: str) -> list[int]:
    """Return the two tokens that make a model caption a box as `name`."""
    words = tokenize(name.replace("_", " ").replace("-", " "))
    ids = vocabulary.encode(" ".join(words))
    if not 0 < len(words) <= NAME_SLOTS:
        reason = "a name has one or two words"
    elif UNKNOWN in ids:
        reason = f'it does not know the word "{words[ids.index(UNKNOWN)]}"'
    elif words[0] in names.SKIN_COLOURS and words[-1] in names.HUMAN:
        reason = "it gives no person's skin colour"
    elif words[-1] in names.LINKS | names.DETERMINERS or len(set(words)) < len(words):
        reason = "that is no noun"
    else:
        return _slots(ids)
    raise InputError(
        f'The model cannot write the name "{name}": {reason}. Give another name, or none.'
    )


def _slots(name: list[int]) -> list[int]:
    return [*reversed(name), NO_WORD, NO_WORD][:NAME_SLOTS]
