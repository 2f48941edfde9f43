"""Fine-tunes a dense captioner on a user's labels, from the split to the exported model."""

import logging
import math
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, cast

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn

from ...data import CaptionMapper, Records, load_dataset
from ...data.datasets.usable import usable_phrases
from ...data.formats.predictions import write_predictions
from ...data.media.sources import Source
from ...errors import InputError
from ...metrics import Meteor, find_meteor
from ...modeling import Captioner, DenseCaptioner, WordEmbedding, captions_whole_images
from ...storage.outputs import is_own, require_empty_folder, require_replaceable
from ..checkpoints import load_model, model_config
from ..inference.batch_prediction import caption_files
from ..inference.export import export_model
from .context import StorePlan, datasets_with_objects
from .finetuning_data import MAX_WORDS, Record, Scores, hold_out, readable_images, score_model
from .finetuning_losses import LossesThatKeep
from .prepare import cache_trunk_features
from .solver import build_optimizer
from .trainer import CaptionTrainer

logger = logging.getLogger(__name__)

_BATCH_SIZE = 4
_PERIODS, _PATIENCE = 8, 2
_RATE, _RATE_WHEN_FORGETTING = 1e-4, 3e-4
# A new word's vector starts from nothing, so it learns faster than the rest.
_NEW_WORD_RATE = 5e-3
_MOST_IMAGES_CACHED = 2000
_PHRASES_FOR_A_MIN_COUNT = 5000


class Outcome(NamedTuple):
    """Tells how a fine-tuning went. The scores are those on the held-out images."""

    trained_on: int
    held_out: int
    steps: int
    before: Scores
    after: Scores


def finetune(
    cfg: CfgNode,
    records: Records,
    output: Path,
    *,
    forget: bool = False,
    steps: int | None = None,
    resume: bool = False,
) -> Outcome:
    """Train the model of `cfg` on regions, and make `output` its export, with a report.

    Args:
        forget: learn from the labels alone, and do nothing to keep what the model knew.
        steps: the most steps to take. By default the number of images decides.
        resume: go on from the last checkpoint of an interrupted call.
    """
    run = output / "training"
    _require_ready(cfg, output, resume=resume)
    training, held_out = hold_out(readable_images(records))
    tuned = _training_config(cfg, training, run, forget=forget, steps=steps)
    write_predictions(run / "train.json", training, "finetune", force=True)
    write_predictions(run / "held_out.json", held_out, "finetune", force=True)
    for name in datasets_with_objects(tuned):
        StorePlan(tuned, name).fill()

    with Meteor() as meteor:
        mapper = CaptionMapper(cfg, is_train=False)
        score = partial(score_model, mapper=mapper, records=held_out, meteor=meteor)
        earlier = load_dense_captioner(cfg, cached=tuned.MODEL.TRUNK.CACHE)
        before = score(earlier)
        trainer = _FineTuner(tuned, earlier, score, forget=forget)
        trainer.resume_or_load(resume=resume)
        trainer.train()
        _export_best(tuned, output)
        exported = model_config(output.absolute(), device=cfg.MODEL.DEVICE)
        after = score(load_dense_captioner(exported, cached=False))
    sources = [Source(record["file_name"], record["image_id"]) for record in held_out]
    caption_files(exported, sources, output, truth=load_dataset(str(run / "held_out.json")))
    taken = min(trainer.iter + 1, tuned.SOLVER.MAX_ITER)
    return Outcome(len(training), len(held_out), taken, before, after)


class _FineTuner(CaptionTrainer):
    """Trains with a rate of their own for new words, and is judged by the held-out scores."""

    def __init__(
        self,
        cfg: CfgNode,
        earlier: DenseCaptioner,
        score: Callable[[DenseCaptioner], Scores],
        *,
        forget: bool,
    ) -> None:
        super().__init__(cfg)
        self._score = score
        model = cast(DenseCaptioner, self.model)
        pairs = zip(model.parts(WordEmbedding), earlier.parts(WordEmbedding), strict=True)
        for embedding, before in pairs:
            embedding.weight.register_hook(partial(_for_new_rows, len(before.vocabulary)))
        if not forget:
            self.model = cast(Any, LossesThatKeep(model, earlier))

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


def _require_ready(cfg: CfgNode, output: Path, *, resume: bool) -> None:
    """Find now what would otherwise fail after the training."""
    if captions_whole_images(cfg):
        raise InputError("This model captions whole images. Fine-tune it with `densecap train`.")
    if (output / "model.safetensors").exists():
        raise InputError(f"{output} holds a model already. Choose another folder.")
    run = output / "training"
    if not (is_own(run / "train.json", "finetune") or (run / "last_checkpoint").exists()):
        require_empty_folder(output)
    elif not resume:
        require_empty_folder(output, "Go on with --resume, or choose another.")
    else:
        require_replaceable([output / "predictions.json", output / "report.html"], "predict")
        if not (run / "export").exists():  # Otherwise it is that of an interrupted export.
            require_replaceable([output / "config.yaml"], "finetune")
    find_meteor()


def _training_config(
    cfg: CfgNode, training: Sequence[Record], run: Path, *, forget: bool, steps: int | None
) -> CfgNode:
    """Return the model's config with a schedule and a vocabulary that suit the labels."""
    cfg = cfg.clone()
    lengths = [
        len(words) for record in training for words in usable_phrases(record, MAX_WORDS).words
    ]
    # Few images need many passes, and many images few.
    steps = steps or round(min(max(35 * math.sqrt(len(training)), 120), 5000))
    settings = {
        "OUTPUT_DIR": str(run),
        "SEED": 0,
        "DATASETS.TRAIN": (str(run / "train.json"),),
        "DATASETS.TEST": (str(run / "held_out.json"),),
        "DATASETS.IMAGE_ROOT": "",
        "INPUT.MIN_SIZE_TRAIN": (cfg.INPUT.MIN_SIZE_TEST,),
        "INPUT.MIN_SIZE_TRAIN_SAMPLING": "choice",
        "INPUT.MAX_SIZE_TRAIN": cfg.INPUT.MAX_SIZE_TEST,
        "MODEL.DVFH.ENABLED": False,
        "MODEL.TRUNK.CACHE": cfg.MODEL.TRUNK.FROZEN and len(training) <= _MOST_IMAGES_CACHED,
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
        "TEST.LOSS_IMAGES": 0,
    }
    cfg.merge_from_list([part for pair in settings.items() for part in pair])
    logger.info("Training on %d images for up to %d steps.", len(training), steps)
    return cfg


def load_dense_captioner(cfg: CfgNode, *, cached: bool) -> DenseCaptioner:
    """Return the model of `cfg`. If `cached`, its frozen trunk runs once for each image."""
    model = cast(DenseCaptioner, load_model(cfg))
    if cached:
        cache_trunk_features(model)
    return model


def _export_best(tuned: CfgNode, output: Path) -> None:
    """Put the best checkpoint's export into `output`, and delete the checkpoints."""
    cfg, run = tuned.clone(), Path(tuned.OUTPUT_DIR)
    cfg.MODEL.WEIGHTS = str(run / "model_best.pth")
    shutil.rmtree(export := run / "export", ignore_errors=True)
    export_model(cfg, export, small=True)
    # The weights come last, as the sign of a finished model.
    for path in sorted(export.iterdir(), key=lambda path: path.name == "model.safetensors"):
        path.replace(output / path.name)
    export.rmdir()
    for path in [*run.glob("model_*.pth"), run / "last_checkpoint"]:
        path.unlink()
