import logging
from collections import Counter
from collections.abc import Iterable, Mapping

from ..errors import InputError
from .usable import describe

logger = logging.getLogger(__name__)

_BAD_IMAGES_TOLERATED = 20  # beyond these, training stops if more are bad than good


class Skips:
    """What a training loader has left out. Each image counts once, however often it comes."""

    def __init__(self) -> None:
        self.by_reason: Counter[str] = Counter()
        self._good: set[int] = set()
        self._bad: dict[int, str] = {}

    def count(
        self, image: int | None, phrases: Iterable[str], failed: Mapping[int, tuple[str, str]]
    ) -> None:
        """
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
        if 2 * len(self._bad) > images:
            self._stop()

    def _stop(self) -> None:
        raise InputError(
            f"Most training images cannot be used ({describe(self.by_reason)}). "
            f"One is {min(self._bad.values())} `densecap check` lists them all."
        )
