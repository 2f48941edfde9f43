"""Finds what training can use of a data set, and why it skips the rest."""

import json
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from detectron2.structures import BoxMode
from numpy.typing import NDArray

from ...errors import OutputError
from ...storage.files import digest, write_atomically
from ...structures.boxes import annotation_boxes
from ...text import tokenize
from ..formats.table import AnnotationTable, Records
from ..media.images import ImageError


class Usable(NamedTuple):
    """Holds one image's phrases that can be trained on.

    Attributes:
        corners: (R, 4) as x1, y1, x2, y2; None for whole-image captions.
        skipped: the reason for each of the others.
    """

    phrases: list[str]
    words: list[list[str]]
    corners: NDArray[np.float64] | None
    skipped: list[str]


def usable_phrases(record: Mapping[str, Any], max_words: int) -> Usable:
    """Return the phrases of a data set dict that have a sound box and 1 to `max_words` words."""
    if "captions" in record:
        phrases, corners = list(record["captions"]), None
        reasons = [""] * len(phrases)
    else:
        phrases = [region["caption"] for region in record.get("annotations", ())]
        corners, reasons = box_faults(record)
    words = [tokenize(phrase) for phrase in phrases]
    for index, tokens in enumerate(words):
        if not 0 < len(tokens) <= max_words and not reasons[index]:
            reasons[index] = "overlong_phrase" if tokens else "empty_phrase"
    kept = [index for index, reason in enumerate(reasons) if not reason]
    return Usable(
        [phrases[index] for index in kept],
        [words[index] for index in kept],
        None if corners is None else corners[kept],
        [reason for reason in reasons if reason],
    )


def box_faults(record: Mapping[str, Any]) -> tuple[NDArray[np.float64], list[str]]:
    """Return the corners of a record's boxes, and for each "empty_box", "outside_box" or "".

    Where the record gives no size, only boxes above or left of the image are outside.
    """
    corners = annotation_boxes(record.get("annotations", ()), BoxMode.XYXY_ABS)
    clipped = corners.clip(0, [record.get("width", np.inf), record.get("height", np.inf)] * 2)
    faults = [~_have_area(corners), ~_have_area(clipped)]
    return corners, np.select(faults, ["empty_box", "outside_box"], "").tolist()


def require_stated_size(record: Mapping[str, Any], height: int, width: int) -> None:
    """Raise `ImageError` if a record's boxes were drawn on an image of another size."""
    stated = record.get("height", height), record.get("width", width)
    if stated != (height, width) and "captions" not in record:
        raise ImageError(
            f"{record['file_name']}: the image is {width} x {height}, but its annotations "
            f"say {stated[1]} x {stated[0]}, so their boxes may not fit it.",
            "wrong_size",
        )


def _have_area(corners: NDArray[np.float64]) -> NDArray[np.bool_]:
    return np.asarray((corners[:, 2:] > corners[:, :2]).all(1))


@dataclass
class Survey:
    """Counts images, their usable phrases and words, and what is skipped for each reason."""

    images: int = 0
    phrases: int = 0
    words: Counter[str] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)

    def add(self, usable: Usable) -> None:
        """Count one more image."""
        self.images += 1
        self.phrases += len(usable.phrases)
        self.words.update([word for tokens in usable.words for word in tokens])
        self.skipped.update(usable.skipped)


def survey(records: Records, max_words: int) -> Survey:
    """Count by the annotations alone. A cached table's survey is kept beside it."""
    memo = _memo(records, max_words)
    if memo is not None:
        with suppress(OSError, TypeError, ValueError):
            images, phrases, words, skipped = json.loads(memo.read_bytes())
            return Survey(images, phrases, Counter(words), Counter(skipped))
    totals = Survey()
    for record in records:
        totals.add(usable_phrases(record, max_words))
    if memo is not None:
        with suppress(OutputError), write_atomically(memo) as stream:
            stream.write(json.dumps(list(vars(totals).values())).encode())
    return totals


def describe(skipped: Mapping[str, int]) -> str:
    """Return counts by reason as one line."""
    return ", ".join(f"{reason}: {count}" for reason, count in sorted(skipped.items()))


def _memo(records: Records, max_words: int) -> Path | None:
    if not (isinstance(records, AnnotationTable) and records.folder):
        return None
    key = digest([max_words, records.spans.tolist(), records.sizes.tolist()])
    return records.folder / f"survey-{key}.json"
