"""Reads Florence-2's parsed answer for one image, saved under that image's name."""

from collections.abc import Callable
from typing import Any

from .. import fields, shapes
from ..builder import TableBuilder
from ..columns import require_no_other_box
from ..fields import Box, FieldError, parse_each, shown
from ..label_file import LabelFile

NAME = "Florence-2's output"

_SHAPES: dict[str, Callable[[Any], Box]] = {
    "bboxes": shapes.from_corners,
    "polygons": shapes.outline,
    "quad_boxes": shapes.outline,
}
_KEYS = {*_SHAPES, *(f"{kind}_labels" for kind in _SHAPES), "labels", "scores"}
_DETECTION_TASKS = ("<OD>", "<OPEN_VOCABULARY_DETECTION>")


def recognises(file: LabelFile) -> bool:
    """Return whether the file has a task, such as "<OD>", with an object under it."""
    return bool(_answers(file))


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add the boxes, polygons and quadrilaterals of each task. They are in pixels."""

    def add_answers(answers: dict[str, Any]) -> None:
        require_no_other_box(file.first, *answers)
        row = builder.add_sole_image(file.folder, fields.image_named_after(file.path))
        for task, answer in answers.items():
            if unknown := sorted(answer.keys() - _KEYS):
                raise FieldError(f"{shown(unknown[0])} is not a key of Florence-2's answers.")
            for kind in (kind for kind in _SHAPES if answer.get(kind)):
                labels = f"{kind}_labels" if f"{kind}_labels" in answer else "labels"
                columns = [kind, labels, *(["scores"] if answer.get("scores") else [])]
                for shape, text, *scores in fields.columns_side_by_side(answer, *columns):
                    score = fields.number(scores[0], "a score") if scores else None
                    label = fields.caption(text).removeprefix("</s>")
                    box = _SHAPES[kind](shape)
                    builder.add_phrase(row, box, label, score, is_class=task in _DETECTION_TASKS)

    parse_each([(str(file.path), _answers(file))], add_answers)


def _answers(file: LabelFile) -> dict[str, Any]:
    if file.syntax != "json" or file.json.is_list:
        return {}
    return {k: v for k, v in file.first.items() if k.startswith("<") and isinstance(v, dict)}
