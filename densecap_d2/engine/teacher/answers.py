"""Has the teacher caption photographs' boxes, and keeps its raw answers for a rerun."""

import json
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ...storage.files import digest, write_atomically
from ...structures.boxes import to_corners
from .boxes import BoxFinder, NamedBox, Photograph
from .vision_language import Answer, VisionLanguageTeacher

_MIN_YES = 0.8  # A guessed name holds if the teacher says "Yes" to it with this probability.
_GUESS_WORTH = 0.12


class Answers(NamedTuple):
    """Holds a photograph's boxes, and the teacher's answer for each. An answer may be empty."""

    boxes: list[NamedBox]
    captions: list[Answer]
    sentence: Answer


class Examiner:
    """Finds boxes and asks the teacher about them, once for each photograph's pixels."""

    def __init__(
        self, finder: BoxFinder, folder: Path, *, teacher: str, device: str, captions: int
    ) -> None:
        """Keep the answers in `folder`. At most `captions` boxes of a photograph are captioned."""
        self._finder, self._folder, self._captions = finder, folder, captions
        self._source, self._device = teacher, device
        self._asked: Counter[str] = Counter()

    def __call__(self, photographs: Sequence[Photograph]) -> list[Answers]:
        """Return the answers for some photographs, each given with its labelled boxes."""
        paths = [
            self._folder / f"{digest([pixels.shape, zlib.crc32(pixels.tobytes()), boxes])}.json"
            for pixels, boxes in photographs
        ]
        pairs = zip(paths, photographs, strict=True)
        new = {path: photograph for path, photograph in pairs if not _read(path)}
        for path, answers in zip(new, self._examine(list(new.values())), strict=True):
            with write_atomically(path) as stream:
                stream.write(json.dumps(answers).encode())
        return [Answers([NamedBox(*x) for x in boxes], *rest) for boxes, *rest in map(_read, paths)]

    def _examine(self, photographs: Sequence[Photograph]) -> list[Answers]:
        found = self._finder(photographs)
        if not (self._captions and photographs):
            return [Answers(boxes, [[] for _ in boxes], []) for boxes in found]
        # The keys are a photograph's index and a box's, or -1 for the whole.
        views: dict[tuple[int, int], Tensor] = {}
        names: dict[tuple[int, int], str] = {}
        for image, ((pixels, _), boxes) in enumerate(zip(photographs, found, strict=True)):
            chosen = self._choose(boxes)
            corners = to_corners([boxes[index].bbox for index in chosen])
            keys = [(image, index) for index in (-1, *chosen)]
            views |= dict(zip(keys, self._teacher.look(pixels, corners), strict=True))
            names |= {(image, index): boxes[index].name for index in chosen}
        doubted = [key for key in names if not found[key[0]][key[1]].is_certain]
        chances = self._teacher.check([views[x] for x in doubted], [names[x] for x in doubted])
        refused = {key for key, yes in zip(doubted, chances, strict=True) if yes < _MIN_YES}
        asked = [key for key in views if key not in refused]
        written = self._teacher.caption([views[x] for x in asked], [*map(names.get, asked)])
        said, results = dict(zip(asked, written, strict=True)), []
        for image, boxes in enumerate(found):
            kept = [index for index in range(len(boxes)) if (image, index) not in refused]
            captions = [said.get((image, index), []) for index in kept]
            results.append(Answers([boxes[index] for index in kept], captions, said[image, -1]))
        return results

    def _choose(self, boxes: Sequence[NamedBox]) -> list[int]:
        """Return the largest box of each name, first the large, certain and seldom asked."""
        areas = [x.bbox[2] * x.bbox[3] * (1 if x.is_certain else _GUESS_WORTH) for x in boxes]
        largest = {boxes[index].name: index for index in np.argsort(areas).tolist()}
        worth = {x: areas[index] / (3 + self._asked[x]) ** 1.5 for x, index in largest.items()}
        chosen = sorted(worth, key=worth.__getitem__, reverse=True)[: self._captions]
        self._asked.update(chosen)
        return [largest[name] for name in chosen]

    @cached_property
    def _teacher(self) -> VisionLanguageTeacher:
        return VisionLanguageTeacher.load(self._source, self._device)


def _read(path: Path) -> list[Any]:
    """Return a photograph's stored answers, or nothing if they are missing or damaged."""
    try:
        return list(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return []
