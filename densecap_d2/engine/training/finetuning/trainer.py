"""Chooses the settings of a fine-tuning, and trains with them."""

import logging
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch
import yaml
from detectron2.config import CfgNode
from torch import Tensor, nn

from ....data import CaptionMapper, Records
from ....data.datasets.usable import usable_phrases
from ....errors import InputError
from ....modeling import Captioner, DenseCaptioner, WordEmbedding
from ....text import tokenize
from ....text.names import may_name
from ..solver import build_optimizer
from ..trainer import CaptionTrainer
from .folders import RESUME_CURE, RunFolder
from .losses import LearningWithoutForgetting
from .new_names import find_old_names, initialise_new_names, name_of, replaced_names
from .scores import Scores
from .split import MAX_WORDS, Split

logger = logging.getLogger(__name__)

_BATCH_SIZE = 4
_PERIODS, _PATIENCE = 8, 2
_RATE, _RATE_WHEN_FORGETTING = 1e-4, 3e-4
# A new word's vector has the most to learn, so it learns faster than the rest.
_NEW_WORD_RATE = 5e-3
_MOST_IMAGES_CACHED = 2000
_PHRASES_FOR_A_MIN_COUNT = 5000


def training_config(
    cfg: CfgNode, split: Split, run: RunFolder, *, forget: bool, steps: int | None
) -> CfgNode:
    """Return the model's config with a schedule and a vocabulary that suit the labels."""
    cfg, training = cfg.clone(), split.training
    phrases = [text for record in training for text in usable_phrases(record, MAX_WORDS).phrases]
    lengths = [len(tokenize(text)) for text in phrases]
    unusual_names = {name for name in map(name_of, phrases) if not may_name(name)}
    # Few images need many passes, and many images few.
    steps = steps or round(min(max(35 * math.sqrt(len(training)), 120), 5000))
    settings = {
        "OUTPUT_DIR": str(run.path),
        "SEED": 0,
        "DATASETS.TRAIN": (str(run.training),),
        "DATASETS.TEST": (str(run.held_out),),
        "DATASETS.IMAGE_ROOT": "",
        "INPUT.MIN_SIZE_TRAIN": (cfg.INPUT.MIN_SIZE_TEST,),
        "INPUT.MIN_SIZE_TRAIN_SAMPLING": "choice",
        "INPUT.MAX_SIZE_TRAIN": cfg.INPUT.MAX_SIZE_TEST,
        "MODEL.DVFH.ENABLED": False,
        "MODEL.TRUNK.CACHE": cfg.MODEL.TRUNK.FROZEN and sum(map(len, split)) <= _MOST_IMAGES_CACHED,
        "MODEL.VOCABULARY.MIN_COUNT": 1 if len(lengths) < _PHRASES_FOR_A_MIN_COUNT else 2,
        "MODEL.VOCABULARY.MAX_WORDS": max(cfg.MODEL.VOCABULARY.MAX_WORDS, *lengths),
        "SOLVER.OPTIMIZER": "AdamW",
        "SOLVER.BASE_LR": _RATE_WHEN_FORGETTING if forget else _RATE,
        "SOLVER.BACKBONE_LR_FACTOR": float(forget),
        "SOLVER.TRUNK_LR_FACTOR": 0.1,
        "SOLVER.WEIGHT_DECAY": 0.0,
        "SOLVER.MAX_GRADIENT_NORM": 1.0,
        "SOLVER.IMS_PER_BATCH": _BATCH_SIZE,
        "SOLVER.REFERENCE_WORLD_SIZE": 0,
        "SOLVER.LR_SCHEDULER_NAME": "WarmupCosineLR",
        "SOLVER.MAX_ITER": steps,
        "SOLVER.WARMUP_ITERS": steps // 20,
        "SOLVER.CHECKPOINT_PERIOD": 0,
        "SOLVER.CHECKPOINTS_KEPT": 1,
        "SOLVER.PLATEAU.DECAY_AFTER": 0,
        "SOLVER.PLATEAU.STOP_AFTER": _PATIENCE,
        "TEST.EVAL_PERIOD": math.ceil(steps / _PERIODS),
        "TEST.EVIDENCE_WEIGHT": 0.0,  # SigLIP's idea of a word must not overrule the labels.
        "TEST.EXTRA_NAMES": sorted(unusual_names.union(cfg.TEST.EXTRA_NAMES)),
        "TEST.LOSS_IMAGES": 0,
        "TEST.VOCABULARY_FROM": (),
    }
    cfg.merge_from_list([part for pair in settings.items() for part in pair])
    logger.info("Training on %d images for up to %d steps.", len(training), steps)
    return cfg


