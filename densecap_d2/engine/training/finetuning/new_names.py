"""Gives each new name the vector of the names that the model used for the same boxes.

A random vector would have to learn from a dozen boxes what the thing looks like. Started at "cat",
"moggy" already fits every cat and no dog, and only has to become the likelier of the two. Textual
inversion (Gal et al. 2022) starts a new word in the same way.
"""

from collections import defaultdict
from itertools import islice

import torch

from ....data import CaptionMapper, Records
from ....modeling import DenseCaptioner, WordEmbedding
from ....text import tokenize
from ....text.english import subject_of
from .scores import caption_true_boxes

_MOST_IMAGES = 200


def name_of(caption: str) -> str:
    """Return the word that a caption is about, as a vocabulary spells it."""
    return subject_of(" ".join(tokenize(caption)))


@torch.no_grad()
def initialise_new_names(
    model: DenseCaptioner, earlier: DenseCaptioner, mapper: CaptionMapper, records: Records
) -> None:
    """Set the vectors of the labels' names that `model` can spell and `earlier` cannot."""
    if model.vocabulary is None or earlier.vocabulary is None:
        return
    new_words = set(model.vocabulary.words) - set(earlier.vocabulary.words)
    named = ((r, [name_of(region["caption"]) for region in r["annotations"]]) for r in records)
    teaching = (pair for pair in named if not new_words.isdisjoint(pair[1]))
    old_names = defaultdict(list)
    for record, names in islice(teaching, _MOST_IMAGES):
        captions = caption_true_boxes(earlier, mapper(record), record)
        for name, caption in zip(names, captions, strict=True):
            if name in new_words and caption:
                old_names[name].append(name_of(caption))
    for embedding in model.parts(WordEmbedding):
        ids = embedding.vocabulary.encode
        for name, old in old_names.items():
            embedding.weight[ids(name)] = embedding.weight[ids(" ".join(old))].mean(0)
