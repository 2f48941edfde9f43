"""Defines the type of `pred_captions` and `gt_captions`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, overload

import numpy as np
from torch import Tensor


class Captions:
    """Holds one string for each region, as a field of `Instances` that takes every kind of index.

    Attributes:
        vocabulary: the words that the captions' model knows, if a model wrote them.
    """

    def __init__(self, texts: Iterable[str], vocabulary: tuple[str, ...] | None = None) -> None:
        if isinstance(texts, str):
            raise TypeError("Captions takes one string for each region, not a single string.")
        self._texts = tuple(texts)
        self.vocabulary = vocabulary

    @overload
    def __getitem__(self, item: int) -> str: ...
    @overload
    def __getitem__(self, item: slice | list[int] | Tensor | np.ndarray) -> "Captions": ...
    def __getitem__(self, item: Any) -> "str | Captions":
        """Return a string for an integer, and `Captions` for a slice, a mask or several indices."""
        if isinstance(item, Tensor):
            item = item.cpu().numpy()
        chosen = np.arange(len(self))[item]
        if chosen.ndim == 0:
            return self._texts[int(chosen)]
        return Captions((self._texts[index] for index in chosen), self.vocabulary)

    def __len__(self) -> int:
        return len(self._texts)

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Captions | list | tuple) and self._texts == tuple(other)

    def __repr__(self) -> str:
        return f"Captions({list(self._texts)!r})"

    @classmethod
    def cat(cls, parts: Sequence["Captions"]) -> "Captions":
        """Join several, as `Instances.cat` asks."""
        vocabulary = parts[0].vocabulary if parts else None
        return cls((text for part in parts for text in part), vocabulary)
