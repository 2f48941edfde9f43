"""Defines what both kinds of store take and give."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...metrics.boxes import share_half
from ...storage.files import StrPath, stamp

Floats = NDArray[np.float32]


class ImageKey(NamedTuple):
    """Names one version of an image file, by its absolute path and its `stamp`."""

    path: str
    stamp: tuple[int, ...]

    @classmethod
    def of(cls, path: StrPath) -> "ImageKey":
        """Return the key of a file as it is now. One that cannot be reached has no stamp."""
        try:
            return cls(os.path.abspath(path), tuple(stamp(path)))
        except OSError:
            return cls(os.path.abspath(path), ())


# These are the images to search, each with the name that its hits get.
ImageNames = Mapping[ImageKey, str]


class Entry(NamedTuple):
    """Holds one image's regions.

    Attributes:
        boxes: (R, 4), as corners in the image's pixels.
        scores: (R,), the detector's.
        features: (R, K), the vectors along a phrase memory's axes; or what `CaptionHead.embed`
            gave, if the model has no memory.
        baselines: (R,), each vector's mean similarity to its nearest phrases in the memory.
    """

    boxes: Floats
    scores: Floats
    features: NDArray[np.floating]
    captions: Sequence[str]
    baselines: Floats | None = None


class Hit(NamedTuple):
    """Holds a search's result. `bbox` is x, y, width, height, and `caption` is the model's own."""

    file_name: str
    bbox: list[float]
    score: float
    caption: str


class BestHits:
    """Collects the best hits, less those in much the same place as a better one."""

    def __init__(self, count: int) -> None:
        self._count = count
        self.hits: list[Hit] = []

    @property
    def floor(self) -> float:
        """Return the score that a hit needs to be among the best so far."""
        return self.hits[-1].score if len(self.hits) == self._count else -np.inf

    def add(self, ranked: Iterable[Hit]) -> None:
        """Take all the hits of some images, best first, reading only as many as are needed."""
        if new := list(islice(_distinct(ranked), self._count)):
            merged = sorted(chain(self.hits, new), key=lambda hit: (-hit.score, hit.file_name))
            self.hits = list(islice(_distinct(merged), self._count))


def _distinct(ranked: Iterable[Hit]) -> Iterator[Hit]:
    taken: dict[str, list[list[float]]] = {}
    for hit in ranked:
        places = taken.setdefault(hit.file_name, [])
        if not any(share_half(hit.bbox, place) for place in places):
            places.append(hit.bbox)
            yield hit
