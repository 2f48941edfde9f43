from collections import Counter
from collections.abc import Sequence

from ..text import rare_count, reference_tokens
from .boxes import merge_regions
from .dense import Matches, TrueImage

_RARE_SHARE = 0.2
_MIN_IOU = 0.5


def rare_word_recall(truth: Sequence[TrueImage], matches: Matches) -> float:
    """Of the rare words of each merged region, the percentage that its prediction uses.

    Rare words together make a fifth of the true phrases' words, so they are the same for every
    model. The prediction is the one that took the region, at an IoU of 0.5 or more.
    """
    counts = Counter(
        word for image in truth for text in image.phrases for word in reference_tokens(text)
    )
    limit = rare_count(list(counts.values()), _RARE_SHARE)

    def rare_words(phrases: Sequence[str]) -> set[str]:
        return {
            word for text in phrases for word in reference_tokens(text) if counts[word] <= limit
        }

    wanted = sum(
        len(rare_words([image.phrases[index] for index in group]))
        for image in truth
        for group in merge_regions(image.boxes)
    )
    found = sum(
        len(rare_words(references) & set(caption.split()))
        for overlap, (caption, references) in matches.compared
        if overlap >= _MIN_IOU
    )
    return 100 * found / max(wanted, 1)
