"""Does what happens between training steps: seeding, saving and watching DVFH."""

import logging
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.engine import HookBase, PeriodicWriter
from detectron2.utils import comm
from detectron2.utils.events import EventWriter

from ...modeling import Captioner, Resampler
from ...visualization import plot_word_histogram
from ..checkpoints import AtomicCheckpointer

logger = logging.getLogger(__name__)

_STEPS_A_LOG_LINE = 20
_PATIENCE = 200  # DVFH has this many steps after its warm-up to replace a region.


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
    """Saves at each of the `periods` and at the end, and keeps the newest `kept` of the former."""

    def __init__(self, checkpointer: AtomicCheckpointer, *, periods: list[int], kept: int) -> None:
        self._checkpointer = checkpointer
        self._periods = [period for period in periods if period > 0]
        self._kept = kept

    def before_train(self) -> None:
        if comm.is_main_process():
            self._checkpointer.remove_partial_files()

    def after_step(self) -> None:
        step = self.trainer.iter
        if step + 1 == self.trainer.max_iter:
            self._checkpointer.save("model_final", iteration=step)
        elif any((step + 1) % period == 0 for period in self._periods):
            self.save_now()

    def save_now(self) -> None:
        """Save a numbered checkpoint, and remove the oldest."""
        step = self.trainer.iter
        self._checkpointer.save(f"model_{step:07d}", iteration=step)
        if comm.is_main_process() and self._kept > 0:
            # Later ones are left over from before a fall back, and will be written again.
            name = f"model_{step:07d}.pth"
            earlier = [path for path in self._checkpointer.periodic_files() if path.name <= name]
            for path in earlier[: -self._kept]:
                path.unlink()


class SaveOnSignal(HookBase):
    """Has all processes finish the step, save and exit, on SIGTERM or Ctrl-C in any of them.

    A second Ctrl-C does not wait.
    """

    def __init__(self, save: Callable[[], None]) -> None:
        self._save = save
        self._received = 0
        self._handlers: dict[int, Any] = {}

    def before_train(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                self._handlers[number] = signal.signal(number, self._note)

    def after_step(self) -> None:
        if number := max(comm.all_gather(self._received)):
            if self.trainer.iter + 1 < self.trainer.max_iter:  # or else it has just been saved
                self._save()
            comm.synchronize()  # a launcher ends all processes once the first has gone
            if comm.is_main_process():
                logger.warning(
                    "Stopped after %d steps. Go on with --resume.", self.trainer.iter + 1
                )
            raise SystemExit(128 + number)

    def after_train(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _: object) -> None:
        if self._received == number == signal.SIGINT:
            raise KeyboardInterrupt
        self._received = number


class WriteMetrics(PeriodicWriter):
    """Writes every 20 steps, and after each evaluation, whose figures the next would replace."""

    def __init__(self, writers: list[EventWriter], *, evaluation_period: int) -> None:
        super().__init__(writers, _STEPS_A_LOG_LINE)
        self._all_writers = writers
        self._periods = [period for period in (_STEPS_A_LOG_LINE, evaluation_period) if period > 0]
        self._written_at = -1

    def after_step(self) -> None:
        done = self.trainer.iter + 1
        if done == self.trainer.max_iter or any(done % period == 0 for period in self._periods):
            self._write()

    def after_train(self) -> None:
        # detectron2's printer divides by zero if it writes one step twice, as after an early stop.
        if self.trainer.iter != self._written_at:
            self._write()
        for writer in self._all_writers:
            writer.close()

    def _write(self) -> None:
        self._written_at = self.trainer.iter
        for writer in self._all_writers:
            writer.write()


class WatchResampling(HookBase):
    """Warns if DVFH never fires, and at the end plots what it did to the word histogram."""

    def __init__(self, resampler: Resampler, model: Captioner, picture: Path) -> None:
        self._resampler = resampler
        self._model = model
        self._picture = picture

    def after_step(self) -> None:
        done, resampler = self.trainer.iter + 1, self._resampler
        if done not in (resampler.warmup_steps + _PATIENCE, self.trainer.max_iter):
            return
        _, captions, replaced = resampler.tally.tolist()
        if replaced:
            logger.info("DVFH has replaced %.1f%% of the regions.", 100 * replaced / captions)
        else:
            logger.warning(
                "DVFH is on but has replaced no region in %d steps. No detected class counts as "
                "rare: see MODEL.DVFH.RULE, QUANTILE, MIN_CONFIDENCE and WARMUP_ITERS.",
                done,
            )
        if done == self.trainer.max_iter and (vocabulary := self._model.vocabulary):
            words, used = vocabulary.words, vocabulary.word_ids
            before, after = resampler.before[used].tolist(), resampler.after[used].tolist()
            plot_word_histogram(words, before, after).savefig(self._picture)
