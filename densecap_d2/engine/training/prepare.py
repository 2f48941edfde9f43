"""What a model needs from the outside before its first step."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping

from detectron2.config import CfgNode

from ...data import Records, survey
from ...data.datasets.usable import describe
from ...errors import InputError
from ...modeling import Captioner, TimmTrunk
from ...modeling.etdc.dvfh import Resampler
from ...text import Vocabulary, tokenize

logger = logging.getLogger(__name__)


def start_afresh(
    cfg: CfgNode, model: Captioner, datasets: Mapping[str, Records], class_names: Iterable[str]
) -> None:
    """Load the pretrained trunk, add the training set's words, and empty the histogram."""
    check = model.weight_check
    check.require_same_settings()
    counts: Counter[str] = Counter()
    for name, records in datasets.items():
        counts += _count_words(name, records, cfg.MODEL.VOCABULARY.MAX_WORDS)
    for name, part in model.named_modules():
        unloaded = not check.loaded or any(key.startswith(name) for key in check.missing)
        if isinstance(part, TimmTrunk) and unloaded:
            part.load_pretrained()
    frequent = Vocabulary.from_counts(counts, cfg.MODEL.VOCABULARY.MIN_COUNT)
    # Class names come first, so that they are there however full the vocabulary gets.
    model.embedding.extend([*(w for name in class_names for w in tokenize(name)), *frequent.words])
    logger.info("The vocabulary has %d words.", len(model.embedding.vocabulary.words))
    for resampler in model.parts(Resampler):
        resampler.start(model.embedding.vocabulary, counts)


def _count_words(name: str, records: Records, max_words: int) -> Counter[str]:
    found = survey(records, max_words)
    logger.info("%s has %d images and %d usable phrases.", name, found.images, found.phrases)
    if not found.skipped:
        return found.words
    reasons = describe(found.skipped)
    if "overlong_phrase" in found.skipped:
        reasons += f"; MODEL.VOCABULARY.MAX_WORDS is {max_words}"
    if found.skipped.total() > found.phrases:
        raise InputError(f"Most phrases of {name} cannot be used ({reasons}).")
    logger.warning("Phrases of %s are skipped (%s).", name, reasons)
    return found.words
