"""What happens between training steps."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from detectron2.engine import HookBase
from detectron2.evaluation.testing import flatten_results_dict
from detectron2.utils import comm

from .checkpoints import AtomicCheckpointer

logger = logging.getLogger(__name__)


class SeedEachStep(HookBase):
    """Makes a step's random choices depend on its number alone, so resuming repeats them."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def before_step(self) -> None:
        mixed = np.random.SeedSequence([self._seed, self.trainer.iter, comm.get_rank()])
        seed = int(mixed.generate_state(1)[0])
        # `torch.manual_seed` would queue a call for every device that is not in use.
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(seed)


class SaveCheckpoints(HookBase):
    """Saves every `period` steps and at the end, and keeps the newest `kept` of the former."""

    def __init__(self, checkpointer: AtomicCheckpointer, *, period: int, kept: int) -> None:
        self._checkpointer = checkpointer
        self._period = period
        self._kept = kept

    def after_step(self) -> None:
        step = self.trainer.iter
        if step + 1 == self.trainer.max_iter:
            self._checkpointer.save("model_final", iteration=step)
        elif self._period > 0 and (step + 1) % self._period == 0:
            self.save_now()

    def save_now(self) -> None:
        step = self.trainer.iter
        self._checkpointer.save(f"model_{step:07d}", iteration=step)
        if comm.is_main_process() and self._kept > 0:
            # Later ones are left over from before a fall back, and will be written again.
            name = f"model_{step:07d}.pth"
            earlier = [path for path in self._checkpointer.periodic_files() if path.name <= name]
            for path in earlier[: -self._kept]:
                path.unlink()


class Evaluate(HookBase):
    """Evaluates every `period` steps and at the end, and keeps the best weights.

    The best are judged by the first figure of the results: the first data set's mAP.
    """

    def __init__(
        self,
        evaluate: Callable[[], Mapping[str, Any]],
        checkpointer: AtomicCheckpointer,
        *,
        period: int,
    ) -> None:
        self._evaluate = evaluate
        self._checkpointer = checkpointer
        self._period = period
        self._best: float | None = None

    def before_train(self) -> None:
        if self.trainer.start_iter > 0 and comm.is_main_process():
            self._best = self._checkpointer.best_score()

    def after_step(self) -> None:
        done = self.trainer.iter + 1
        if self._period > 0 and done % self._period == 0 and done != self.trainer.max_iter:
            try:
                self.run()
            except Exception as error:
                logger.error("Evaluation failed, and training goes on: %s", error)
                self.trainer.model.train()

    def after_train(self) -> None:
        if self.trainer.iter >= self.trainer.max_iter:
            self.run()

    def run(self) -> None:
        figures = flatten_results_dict(self._evaluate())
        if not figures:
            return
        self.trainer.storage.put_scalars(**figures, smoothing_hint=False)
        score = float(next(iter(figures.values())))
        if self._best is None or score > self._best:
            step = min(self.trainer.iter, self.trainer.max_iter - 1)
            self._checkpointer.save_weights("model_best", iteration=step, score=score)
            self._best = score
