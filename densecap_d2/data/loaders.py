"""Builds the batches for training and for evaluation."""

import itertools
import logging
import multiprocessing
import os
import signal
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from detectron2.utils import comm
from torch import Generator
from torch.utils.data import DataLoader, Dataset

from ..errors import InputError
from .context_store import ContextStore
from .datasets.usable import describe
from .formats.table import AnnotationTable, Records
from .media.images import ImageError

logger = logging.getLogger(__name__)

_BAD_IMAGES_TOLERATED = 20  # Beyond these, training stops if more are bad than good.

Mapper = Callable[[Mapping[str, Any]], dict[str, Any]]
Batch = list[dict[str, Any]]


class TrainLoader:
    """Yields endless batches. Each, with its augmentation, depends only on the seed and its step.

    A resumed run therefore sets `first_step`, and sees what an unbroken run would have seen.
    """

    def __init__(
        self,
        datasets: Sequence[Records],
        mapper: Mapper,
        *,
        batch_size: int,
        seed: int,
        workers: int = 0,
        group_by_shape: bool = True,
        stores: Sequence[ContextStore] = (),
    ) -> None:
        """Plan the batches.

        Args:
            batch_size: images in a step, over all processes.
            group_by_shape: keep upright and wide images apart, which saves padding.
            stores: each data set's objects, if the model needs them.
        """
        if batch_size < 1 or batch_size % comm.get_world_size():
            raise InputError(
                f"SOLVER.IMS_PER_BATCH is {batch_size}, "
                f"which {comm.get_world_size()} processes cannot share equally."
            )
        self.first_step = 0
        self.datasets = datasets
        self.stores = stores
        self.skips = Skips()
        self._images = _Mapped(datasets, stores, mapper)
        self._upright = np.concatenate([_upright(records) for records in datasets]) & group_by_shape
        self._batch_size = batch_size
        self._seed = seed
        self._workers = workers

    def __iter__(self) -> Iterator[Batch]:
        # A generator, so that `first_step` is read at the first batch and not before.
        for batch in _loader(self._images, self._keys(), self._workers):
            for mapped in batch:
                self.skips.count(
                    mapped.pop("index", None), mapped.pop("skipped", ()), mapped.pop("failed")
                )
            self.skips.require_mostly_good(len(self._upright))
            yield batch

    def _keys(self) -> Iterator[list[tuple[int, int | None]]]:
        steps_per_epoch = -(-len(self._upright) // self._batch_size)
        first_epoch, done = divmod(self.first_step, steps_per_epoch)
        for epoch in itertools.count(first_epoch):
            random = np.random.RandomState([self._seed, epoch])
            order = np.resize(
                random.permutation(len(self._upright)), steps_per_epoch * self._batch_size
            )
            order = order[self._upright[order].argsort(kind="stable")]
            keys = np.column_stack([order, random.randint(2**31, size=len(order))])
            batches = random.permutation(keys.reshape(steps_per_epoch, self._batch_size, 2))
            for batch in batches[done:, comm.get_rank() :: comm.get_world_size()]:
                yield [(index, seed) for index, seed in batch.tolist()]
            done = 0


class EvaluationLoader:
    """Yields this process's share of a data set, in batches. It names and skips a bad one."""

    def __init__(
        self,
        records: Records,
        mapper: Mapper,
        *,
        batch_size: int = 1,
        workers: int = 0,
        store: ContextStore | None = None,
    ) -> None:
        self._images = _Mapped([records], [store] if store else [], mapper)
        share = range(comm.get_rank(), len(records), comm.get_world_size())
        self._batches = [share[i : i + batch_size] for i in range(0, len(share), batch_size)]
        self._workers = workers

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Batch]:
        keys = ([(index, None) for index in batch] for batch in self._batches)
        for batch in _loader(self._images, keys, self._workers):
            for _, problem in (x for mapped in batch for x in mapped.pop("failed").values()):
                logger.warning("No prediction for %s", problem)
            if usable := [mapped for mapped in batch if mapped.pop("index", None) is not None]:
                yield usable


