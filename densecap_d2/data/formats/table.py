"""Holds a data set's regions or captions in a few arrays, where dicts would take gigabytes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from .fields import ImageId

Records = Sequence[dict[str, Any]]

PHRASE_ARRAYS = ("boxes", "scores", "phrase_starts", "phrase_stops", "phrase_bytes")

Units = Literal["pixels", "width_and_height", "long_side"]


class Origin(NamedTuple):
    """Describes the file that a table was read from.

    Attributes:
        caption_sources: the fields that gave the captions, with counts, where there was a choice.
        units: what a box's numbers measure: pixels, or fractions of the image's sides.
        foreign_paths: whether the file names' folders are those of another machine or program.
        has_names: False if the file gives only ids, and the names were made from those.
        raw_sizes: whether the stated sizes are those before the turn that an EXIF tag asks for.
        skipped: how much of the file is not in the table, for each reason.
        companions: the stamp of each other file that was read, such as a list of class names.
    """

    format_name: str = ""
    caption_sources: str = ""
    units: Units = "pixels"
    foreign_paths: bool = False
    has_names: bool = True
    raw_sizes: bool = False
    skipped: Mapping[str, int] = {}
    companions: Mapping[str, list[int]] = {}


@dataclass(frozen=True, eq=False)
class AnnotationTable(Sequence[dict[str, Any]]):
    """Acts as a sequence of detectron2's data set dicts, and makes each when it is asked for.

    A dict has "annotations", each with a "caption"; or, in a table without boxes, "captions". It
    has a "split" if the file names one for the image.

    Attributes:
        image_ids, file_names: one for each image. A file name is relative to `image_root`.
        splits: each image's split in lower case, such as "train" or "val"; "" if it has none.
        sizes: (images, 2), height and width; 0 where the file gives none.
        spans: (images, 2), each image's first phrase and the one after its last.
        boxes: (phrases, 4) as x, y, width, height; (phrases, 0) for whole-image captions.
        scores: (phrases,), NaN for a phrase with none; (0,) if no phrase has one.
        phrase_starts, phrase_stops: (phrases,), each phrase's place in `phrase_bytes`.
        folder: where the phrases' arrays lie on disk, if they are mapped from there.
    """

    image_ids: Sequence[ImageId]
    file_names: Sequence[str]
    splits: Sequence[str]
    sizes: NDArray[np.int64]
    spans: NDArray[np.int64]
    boxes: NDArray[np.float64]
    scores: NDArray[np.float64]
    phrase_starts: NDArray[np.int64]
    phrase_stops: NDArray[np.int64]
    phrase_bytes: NDArray[np.uint8]
    origin: Origin
    image_root: str = ""
    folder: Path | None = None

    @property
    def has_boxes(self) -> bool:
        """Return whether the table holds regions, and not captions of whole images."""
        return bool(self.boxes.shape[1])

    def __len__(self) -> int:
        return len(self.image_ids)

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> "AnnotationTable": ...
    def __getitem__(self, index: int | slice) -> "dict[str, Any] | AnnotationTable":
        if isinstance(index, slice):
            return self.select(range(len(self))[index])
        record: dict[str, Any] = {
            "image_id": self.image_ids[index],
            "file_name": os.path.join(self.image_root, self.file_names[index]),
        }
        if self.splits[index]:
            record["split"] = self.splits[index]
        if self.sizes[index].all():
            record["height"], record["width"] = self.sizes[index].tolist()
        if not self.has_boxes:
            return record | {"captions": self.phrases(index)}
        from detectron2.structures import BoxMode  # It imports PyTorch, which takes seconds.

        regions = zip(
            self.boxes[slice(*self.spans[index])].tolist(), self.phrases(index), strict=True
        )
        record["annotations"] = [
            {"bbox": box, "bbox_mode": BoxMode.XYWH_ABS, "category_id": 0, "caption": phrase}
            for box, phrase in regions
        ]
        return record

    def __repr__(self) -> str:
        return f"AnnotationTable({len(self)} images, {int(np.diff(self.spans).sum())} phrases)"

    def __getstate__(self) -> dict[str, Any]:
        """A worker that is not forked maps the arrays for itself, in place of getting a copy."""
        mapped = PHRASE_ARRAYS if self.folder else ()
        return {name: value for name, value in vars(self).items() if name not in mapped}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, **(map_arrays(state["folder"]) if state["folder"] else {}))

    def phrases(self, index: int) -> list[str]:
        """Return the captions of the image in this row."""
        rows, encoded = slice(*self.spans[index]), self.phrase_bytes.data
        places = zip(
            self.phrase_starts[rows].tolist(), self.phrase_stops[rows].tolist(), strict=True
        )
        return [str(encoded[start:stop], "utf-8", "surrogatepass") for start, stop in places]

    def select(self, indices: Sequence[int]) -> "AnnotationTable":
        """Return a table of these images. The phrases' arrays are shared, not copied."""
        return replace(
            self,
            image_ids=[self.image_ids[index] for index in indices],
            file_names=[self.file_names[index] for index in indices],
            splits=[self.splits[index] for index in indices],
            sizes=self.sizes[list(indices)],
            spans=self.spans[list(indices)],
        )

    def images_to_measure(self) -> list[int]:
        """Return the rows whose boxes cannot be given in pixels until the image's size is known."""
        if self.origin.units == "pixels" or not self.has_boxes:
            return []
        return np.flatnonzero(np.diff(self.spans)[:, 0] * ~self.sizes.all(1)).tolist()

    def in_pixels(self, sizes: NDArray[np.int64]) -> "AnnotationTable":
        """Return the table with its boxes in the pixels of images of these heights and widths.

        An image whose size is 0 loses its regions.
        """
        if self.origin.units == "pixels" or not self.has_boxes:
            return self
        boxes, spans = np.array(self.boxes), self.spans.copy()
        for (start, stop), (height, width) in zip(spans, sizes, strict=True):
            by_long_side = self.origin.units == "long_side"
            boxes[start:stop] *= max(height, width) if by_long_side else [width, height] * 2
        spans[~sizes.all(1)] = 0
        origin = self.origin._replace(units="pixels")
        return replace(
            self, boxes=boxes.round(6), sizes=sizes, spans=spans, origin=origin, folder=None
        )


def map_arrays(folder: Path) -> dict[str, Any]:
    """Map the phrases' arrays from a folder of the cache."""
    return {name: np.asarray(np.load(folder / f"{name}.npy", "r")) for name in PHRASE_ARRAYS}


def has_boxes(records: Records) -> bool:
    """Return whether a data set holds regions, and not captions of whole images."""
    return "captions" not in records[0]


def without_regions(records: Records) -> Records:
    """Return the images alone, whose dicts are quick to make."""
    if isinstance(records, AnnotationTable):
        return replace(records, spans=np.zeros_like(records.spans))
    return records
