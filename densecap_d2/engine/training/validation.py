"""Evaluating during training, and what follows from the score."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from detectron2.engine import HookBase
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils import comm

from ..checkpoints import AtomicCheckpointer

logger = logging.getLogger(__name__)


class NoMoreGain(BaseException):
    """Ends training early. detectron2 would log an `Exception` as a failure."""


class Validate(HookBase):
    """Evaluates every `period` steps and at the end, keeps the best weights, and minds a plateau.

    The score is the first data set's mAP or CIDEr-D.
    """

    def __init__(
        self,
        evaluate: Callable[[], Mapping[str, Any]],
        checkpointer: AtomicCheckpointer,
        *,
        period: int,
        decay_after: int = 0,
        decay_factor: float = 1.0,
        stop_after: int = 0,
    ) -> None:
        """
        Args:
            decay_after, stop_after: evaluations in a row without a new best score. 0: never.
        """
        self._evaluate = evaluate
        self._checkpointer = checkpointer
        self._period = period
        self._decay_after = decay_after
        self._decay_factor = decay_factor
        self._stop_after = stop_after
        self._best: float | None = None
        self._since_best = 0
        self._steps_at_last = 0

    @property
    def has_stopped(self) -> bool:
        return 0 < self._stop_after <= self._since_best

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best, "since_best": self._since_best, "last": self._steps_at_last}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._best, self._since_best = state["best"], state["since_best"]
        self._steps_at_last = state["last"]

    def before_step(self) -> None:
        """A checkpoint is saved before its evaluation, which a resumed run must so make up for."""
        if self.trainer.iter == self.trainer.start_iter > self._steps_at_last:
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
        if (score := comm.all_gather(score)[0]) is not None:
            self._note(score, done - 1)
            self._mind_the_plateau()

    def after_train(self) -> None:
        if self.trainer.iter >= self.trainer.max_iter and (score := self._score()) is not None:
            self._note(score, self.trainer.max_iter - 1)

    def _score(self) -> float | None:
        figures = flatten_results_dict(self._evaluate())
        self.trainer.storage.put_scalars(**figures, smoothing_hint=False)
        named = [value for key, value in figures.items() if key.endswith(("/mAP", "/CIDErD"))]
        return next(map(float, [*named, *figures.values()]), None)

    def _note(self, score: float, step: int) -> None:
        self._since_best += 1
        if self._best is None or score > self._best:
            self._best, self._since_best = score, 0
            if comm.is_main_process() and score > self._checkpointer.best_score():
                self._checkpointer.save_weights("model_best", iteration=step, score=score)

    def _mind_the_plateau(self) -> None:
        if self.has_stopped:
            logger.info("No gain in %d evaluations: training stops.", self._since_best)
            self._checkpointer.save("model_final", iteration=self.trainer.iter)
            raise NoMoreGain
        if self._decay_after > 0 < self._since_best and self._since_best % self._decay_after == 0:
            logger.info("No gain in %d evaluations: the learning rate falls.", self._since_best)
            scheduler = self.trainer.scheduler
            scheduler.base_lrs = [rate * self._decay_factor for rate in scheduler.base_lrs]
            for group in self.trainer.optimizer.param_groups:
                group["lr"] *= self._decay_factor
