"""Relates the labels' names to those that the model used for the same boxes."""

from collections import Counter, defaultdict
from itertools import islice

import torch

from ....data import CaptionMapper, Records
from ....modeling import DenseCaptioner, WordEmbedding
from ....text import tokenize
from ....text.names import name_span
from .scores import caption_true_boxes

_MOST_IMAGES = 200
_ENOUGH_BOXES = 30
_MIN_SHARE_REPLACED = 0.2

# For each name of the labels, the model's name for each of some boxes that have it.
OldNames = dict[str, list[str]]


def name_of(caption: str) -> str:
    """Return the noun that a caption is about, as a vocabulary spells it, or else ""."""
    words = tokenize(caption)
    return "".join(words[name_span(words)][-1:])


@torch.no_grad()
def find_old_names(earlier: DenseCaptioner, mapper: CaptionMapper, records: Records) -> OldNames:
    """Have the model caption some labelled boxes of each name."""
    found: OldNames = defaultdict(list)
    named = ((r, [name_of(region["caption"]) for region in r["annotations"]]) for r in records)
    needed = (pair for pair in named if any(len(found[name]) < _ENOUGH_BOXES for name in pair[1]))
    for record, names in islice(needed, _MOST_IMAGES):
        captions = caption_true_boxes(earlier, mapper(record), record)
        for name, caption in zip(names, captions, strict=True):
            found[name] += [name_of(caption)] if caption else []
    return {name: old for name, old in found.items() if name and old}


def replaced_names(old_names: OldNames) -> list[str]:
    """Return the model's names that the labels correct, and not only by way of exception."""
    return sorted(
        {
            word
            for name, old in old_names.items()
            for word, count in Counter(old).items()
            if word != name and count >= _MIN_SHARE_REPLACED * len(old)
        }
    )


@torch.no_grad()
def initialise_new_names(model: DenseCaptioner, earlier: DenseCaptioner, names: OldNames) -> None:
    """Give each name that `model` can spell and `earlier` cannot the mean of its old names.

    A random vector would have to learn from a dozen boxes what the thing looks like. Started at
    "cat", "moggy" already fits every cat and no dog, and only has to become the likelier of the
    two. Textual inversion (Gal et al. 2022) starts a new word in the same way.
    """
    if model.vocabulary is None or earlier.vocabulary is None:
        return
    new_words = set(model.vocabulary.words) - set(earlier.vocabulary.words)
    for embedding in model.parts(WordEmbedding):
        ids = embedding.vocabulary.encode
        for name in new_words & names.keys():
            embedding.weight[ids(name)] = embedding.weight[ids(" ".join(names[name]))].mean(0)
