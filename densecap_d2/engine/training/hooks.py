"""What happens between training steps."""

import logging
import signal
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from detectron2.engine import HookBase
from detectron2.utils import comm

from ..checkpoints import AtomicCheckpointer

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
        step = self.trainer.iter
        self._checkpointer.save(f"model_{step:07d}", iteration=step)
        if comm.is_main_process() and self._kept > 0:
            # Later ones are left over from before a fall back, and will be written again.
            name = f"model_{step:07d}.pth"
            earlier = [path for path in self._checkpointer.periodic_files() if path.name <= name]
            for path in earlier[: -self._kept]:
                path.unlink()


class SaveOnSignal(HookBase):
    """On SIGTERM or Ctrl-C in any process, all finish the step, save and exit.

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
            logger.warning("Stopped by %s. Go on with --resume.", signal.Signals(number).name)
            raise SystemExit(128 + number)

    def after_train(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, _: object) -> None:
        if self._received == number == signal.SIGINT:
            raise KeyboardInterrupt
        self._received = number
