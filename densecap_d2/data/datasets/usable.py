"""What training uses of a data set, and why it skips the rest."""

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
    """One image's phrases that can be trained on.

    Attributes:
        corners: (R, 4) as x1, y1, x2, y2; None for whole-image captions.
        skipped: the reason for each of the others.
    """

    phrases: list[str]
    words: list[list[str]]
    corners: NDArray[np.float64] | None
    skipped: list[str]


def usable_phrases(record: Mapping[str, Any], max_words: int) -> Usable:
    """Where the record gives no size, only boxes above or left of the image are outside."""
    if "captions" in record:
        phrases, corners = list(record["captions"]), None
        reasons = [""] * len(phrases)
    else:
        regions = record.get("annotations", ())
        phrases, corners = (
            [region["caption"] for region in regions],
            annotation_boxes(regions, BoxMode.XYXY_ABS),
        )
        clipped = corners.clip(0, [record.get("width", np.inf), record.get("height", np.inf)] * 2)
        reasons = np.select(
            [~_have_area(corners), ~_have_area(clipped)], ["empty_box", "outside_box"], ""
        ).tolist()
    words = [tokenize(phrase) for phrase in phrases]
    for index, some in enumerate(words):
        if not 0 < len(some) <= max_words and not reasons[index]:
            reasons[index] = "overlong_phrase" if some else "empty_phrase"
    kept = [index for index, reason in enumerate(reasons) if not reason]
    return Usable(
        [phrases[index] for index in kept],
        [words[index] for index in kept],
        None if corners is None else corners[kept],
        [reason for reason in reasons if reason],
    )


def require_stated_size(record: Mapping[str, Any], height: int, width: int) -> None:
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
    """The usable phrases of some images: how many, and their words; and the rest, by reason."""

    images: int = 0
    phrases: int = 0
    words: Counter[str] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)

    def add(self, usable: Usable) -> None:
        self.images += 1
        self.phrases += len(usable.phrases)
        self.words.update([word for some in usable.words for word in some])
        self.skipped.update(usable.skipped)


def survey(records: Records, max_words: int) -> Survey:
    """Judge by the annotations alone. A cached table's survey is kept beside it."""
    memo = _memo(records, max_words)
    if memo is not None:
        with suppress(OSError, TypeError, ValueError):
            images, phrases, words, skipped = json.loads(memo.read_bytes())
            return Survey(images, phrases, Counter(words), Counter(skipped))
    found = Survey()
    for record in records:
        found.add(usable_phrases(record, max_words))
    if memo is not None:
        with suppress(OutputError), write_atomically(memo) as stream:
            stream.write(json.dumps(list(vars(found).values())).encode())
    return found


def describe(skipped: Mapping[str, int]) -> str:
    return ", ".join(f"{reason}: {count}" for reason, count in sorted(skipped.items()))


def _memo(records: Records, max_words: int) -> Path | None:
    if not (isinstance(records, AnnotationTable) and records.folder):
        return None
    key = digest([max_words, records.spans.tolist(), records.sizes.tolist()])
    return records.folder / f"survey-{key}.json"