class FineTuner(CaptionTrainer):
    """Trains with a rate of their own for new words, and is judged by the held-out scores."""

    def __init__(
        self,
        cfg: CfgNode,
        earlier: DenseCaptioner,
        training: Records,
        score: Callable[[DenseCaptioner], Scores],
        *,
        forget: bool,
    ) -> None:
        super().__init__(cfg)
        self._student, self._earlier = cast(DenseCaptioner, self.model), earlier
        self._training, self._score, self._forget = training, score, forget
        for embedding, before in self._embeddings():
            embedding.weight.register_hook(partial(_for_new_rows, len(before.vocabulary)))

    def resume_or_load(self, resume: bool = True) -> None:
        """Load the weights, and refuse a run that began with another --model or --forget."""
        cfg = self.cfg
        if resume and self.checkpointer.has_checkpoint():
            began = yaml.safe_load(Path(cfg.OUTPUT_DIR, "config.yaml").read_bytes())
            if began["SOLVER"]["BACKBONE_LR_FACTOR"] != cfg.SOLVER.BACKBONE_LR_FACTOR:
                raise InputError(f"The run in {cfg.OUTPUT_DIR} differs in --forget. {RESUME_CURE}")
        super().resume_or_load(resume)
        for embedding, before in self._embeddings():
            known = len(before.vocabulary)  # These rows never learn, so they identify the model.
            if self.start_iter and not embedding.weight[:known].equal(before.weight[:known]):
                raise InputError(
                    f"The run in {cfg.OUTPUT_DIR} began with another --model. {RESUME_CURE}"
                )

    def before_train(self) -> None:
        """Compare the labels' names with the old ones, now that the vocabulary has both."""
        mapper = CaptionMapper(self.cfg, is_train=False)
        old_names = find_old_names(self._earlier, mapper, self._training)
        if self.start_iter == 0:
            initialise_new_names(self._student, self._earlier, old_names)
        if not self._forget:
            replaced = replaced_names(old_names)
            self.model = cast(
                Any, LearningWithoutForgetting(self._student, self._earlier, replaced)
            )
        super().before_train()

    def _embeddings(self) -> list[tuple[WordEmbedding, WordEmbedding]]:
        ours, earlier = (model.parts(WordEmbedding) for model in (self._student, self._earlier))
        return list(zip(ours, earlier, strict=True))

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: Captioner) -> torch.optim.Optimizer:
        """Return the usual optimiser, with the words in a group of their own."""
        optimizer = build_optimizer(cfg, model)
        words = dict.fromkeys(embedding.weight for embedding in model.parts(WordEmbedding))
        for group in optimizer.param_groups:
            group["params"] = [weight for weight in group["params"] if weight not in words]
        optimizer.add_param_group({"params": list(words), "lr": _NEW_WORD_RATE})
        return optimizer

    def test(self, cfg: CfgNode, model: nn.Module) -> dict[str, Any]:
        """Return the scores after their mean, which is less noisy than the mAP of a few images."""
        if 2 * (self.iter + 1) < self.max_iter:
            return {}  # The scores stay flat until a new word wins, which is no reason to stop.
        scores = self._score(cast(DenseCaptioner, model))
        logger.info("Held out: mAP %.1f, words %.1f%%.", *scores)
        return {"held_out": {"mean": sum(scores) / 2, "map": scores.mAP, "words": scores.words}}


def _for_new_rows(known: int, gradient: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(gradient[:known]), gradient[known:]])
