"""Reads Florence-2's parsed answer for one image, saved under that image's name."""

from typing import Any

from .. import fields, shapes
from ..builder import TableBuilder
from ..fields import parse_each
from ..label_file import LabelFile

NAME = "Florence-2's output"


def recognises(file: LabelFile) -> bool:
    """Return whether the file has a task, such as "<OD>", with "bboxes" under it."""
    return bool(_answers(file))


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add the regions of each task. They are corners in pixels, and have no scores."""

    def add_answers(answers: list[Any]) -> None:
        stem = file.path.stem
        row = builder.add_sole_image(
            file.folder, stem if fields.looks_like_image(stem) else f"{stem}.jpg"
        )
        for answer in answers:
            labels = "bboxes_labels" if "bboxes_labels" in answer else "labels"
            for box, text in fields.columns_side_by_side(answer, "bboxes", labels):
                builder.add_phrase(row, shapes.from_corners(box), fields.caption(text))

    parse_each([(str(file.path), _answers(file))], add_answers)


def _answers(file: LabelFile) -> list[Any]:
    if file.syntax != "json" or file.json.is_list:
        return []
    tasks = [value for key, value in file.first.items() if key.startswith("<")]
    return [answer for answer in tasks if isinstance(answer, dict) and "bboxes" in answer]
