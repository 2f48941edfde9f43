"""Knows as much of English as it takes to tell what a short phrase is about."""

import re
from typing import NamedTuple

ARTICLES = ("a", "an", "the", "two", "three")
_LINKS = {
    *("on", "in", "of", "with", "at", "near", "next", "by", "behind", "under", "over", "above"),
    *("below", "for", "from", "to", "against", "around", "along", "beside", "inside", "outside"),
    *("between", "across", "and", "that", "which", "is", "are", "was", "has", "have", "full"),
}
SMALL_WORDS = {*ARTICLES, *_LINKS, "his", "her", "its"}
_NOUNS_IN_ING = "building|ceiling|painting|railing|awning|clothing|ring|wing|king|living|dining"
_VERB = re.compile(rf"(?!({_NOUNS_IN_ING})$)\w+ing|parked|covered|filled|made|mounted|lined|wears")
_PORTION_NOUNS = "group|herd|bunch|pair|slice|piece|row|pile|stack|set|patch|couple|body"


class WordRoles(NamedTuple):
    """Holds what a word does in the search for a phrase's subject."""

    is_plain: bool
    is_portion: bool
    is_of: bool
    is_article: bool
    ends_subject: bool

    @classmethod
    def of(cls, word: str) -> "WordRoles":
        """Return the roles of a word."""
        return cls(
            is_plain=bool(re.fullmatch(r"\w+", word)),
            is_portion=word in _PORTION_NOUNS.split("|"),
            is_of=word == "of",
            is_article=word in ARTICLES,
            # In "a red and white bus", the noun is still to come.
            ends_subject=word != "and" and (word in _LINKS or bool(_VERB.fullmatch(word))),
        )
