"""A data set's regions or captions in a few arrays, where dicts would take gigabytes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

import numpy as np
from detectron2.structures import BoxMode
from numpy.typing import NDArray

from .fields import ImageId

Records = Sequence[dict[str, Any]]

PHRASE_ARRAYS = ("boxes", "phrase_starts", "phrase_stops", "phrase_bytes")


@dataclass(frozen=True, eq=False)
class AnnotationTable(Sequence[dict[str, Any]]):
    """A sequence of detectron2's data set dicts, each made when it is asked for.

    A dict has "annotations", each with a "caption"; or, in a table without boxes, "captions".

    Attributes:
        image_ids, file_names: one for each image. A file name is relative to `image_root`.
        sizes: (images, 2), height and width; 0 where the file gives none.
        spans: (images, 2), each image's first phrase and the one after its last.
        boxes: (phrases, 4) as x, y, width, height; (phrases, 0) for whole-image captions.
        phrase_starts, phrase_stops: (phrases,), each phrase's place in `phrase_bytes`.
        folder: where the phrases' arrays lie on disk, if they are mapped from there.
    """

    image_ids: Sequence[ImageId]
    file_names: Sequence[str]
    sizes: NDArray[np.int64]
    spans: NDArray[np.int64]
    boxes: NDArray[np.float64]
    phrase_starts: NDArray[np.int64]
    phrase_stops: NDArray[np.int64]
    phrase_bytes: NDArray[np.uint8]
    image_root: str = ""
    folder: Path | None = None

    @property
    def has_boxes(self) -> bool:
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
        if self.sizes[index].all():
            record["height"], record["width"] = self.sizes[index].tolist()
        if not self.has_boxes:
            return record | {"captions": self.phrases(index)}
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
        rows, encoded = slice(*self.spans[index]), self.phrase_bytes.data
        places = zip(
            self.phrase_starts[rows].tolist(), self.phrase_stops[rows].tolist(), strict=True
        )
        return [str(encoded[start:stop], "utf-8", "surrogatepass") for start, stop in places]

    def select(self, indices: Sequence[int]) -> "AnnotationTable":
        """Some of the images. The phrases' arrays are shared, not copied."""
        return replace(
            self,
            image_ids=[self.image_ids[index] for index in indices],
            file_names=[self.file_names[index] for index in indices],
            sizes=self.sizes[list(indices)],
            spans=self.spans[list(indices)],
        )


def map_arrays(folder: Path) -> dict[str, Any]:
    return {name: np.asarray(np.load(folder / f"{name}.npy", "r")) for name in PHRASE_ARRAYS}


def has_boxes(records: Records) -> bool:
    return "captions" not in records[0]


def without_regions(records: Records) -> Records:
    """The images alone, whose dicts are quick to make."""
    if isinstance(records, AnnotationTable):
        return replace(records, spans=np.zeros_like(records.spans))
    return records
