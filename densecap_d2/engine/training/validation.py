"""Measures a model during training, and acts on its score."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import torch
from detectron2.config import CfgNode
from detectron2.data.detection_utils import build_augmentation
from detectron2.engine import HookBase
from detectron2.evaluation import inference_context
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils import comm
from detectron2.utils.events import EventStorage

from ...data import CaptionMapper, EvaluationLoader
from ...modeling import Captioner
from ..distributed import gather_when_done, unwrapped
from .context import StorePlan
from .prepare import load_datasets

logger = logging.getLogger(__name__)


class ValidationLoss(HookBase):
    """Logs "validation_loss", and each of its terms, at every evaluation.

    It is the mean over the first `TEST.LOSS_IMAGES` images of the first test set, without dropout
    or augmentation. The same boxes are drawn each time, and the model is left as it is.
    """

    def __init__(self, cfg: CfgNode) -> None:
        self._cfg = cfg
        self._loader: EvaluationLoader | None = None

    def after_step(self) -> None:
        test, done = self._cfg.TEST, self.trainer.iter + 1
        due = done == self.trainer.max_iter or (
            test.EVAL_PERIOD > 0 and done % test.EVAL_PERIOD == 0
        )
        if not (due and self._cfg.DATASETS.TEST and test.LOSS_IMAGES > 0):
            return
        try:
            rows = self._losses_of_each_image()
        except Exception as error:
            logger.error("The validation loss failed, and training goes on: %s", error)
            rows = []
        rows = [losses for share in comm.all_gather(rows) for losses in share]
        means: Counter[str] = Counter()
        for losses in rows:
            for name, value in losses.items():
                term = f"validation/{name.removeprefix('loss_')}"
                means.update(dict.fromkeys((term, "validation_loss"), value / len(rows)))
        self.trainer.storage.put_scalars(**means, smoothing_hint=False)

    @torch.no_grad()
    def _losses_of_each_image(self) -> list[dict[str, Any]]:
        model, rows = cast(Captioner, unwrapped(self.trainer.model)), []
        self._loader = self._loader or self._build_loader()
        gpus = [model.device] if model.device.type == "cuda" else []
        # A storage of its own keeps the RPN's statistics out of the training log.
        with inference_context(model), torch.random.fork_rng(gpus), EventStorage():
            torch.manual_seed(0)
            for batch in self._loader:
                rows.append({name: float(loss) for name, loss in model.losses(batch).items()})
        return rows

    def _build_loader(self) -> EvaluationLoader:
        cfg = self._cfg
        ((name, records),) = load_datasets(cfg, cfg.DATASETS.TEST[:1]).items()
        store = StorePlan(cfg, name, records).open() if cfg.MODEL.OBJECTS.IN_ENCODER else None
        mapper = CaptionMapper(cfg, is_train=True, augmentations=build_augmentation(cfg, False))
        return EvaluationLoader(records[: cfg.TEST.LOSS_IMAGES], mapper, store=store)


class Evaluate(HookBase):
    """Evaluates every `period` steps and at the end, and tells its listeners the score.

    The score is the first data set's mAP or CIDEr-D. A listener is given it and the step.
    """

    def __init__(
        self,
        evaluate: Callable[[], Mapping[str, Any]],
        *,
        period: int,
        listeners: Sequence[Callable[[float, int], None]],
    ) -> None:
        self._evaluate = evaluate
        self._period = period
        self._listeners = listeners
        self._steps_at_last = 0

    def state_dict(self) -> dict[str, Any]:
        return {"last": self._steps_at_last}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._steps_at_last = state["last"]

    def before_train(self) -> None:
        """Make up for the evaluation that followed the checkpoint from which a run resumes."""
        if self.trainer.start_iter > self._steps_at_last:
            self.trainer.iter -= 1
            self.after_step()
            self.trainer.iter += 1

    def after_step(self) -> None:
        done = self.trainer.iter + 1
        if self._period <= 0 or done % self._period or done == self.trainer.max_iter:
            return
        self._steps_at_last = done
        try:
            score = self._score()
        except Exception as error:
            logger.error("Evaluation failed, and training goes on: %s", error)
            self.trainer.model.train()
            score = None
        self._tell(gather_when_done(score)[0], done - 1)

    def after_train(self) -> None:
        if self.trainer.iter >= self.trainer.max_iter:
            self._tell(self._score(), self.trainer.max_iter - 1)

    def _score(self) -> float | None:
        figures = flatten_results_dict(self._evaluate())
        self.trainer.storage.put_scalars(**figures, smoothing_hint=False)
        named = [value for key, value in figures.items() if key.endswith(("/mAP", "/CIDErD"))]
        return next(map(float, [*named, *figures.values()]), None)

    def _tell(self, score: float | None, step: int) -> None:
        for listener in self._listeners:
            if score is not None:
                listener(score, step)


class Plateau(HookBase):
    """Lowers the learning rate, and at last asks to stop, while the score does not rise."""

    def __init__(self, *, decay_after: int, decay_factor: float, stop_after: int) -> None:
        """Count evaluations in a row without a new best score. A limit of 0 is never reached."""
        self._decay_after = decay_after
        self._decay_factor = decay_factor
        self._stop_after = stop_after
        self._best: float | None = None
        self._since_best = 0

    @property
    def should_stop(self) -> bool:
        return 0 < self._stop_after <= self._since_best

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best, "since_best": self._since_best}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._best, self._since_best = state["best"], state["since_best"]

    def note(self, score: float, step: int) -> None:
        """Take the score of an evaluation."""
        self._since_best += 1
        if self._best is None or score > self._best:
            self._best, self._since_best = score, 0
        elif self.should_stop:
            logger.info("No gain in %d evaluations: training stops.", self._since_best)
        elif self._decay_after > 0 and self._since_best % self._decay_after == 0:
            logger.info("No gain in %d evaluations: the learning rate falls.", self._since_best)
            scheduler = self.trainer.scheduler
            scheduler.base_lrs = [rate * self._decay_factor for rate in scheduler.base_lrs]
            for group in self.trainer.optimizer.param_groups:
                group["lr"] *= self._decay_factor
