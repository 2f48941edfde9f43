"""Knows as much of English as it takes to tell what a short phrase is about."""

import re

ARTICLES = ("a", "an", "the", "two", "three")
_LINKS = {
    *("on", "in", "of", "with", "at", "near", "next", "by", "behind", "under", "over", "above"),
    *("below", "for", "from", "to", "against", "around", "along", "beside", "inside", "outside"),
    *("between", "across", "and", "that", "which", "is", "are", "was", "has", "have", "full"),
}
SMALL_WORDS = {*ARTICLES, *_LINKS, "his", "her", "its"}
_NOUNS_IN_ING = "building|ceiling|painting|railing|awning|clothing|ring|wing|king|living|dining"
_VERB = re.compile(rf"(?!({_NOUNS_IN_ING})$)\w+ing|parked|covered|filled|made|mounted|lined|wears")
_PORTIONS = re.compile(
    r"^(\w+ )*?(group|herd|bunch|pair|slice|piece|row|pile|stack|set|patch|couple|body) of "
)


def subject_of(phrase: str) -> str:
    """Return the noun that a phrase is about: "cows" for "a herd of brown cows in a field"."""
    words = _PORTIONS.sub("", phrase).split()
    for index, word in enumerate(words[1:], 1):
        ends_subject = word in _LINKS or _VERB.fullmatch(word)
        # In "a red and white bus" and "a parked car", the noun is still to come.
        if ends_subject and word != "and" and words[index - 1] not in ARTICLES:
            return words[index - 1]
    return words[-1] if words else ""