class _Mapped(Dataset[dict[str, Any]]):
    """Maps records, and reports bad images under "failed", since a worker cannot raise cleanly."""

    def __init__(
        self, datasets: Sequence[Records], stores: Sequence[ContextStore], mapper: Mapper
    ) -> None:
        self._datasets = datasets
        self._stores = stores
        self._starts = np.cumsum([0, *map(len, datasets)])
        self._mapper = mapper

    def __getitem__(self, key: tuple[int, int | None]) -> dict[str, Any]:
        """Map one image. A seed fixes the augmentation, and has another image replace a bad one."""
        index, seed = key
        if seed is not None:
            np.random.seed(seed)  # detectron2's augmentations draw from the global generator
        failed: dict[int, tuple[str, str]] = {}
        for _ in range(1 if seed is None else 50):
            try:
                return self._mapper(self._record(index)) | {"index": index, "failed": failed}
            except ImageError as error:
                failed[index] = error.reason, str(error)
                index = np.random.randint(self._starts[-1])
        return {"failed": failed}

    def _record(self, index: int) -> dict[str, Any]:
        dataset = int(self._starts.searchsorted(index, side="right")) - 1
        row = index - int(self._starts[dataset])
        record = self._datasets[dataset][row]
        return record | {"objects": self._stores[dataset][row]} if self._stores else record


def _loader(images: _Mapped, keys: Any, workers: int) -> DataLoader[dict[str, Any]]:
    return DataLoader(
        images,
        batch_sampler=keys,
        num_workers=workers,
        collate_fn=list,
        worker_init_fn=_leave_signals_to_the_trainer,
        generator=Generator(),  # so that starting a loader draws nothing from the model's
    )


def _leave_signals_to_the_trainer(_: int) -> None:
    """Ignore Ctrl-C and a scheduler's signal, since a dead worker would stop the last save."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if not hasattr(signal, "sigwaitinfo"):
        return
    parent = multiprocessing.parent_process()

    def obey_the_parent_alone() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != (parent and parent.pid):
            pass
        os._exit(0)

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=obey_the_parent_alone, daemon=True).start()


def _upright(records: Records) -> np.ndarray:
    if isinstance(records, AnnotationTable):
        return np.asarray(records.sizes[:, 0] > records.sizes[:, 1])
    return np.array([record.get("height", 0) > record.get("width", 0) for record in records])


class Skips:
    """Counts what a training loader has left out. Each image counts once."""

    def __init__(self) -> None:
        self.by_reason: Counter[str] = Counter()
        self._good: set[int] = set()
        self._bad: dict[int, str] = {}

    def count(
        self, image: int | None, phrases: Iterable[str], failed: Mapping[int, tuple[str, str]]
    ) -> None:
        """Count the outcome of one attempt to read an image.

        Args:
            image: the one that was read in the end; None if none could be.
            phrases: the reasons for its phrases that were left out.
            failed: the reason and the message for each image that was tried before it.
        """
        for index, (reason, problem) in failed.items():
            if index not in self._bad:
                self._bad[index] = problem
                self.by_reason[reason] += 1
                logger.warning("Skipped (%d so far): %s", len(self._bad), problem)
        if image is not None and image not in self._good:
            self._good.add(image)
            self.by_reason.update(phrases)
        if image is None or len(self._bad) > max(len(self._good), _BAD_IMAGES_TOLERATED):
            self._stop()

    def require_mostly_good(self, images: int) -> None:
        """Raise if more than half of a training set of so many images is bad."""
        if 2 * len(self._bad) > images:
            self._stop()

    def _stop(self) -> None:
        raise InputError(
            f"Most training images cannot be used ({describe(self.by_reason)}). "
            f"One is {min(self._bad.values())} `densecap check` lists them all."
        )
