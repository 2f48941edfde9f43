"""A data set's regions in a few arrays, where dicts would take gigabytes."""

import os
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np
from detectron2.structures import BoxMode
from numpy.typing import NDArray

from ..text import tokenize
from .fields import Box, ImageId


@dataclass(frozen=True)
class RegionTable(Sequence[dict[str, Any]]):
    """A sequence of detectron2's data set dicts, each made when it is asked for.

    Attributes:
        image_ids, file_names: one for each image. A file name is relative to `image_root`.
        sizes: (images, 2), height and width; 0 where the file gives none.
        spans: (images, 2), each image's first region and the one after its last.
        boxes: (regions, 4) as x, y, width, height.
        phrase_spans: (regions, 2), each phrase's place in `phrase_bytes`.
    """

    image_ids: Sequence[ImageId]
    file_names: Sequence[str]
    sizes: NDArray[np.int64]
    spans: NDArray[np.int64]
    boxes: NDArray[np.float64]
    phrase_spans: NDArray[np.int64]
    phrase_bytes: NDArray[np.uint8]
    image_root: str = ""

    def __len__(self) -> int:
        return len(self.image_ids)

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> "RegionTable": ...
    def __getitem__(self, index: int | slice) -> "dict[str, Any] | RegionTable":
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        record: dict[str, Any] = {
            "image_id": self.image_ids[index],
            "file_name": os.path.join(self.image_root, self.file_names[index]),
        }
        if self.sizes[index].all():
            record["height"], record["width"] = self.sizes[index].tolist()
        start, stop = self.spans[index]
        record["annotations"] = [
            {"bbox": box, "bbox_mode": BoxMode.XYWH_ABS, "category_id": 0, "caption": phrase}
            for box, phrase in zip(
                self.boxes[start:stop].tolist(), self.phrases(index), strict=True
            )
        ]
        return record

    def __repr__(self) -> str:
        return f"RegionTable({len(self)} images, {int(np.diff(self.spans).sum())} regions)"

    def phrases(self, index: int) -> list[str]:
        start, stop = self.spans[index]
        encoded = self.phrase_bytes.data
        spans = self.phrase_spans[start:stop].tolist()
        return [str(encoded[a:b], "utf-8", "surrogatepass") for a, b in spans]

    def select(self, indices: Sequence[int]) -> "RegionTable":
        """Some of the images. The regions' arrays are shared, not copied."""
        return replace(
            self,
            image_ids=[self.image_ids[index] for index in indices],
            file_names=[self.file_names[index] for index in indices],
            sizes=self.sizes[list(indices)],
            spans=self.spans[list(indices)],
        )


class TableBuilder:
    """Collects images and regions in any order."""

    def __init__(self) -> None:
        self._rows: dict[ImageId, int] = {}
        self._file_names: list[str] = []
        self._sizes: list[tuple[int, int]] = []
        self._owners = array("i")
        self._boxes = array("d")
        self._phrase_ends = array("q", [0])
        self._phrase_bytes = bytearray()

    def row(self, image_id: ImageId) -> int | None:
        return self._rows.get(image_id)

    def add_image(self, image_id: ImageId, file_name: str, size: tuple[int, int] = (0, 0)) -> int:
        """The image's row. An image that comes again keeps its first row."""
        if image_id not in self._rows:
            self._rows[image_id] = len(self._rows)
            self._file_names.append(file_name)
            self._sizes.append(size)
        return self._rows[image_id]

    def add_region(self, row: int, box: Box, phrase: str) -> None:
        self._owners.append(row)
        self._boxes.extend(box)
        self._phrase_bytes += phrase.encode("utf-8", "surrogatepass")
        self._phrase_ends.append(len(self._phrase_bytes))

    def build(self) -> RegionTable:
        owners = np.asarray(self._owners)
        boxes = np.asarray(self._boxes).reshape(-1, 4)
        ends = np.asarray(self._phrase_ends)
        phrase_spans = np.column_stack([ends[:-1], ends[1:]])
        if (np.diff(owners) < 0).any():
            order = owners.argsort(kind="stable")
            boxes, phrase_spans = boxes[order], phrase_spans[order]
        counts = np.bincount(owners, minlength=len(self._rows))
        stops = counts.cumsum()
        return RegionTable(
            image_ids=list(self._rows),
            file_names=self._file_names,
            sizes=np.array(self._sizes, dtype=np.int64).reshape(-1, 2),
            spans=np.column_stack([stops - counts, stops]),
            boxes=boxes,
            phrase_spans=phrase_spans,
            phrase_bytes=np.frombuffer(self._phrase_bytes, dtype=np.uint8),
        )


Records = Sequence[dict[str, Any]]


def without_regions(records: Records) -> Records:
    """The images alone, whose dicts are quick to make."""
    if isinstance(records, RegionTable):
        return replace(records, spans=np.zeros_like(records.spans))
    return records


def each_phrase(records: Records) -> Iterator[str]:
    """The phrases of a table, or of plain data set dicts."""
    for index in range(len(records)):
        if isinstance(records, RegionTable):
            yield from records.phrases(index)
        else:
            yield from (region["caption"] for region in records[index].get("annotations", ()))


def count_words(records: Records, max_words: int) -> Counter[str]:
    """How often each word stands in the phrases that are short enough to train on."""
    phrases = map(tokenize, each_phrase(records))
    return Counter(word for words in phrases if len(words) <= max_words for word in words)
