from array import array

import numpy as np

from .fields import Box, FieldError, ImageId, ids_of_files, shown
from .table import AnnotationTable

MAX_REGIONS_AN_IMAGE = 5_000


class TableBuilder:
    """Collects images and their phrases in any order."""

    def __init__(self, *, needs_captions: bool = True) -> None:
        self.needs_captions = needs_captions
        self._rows: dict[ImageId | tuple[str], int] = {}  # by id, or else by (file name,)
        self._file_names: list[str] = []
        self._sizes: list[tuple[int, int]] = []
        self._counts: list[int] = []
        self._owners = array("i")
        self._boxes = array("d")
        self._has_boxes: bool | None = None
        self._phrase_ends = array("q", [0])
        self._phrase_bytes = bytearray()

    def row(self, image_id: ImageId) -> int | None:
        return self._rows.get(image_id)

    def add_image(
        self, image_id: ImageId | None, file_name: str | None, size: tuple[int, int] = (0, 0)
    ) -> int:
        """The image's row. It needs an id or a name, and gets the other from that."""
        key = (file_name or "",) if image_id is None else image_id
        if (row := self._rows.get(key)) is None:
            row = self._rows[key] = len(self._rows)
            self._file_names.append(file_name or f"{image_id}.jpg")
            self._sizes.append(size)
            self._counts.append(0)
        elif file_name and file_name != self._file_names[row]:
            raise FieldError(
                f"the id {shown(image_id)} names both {shown(self._file_names[row])} "
                f"and {shown(file_name)}."
            )
        return row

    def add_phrase(self, row: int, box: Box | None, phrase: str) -> None:
        if self._has_boxes is None:
            self._has_boxes = box is not None
        elif self._has_boxes != (box is not None):
            have, has = ("have a box", "none") if self._has_boxes else ("have no box", "one")
            raise FieldError(f"the captions before this one {have}, and this one has {has}.")
        self._counts[row] += 1
        if self._counts[row] > MAX_REGIONS_AN_IMAGE:
            raise FieldError(
                f"its image has more than {MAX_REGIONS_AN_IMAGE:,} captions, the limit."
            )
        self._owners.append(row)
        self._boxes.extend(box or ())
        self._phrase_bytes += phrase.encode("utf-8", "surrogatepass")
        self._phrase_ends.append(len(self._phrase_bytes))

    def build(self) -> AnnotationTable:
        owners, ends = np.asarray(self._owners), np.asarray(self._phrase_ends)
        boxes = np.asarray(self._boxes).reshape(len(owners), 0 if self._has_boxes is False else 4)
        starts, stops = ends[:-1], ends[1:]
        if (owners[1:] < owners[:-1]).any():
            order = owners.argsort(kind="stable")
            boxes, starts, stops = boxes[order], starts[order], stops[order]
        counts = np.array(self._counts, dtype=np.int64)
        unnamed = [key[0] for key in self._rows if isinstance(key, tuple)]
        made = dict(zip(unnamed, ids_of_files(unnamed, taken=self._rows), strict=True))
        return AnnotationTable(
            image_ids=[made[key[0]] if isinstance(key, tuple) else key for key in self._rows],
            file_names=self._file_names,
            sizes=np.array(self._sizes, dtype=np.int64).reshape(-1, 2),
            spans=np.column_stack([counts.cumsum() - counts, counts.cumsum()]),
            boxes=boxes,
            phrase_starts=starts,
            phrase_stops=stops,
            phrase_bytes=np.frombuffer(self._phrase_bytes, dtype=np.uint8),
        )
