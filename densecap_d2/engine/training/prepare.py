"""Gives a model what it needs from the training set before its first step."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

from detectron2.config import CfgNode
from detectron2.layers import FrozenBatchNorm2d
from torch import nn

from ...data import Records, load_dataset, survey
from ...data.context_store import ContextStore
from ...data.datasets.usable import describe
from ...data.formats.table import without_regions
from ...data.mapper import transform_objects
from ...errors import InputError
from ...modeling import Captioner, FrozenTrunk, ImageCaptioner, Resampler, captions_whole_images
from ...modeling.backbone import PretrainedPart
from ...modeling.backbone.timm_trunk import TimmTrunk, pixel_mismatch
from ...modeling.general.phrase_memory import PhraseBank, PhraseMemory
from ...modeling.stacked_lstm import SelfCriticalLoss
from ...storage.files import cache_root
from ...text import Vocabulary, tokenize
from ..distributed import unwrapped
from .context import open_training_stores

logger = logging.getLogger(__name__)


def prepare_for_training(model: nn.Module, cfg: CfgNode) -> None:
    """Complete a captioner for a trainer other than `CaptionTrainer`, once its weights are loaded.

    It loads the pretrained trunk, adds the words of `DATASETS.TRAIN`, and counts them for DVFH. It
    also connects the stored objects, the feature cache and the self-critical reward if the config
    has them. The weights and counts of a resumed run stay as they are.
    """
    captioner = unwrapped(model)
    if not isinstance(captioner, Captioner):
        raise InputError(f"prepare_for_training takes a captioner, not {type(captioner).__name__}.")
    datasets = load_datasets(cfg, cfg.DATASETS.TRAIN)
    stores = open_training_stores(cfg, datasets)
    learn_training_set(captioner, cfg, datasets, stores, restart=False)
    connect_training_aids(captioner, cfg, datasets)
    rows = {
        record["file_name"]: (store, row)
        for records, store in zip(datasets.values(), stores, strict=False)
        for row, record in enumerate(without_regions(records))
    }
    if rows:
        captioner.register_forward_pre_hook(partial(_add_stored_objects, rows))


def load_datasets(cfg: CfgNode, names: Sequence[str]) -> dict[str, Records]:
    """Return the named data sets, each of the kind that the config's model learns from."""
    if not names:
        raise InputError("DATASETS.TRAIN names no data set.")
    boxes = not captions_whole_images(cfg)
    return {name: load_dataset(name, cfg.DATASETS.IMAGE_ROOT, boxes=boxes) for name in names}


def learn_training_set(
    model: Captioner,
    cfg: CfgNode,
    datasets: Mapping[str, Records],
    stores: Sequence[ContextStore],
    *,
    restart: bool,
) -> None:
    """Fill the pretrained parts, add the training set's words, and give DVFH their counts.

    Args:
        restart: empty DVFH's histogram even if it has been counting this same training set.
    """
    model.weight_check.require_trainable()
    _require_trained_norms(model)
    for trunk in [] if model.weight_check.loaded else model.parts(TimmTrunk):
        if problem := pixel_mismatch(trunk, cfg):
            raise InputError(f"{problem} Set those three keys.")
    counts: Counter[str] = Counter()
    for name, records in datasets.items():
        counts += _count_words(name, records, cfg.MODEL.VOCABULARY.MAX_WORDS)
    for part in model.parts(PretrainedPart):
        part.ensure_filled()
    # Class names come first, so that they are there however full the vocabulary gets.
    class_words = [word for store in stores for name in store.names for word in tokenize(name)]
    frequent = Vocabulary.from_counts(counts, cfg.MODEL.VOCABULARY.MIN_COUNT)
    model.add_words([*class_words, *frequent.words])
    for memory in model.parts(PhraseMemory):
        if not len(memory):
            bank = PhraseBank.read(Path(cfg.MODEL.PHRASE_MEMORY.FILE or "phrases.safetensors"))
            model.add_words(Vocabulary.from_counts(Counter(" ".join(bank.phrases).split())).words)
            memory.fill(bank, cast(Vocabulary, model.vocabulary))
    if model.vocabulary is not None:
        logger.info("The vocabulary has %d words.", len(model.vocabulary.words))
    for resampler in model.parts(Resampler):
        if model.vocabulary is None:
            raise InputError("DVFH counts words, and this caption head has no vocabulary.")
        resampler.start(model.vocabulary, counts, restart=restart)


def connect_training_aids(model: Captioner, cfg: CfgNode, datasets: Mapping[str, Records]) -> None:
    """Set up what no checkpoint holds: the self-critical reward and the feature cache."""
    if isinstance(model, ImageCaptioner) and cfg.MODEL.LSTM.SELF_CRITICAL:
        captions = (record["captions"] for records in datasets.values() for record in records)
        model.self_critical = SelfCriticalLoss(captions, cfg.MODEL.LSTM.REWARDED_BEAMS)
    if cfg.MODEL.TRUNK.CACHE:
        cache_trunk_features(model)


def cache_trunk_features(model: Captioner) -> None:
    """Have the model's frozen trunk run once for each input, and keep its features on disk."""
    for trunk in model.parts(FrozenTrunk):
        logger.info("Features are cached in %s", trunk.cache_in(cache_root() / "features"))


def _require_trained_norms(model: Captioner) -> None:
    """Refuse a backbone whose frozen norms have never seen data, as with empty `MODEL.WEIGHTS`."""
    is_loaded = model.weight_check.loaded and not model.weight_check.missing
    if is_loaded or any(part.weights for part in model.parts(PretrainedPart)):
        return
    frozen = [
        norm
        for norm in model.backbone.modules()
        if isinstance(norm, FrozenBatchNorm2d | nn.BatchNorm2d) and not norm.weight.requires_grad
    ]
    if frozen and not any(
        norm.get_buffer("running_mean").any() or norm.bias.any() for norm in frozen
    ):
        raise InputError(
            "The trunk has random weights and frozen norms, so it cannot learn well. Set "
            "MODEL.WEIGHTS to a pretrained trunk, such as "
            "detectron2://ImageNetPretrained/MSRA/R-50.pkl. To start from random weights, set "
            "MODEL.RESNETS.NORM BN, MODEL.BACKBONE.FREEZE_AT 0 and MODEL.TRUNK.FROZEN False."
        )


def _add_stored_objects(
    rows: Mapping[str, tuple[ContextStore, int]], model: nn.Module, arguments: tuple[Any, ...]
) -> None:
    """Give training inputs the objects that detectron2's own loader knows nothing of."""
    for x in arguments[0] if model.training else ():
        if "objects" not in x and "transforms" in x and x.get("file_name") in rows:
            store, row = rows[x["file_name"]]
            x["objects"] = transform_objects(store[row], x["transforms"], x["image"].shape[1:])


def _count_words(name: str, records: Records, max_words: int) -> Counter[str]:
    usable = survey(records, max_words)
    logger.info("%s has %d images and %d usable phrases.", name, usable.images, usable.phrases)
    if not usable.skipped:
        return usable.words
    reasons = describe(usable.skipped)
    if "overlong_phrase" in usable.skipped:
        reasons += f"; MODEL.VOCABULARY.MAX_WORDS is {max_words}"
    if usable.skipped.total() > usable.phrases:
        raise InputError(f"Most phrases of {name} cannot be used ({reasons}).")
    logger.warning("Phrases of %s are skipped (%s).", name, reasons)
    return usable.words
