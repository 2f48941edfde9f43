"""Collects what a reader finds, chooses each region's caption, and makes the table.

One rule holds for all readers. Each region of a file is added, or counted by `TableBuilder.skip`,
or the file is refused. A reader never passes over a shape or a value that it does not know.
"""

import logging
import math
import posixpath
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import fields
from .columns import CAPTION_NAMES, CLASS_NAMES, plain
from .fields import Box, FieldError, ImageId, ids_of_files, shown
from .table import AnnotationTable, Origin, Units

logger = logging.getLogger(__name__)

MAX_REGIONS_AN_IMAGE = 5_000

_CLASS = "the class name"
_NOT_TEXT = re.compile(r"true|false|[-+]?[\d.]+", re.IGNORECASE)


class ReadOptions(NamedTuple):
    """Holds what the caller settles about a file.

    Attributes:
        split: keep only the images whose "split" field has this value.
        text: the field that holds the captions, or "class".
        box_format: "xywh" or "xyxy", for a box that is a bare list of four numbers.
        needs_captions: False where only the boxes are wanted. Each phrase is then its box's class,
            as a name or a number, or is empty.
    """

    split: str = ""
    text: str = ""
    box_format: str = ""
    needs_captions: bool = True


class TableBuilder:
    """Collects images and their phrases in any order.

    Attributes:
        units, foreign_paths, raw_sizes, companions: a reader sets these for `Origin`.
    """

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        self.units: Units = "pixels"
        self.foreign_paths = False
        self.raw_sizes = False
        self.companions: dict[str, list[int]] = {}
        self._skipped: Counter[str] = Counter()
        self._has_names = False
        self._caption_sources: Counter[str] = Counter()
        self._has_named_class = False
        self._numbers: dict[str, list[tuple[int, str, bool]]] = defaultdict(list)
        self._rows: dict[ImageId | tuple[str], int] = {}  # The key is an id, or (file name,).
        self._file_names: list[str] = []
        self._sizes: list[tuple[int, int]] = []
        self._splits: dict[int, set[str]] = defaultdict(set)
        self._counts: list[int] = []
        self._owners = array("i")
        self._boxes = array("d")
        self._scores = array("d")  # It ends at the last phrase that has a score.
        self._has_boxes: bool | None = None
        self._phrase_ends = array("q", [0])
        self._phrase_bytes = bytearray()

    def row(self, image_id: ImageId) -> int | None:
        """Return the row of the image with this id, if there is one."""
        return self._rows.get(image_id)

    @property
    def has_phrases(self) -> bool:
        """Return whether a region or a caption has been added."""
        return bool(self._owners)

    def skip(self, reason: str, count: int = 1) -> None:
        """Count what the file holds and the table will not. docs/data.md explains each reason."""
        if count:
            self._skipped[reason] += count

    def takes_split(self, split: Any) -> bool:
        """Return whether an image of this split is wanted."""
        return self.options.split.lower() in ("", _split_name(split))

    def set_split(self, row: int, split: Any) -> None:
        """Note the split that the file puts the image in `row` in, if it names one."""
        if name := _split_name(split):
            self._splits[row].add(name)

    def add_image(
        self, image_id: ImageId | None, file_name: str | None, size: tuple[int, int] = (0, 0)
    ) -> int:
        """Return the image's row. It needs an id or a name, and gets the other from that."""
        key = (file_name or "",) if image_id is None else image_id
        if (row := self._rows.get(key)) is None:
            row = self._rows[key] = len(self._rows)
            self._has_names |= bool(file_name)
            self._file_names.append(file_name or f"{image_id}.jpg")
            self._sizes.append(size)
            self._counts.append(0)
        elif file_name and file_name != self._file_names[row]:
            raise FieldError(
                f"the id {shown(image_id)} names both {shown(self._file_names[row])} "
                f"and {shown(file_name)}."
            )
        elif not all(self._sizes[row]):
            self._sizes[row] = size
        return row

    def add_sole_image(self, folder: str, name: Any, size: tuple[int, int] = (0, 0)) -> int:
        """Return the row of an image in `folder` that nothing else may label."""
        self.foreign_paths = True
        path = posixpath.normpath(posixpath.join(folder, fields.file_name(name)))
        if (path,) in self._rows:
            raise FieldError(
                f"an earlier file or entry labels {shown(path)} too. Correct or remove one."
            )
        return self.add_image(None, path, size)

    def add_region(
        self,
        row: int,
        box: Box | None,
        attributes: Mapping[str, Any],
        class_name: Any = None,
        score: float | None = None,
    ) -> None:
        """Add a region whose caption is its one text attribute, or else its class name.

        An attribute whose value is a tuple gives one caption for each of its texts. One whose
        value is a dict holds check boxes, whose ticked names serve where there is no class.
        """
        if not self.options.needs_captions:
            given = str(class_name) if isinstance(class_name, str | int | float) else ""
            self.add_phrase(row, box, given, score, is_class=True)
            return
        name = self._text_attribute(attributes, has_class=class_name not in (None, ""))
        if texts := _texts(attributes[name] if name else ""):
            self._caption_sources[f'"{name}"'] += len(texts)
        elif self.options.text and plain(self.options.text) not in CLASS_NAMES:
            texts = [""]
        else:
            if (texts := _texts(class_name) or [""])[0]:
                self._caption_sources[_CLASS] += 1
                self._has_named_class |= not texts[0].strip().isdecimal()
            for key, value in attributes.items() if not (name or self.options.text) else ():
                if isinstance(value, str) and _NOT_TEXT.fullmatch(value):
                    self._numbers[f'"{key}"'].append((len(self._owners), value, bool(texts[0])))
        for text in texts:
            self.add_phrase(row, box, text, score)

    def add_phrase(
        self,
        row: int,
        box: Box | None,
        phrase: str,
        score: float | None = None,
        *,
        is_class: bool = False,
    ) -> None:
        """Add a region or, with no box, a caption of the whole image."""
        phrase = phrase if self.options.needs_captions or is_class else ""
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
        if score is not None:
            self._scores.extend([math.nan] * (len(self._owners) - len(self._scores)) + [score])
        self._owners.append(row)
        self._boxes.extend(box or ())
        self._phrase_bytes += phrase.encode("utf-8", "surrogatepass")
        self._phrase_ends.append(len(self._phrase_bytes))

    def build(self, format_name: str) -> AnnotationTable:
        """Return the table, or refuse one that shows that the file was not understood."""
        owners, (starts, stops) = np.asarray(self._owners), self._phrase_places()
        self._require_understood()
        boxes = np.asarray(self._boxes).reshape(len(owners), 0 if self._has_boxes is False else 4)
        if self.units == "pixels" and boxes.size and boxes.max() <= 1 and (boxes % 1).any():
            raise FieldError("every box lies between 0 and 1. Give boxes in pixels.")
        if self._scores:
            self._scores.extend([math.nan] * (len(owners) - len(self._scores)))
        scores = np.asarray(self._scores)
        if (owners[1:] < owners[:-1]).any():
            order = owners.argsort(kind="stable")
            boxes, starts, stops = boxes[order], starts[order], stops[order]
            scores = scores[order] if len(scores) else scores
        counts = np.array(self._counts, dtype=np.int64)
        unnamed = [key[0] for key in self._rows if isinstance(key, tuple)]
        made = dict(zip(unnamed, ids_of_files(unnamed, taken=self._rows), strict=True))
        sources = ", ".join(f"{name} ({n})" for name, n in self._caption_sources.most_common())
        return AnnotationTable(
            image_ids=[made[key[0]] if isinstance(key, tuple) else key for key in self._rows],
            file_names=self._file_names,
            splits=self._one_split_each(),
            sizes=np.array(self._sizes, dtype=np.int64).reshape(-1, 2),
            spans=np.column_stack([counts.cumsum() - counts, counts.cumsum()]),
            boxes=boxes,
            scores=scores,
            phrase_starts=starts,
            phrase_stops=stops,
            phrase_bytes=np.frombuffer(self._phrase_bytes, dtype=np.uint8),
            origin=Origin(
                format_name,
                sources,
                self.units,
                self.foreign_paths,
                self._has_names,
                self.raw_sizes,
                dict(self._skipped),
                self.companions,
            ),
        )

    def _phrase_places(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Return each phrase's start and stop, once it is known which numbers are captions.

        "4711" is a caption if its attribute holds other regions' captions, as on number plates,
        or if the file has nothing else to say about its regions.
        """
        ends = np.asarray(self._phrase_ends)
        names = [name for name in self._numbers if name in self._caption_sources]
        if not (names := names if self._caption_sources else list(self._numbers)):
            return ends[:-1], ends[1:]
        starts, stops = ends[:-1].copy(), ends[1:].copy()
        taken: dict[int, str] = {}
        for name in names:
            for index, number, has_class in self._numbers[name]:
                if taken.setdefault(index, name) != name:
                    raise _ambiguous(taken[index], name)
                starts[index] = len(self._phrase_bytes)
                self._phrase_bytes += fields.caption(number).encode()
                stops[index] = len(self._phrase_bytes)
                self._caption_sources[name] += 1
                self._caption_sources -= Counter({_CLASS: int(has_class)})
        return starts, stops

    def _one_split_each(self) -> list[str]:
        """An image whose regions lie in two splits leaves "train", so that no score is on it."""
        if mixed := [row for row, names in self._splits.items() if len(names) > 1]:
            message = '%d images are in several splits, such as %s. None of them counts as "train".'
            logger.warning(message, len(mixed), self._file_names[mixed[0]])
        splits = (sorted(self._splits.get(row, [""])) for row in range(len(self._rows)))
        return [min(names, key=lambda name: name == "train") for names in splits]

    def _text_attribute(self, attributes: Mapping[str, Any], *, has_class: bool) -> str | None:
        if wanted := plain(self.options.text):
            return next((name for name in attributes if plain(name) == wanted), None)
        usual = [name for name in attributes if plain(name) in CAPTION_NAMES]
        names = [name for name in usual if attributes[name]] or usual[:1]
        names = names or [name for name, value in attributes.items() if _is_text(value)]
        if not (names or has_class):
            names = [n for n, v in attributes.items() if isinstance(v, dict) and any(v.values())]
        if len(names) > 1:
            raise _ambiguous(*map(shown, names))
        return names[0] if names else None

    def _require_understood(self) -> None:
        split, text = self.options.split, self.options.text
        if split and not self._splits:
            raise FieldError(f'no image has the split "{split}", and no file has that name.')
        if not self._rows:
            raise FieldError("it lists no image.")
        if text and not self._caption_sources:
            raise FieldError(f'no region has a text in a field named "{text}".')
        if set(self._caption_sources) == {_CLASS} and not (self._has_named_class or text):
            raise FieldError(
                "its classes are numbers, and no region has a text. Put names in their place (for "
                "YOLO and Hugging Face, in a classes.txt), or keep the numbers as captions "
                "with `densecap convert --text class`."
            )


def _ambiguous(first: str, second: str, *_others: str) -> FieldError:
    return FieldError(
        f"both {first} and {second} could be the caption. "
        "Choose with `densecap convert --text FIELD`."
    )


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict) and all(isinstance(ticked, bool) for ticked in value.values()):
        value = " ".join(option for option, ticked in value.items() if ticked)
    texts = map(fields.caption, value if isinstance(value, tuple) else [value])
    return [text for text in texts if text.strip()]


def _split_name(value: Any) -> str:
    """Return a split's name in lower case. Karpathy's "restval" is "train"."""
    name = "" if value is None else str(value).strip().lower()
    return "train" if name == "restval" else name


def _is_text(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(value)
    return isinstance(value, str) and bool(value.strip()) and not _NOT_TEXT.fullmatch(value)
