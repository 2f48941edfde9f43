"""Reads Label Studio's JSON-MIN and CSV exports, which keep one list for each control.

They drop the ids that join a box to its text, so the lists are paired by their order.
"""

from typing import Any

from .. import fields
from ..builder import TableBuilder
from ..columns import CAPTION_NAMES, plain
from ..delimited import read_json_cells
from ..fields import FieldError, parse_each, shown
from ..label_file import LabelFile
from .label_studio import Region, Task, add_tasks, image_address, is_shape

NAME = "Label Studio's JSON-MIN or CSV"

_MARKS = ("annotation_id", "annotator", "lead_time")
_BOOKKEEPING = {*_MARKS, "id", "created_at", "updated_at", "agreement", "history"}
_GEOMETRY = ("x", "y", "width", "height", "points", "vertices", "radiusX", "radiusY", "rotation")


def recognises(file: LabelFile) -> bool:
    """Return whether a record has Label Studio's bookkeeping, or a list of its shapes."""
    shapes = [shape for value in file.first.values() for shape in _shapes(value)]
    return (
        file.first.keys() >= set(_MARKS)
        or any("original_width" in shape for shape in shapes)
        or file.header_with(*_MARKS) is not None
    )


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add each row, which is one annotation of one task."""
    header = file.header_with(*_MARKS)
    rows = list(read_json_cells(file.path, header) if header else file.records("task"))
    records = parse_each(rows, lambda record: fields.mapping(record, "the task"))
    controls = (
        _text_controls(records, builder.options.text) if builder.options.needs_captions else []
    )
    shape_controls = {key for record in records for key in record if _shapes(record[key])}
    parse_each(rows, lambda record: _require_shapes(record, shape_controls))
    tasks = parse_each(rows, lambda record: _task(record, controls))
    add_tasks(builder, [(place, task) for (place, _), task in zip(rows, tasks, strict=True)])


def _require_shapes(record: dict[str, Any], shape_controls: set[str]) -> None:
    """Refuse a damaged list of shapes, which would otherwise pass for an image with no region."""
    for key, value in record.items():
        if key in shape_controls and isinstance(value, str) and value:
            raise FieldError(f'"{key}" is {shown(value)}, and in other tasks a list of shapes.')


def _text_controls(records: list[dict[str, Any]], chosen: str) -> list[str]:
    """Return the keys that give each region a text. A task's own data looks much the same."""
    keys = list({key: None for record in records for key in record if key not in _BOOKKEEPING})
    usual = [key for key in keys if plain(key) in ([plain(chosen)] if chosen else CAPTION_NAMES)]
    if (usual := [key for key in usual if any(_texts(r.get(key)) for r in records)]) or chosen:
        return usual
    counts = [max(len(_shapes(value)) for value in [None, *record.values()]) for record in records]

    def is_control(key: str) -> bool:
        values = [(r[key], n) for r, n in zip(records, counts, strict=True) if _texts(r.get(key))]
        if any(isinstance(value, list) for value, _ in values):
            return True
        is_image = any(fields.looks_like_image(value.partition("?X-")[0]) for value, _ in values)
        return bool(values) and not is_image and all(n == min(max(counts), 1) for _, n in values)

    return [key for key in keys if key != "image" and is_control(key)]


def _task(record: dict[str, Any], text_controls: list[str]) -> Task:
    address = image_address({key: record[key] for key in record if key not in text_controls})
    lists = {key: shapes for key in record if (shapes := _shapes(record[key]))}
    if not lists and record.get("annotation_id", 0) in (None, ""):
        return Task(address, None)
    # The same shape stands in the list of each control that describes it.
    by_shape: dict[tuple[str, int], Region] = {}
    for control in sorted(lists, key=lambda key: -len(lists[key])):
        places = [str([shape.get(key) for key in _GEOMETRY]) for shape in lists[control]]
        for index, (place, shape) in enumerate(zip(places, lists[control], strict=True)):
            by_shape.setdefault((place, places[:index].count(place)), Region()).update(
                control, shape
            )
    regions = list(by_shape.values()) or [Region()]
    for control in text_controls:
        if not (texts := _texts(record.get(control))):
            continue
        if not lists:
            regions[0].texts[control] = tuple(line for lines in texts for line in lines)
        elif len(texts) == len(regions) == max(map(len, lists.values())):
            for region, lines in zip(regions, texts, strict=True):
                region.texts[control] = lines
        else:
            raise FieldError(
                f'its {len(regions)} regions and the {len(texts)} texts under "{control}" cannot '
                "be paired. Export as JSON, which keeps each text with its region."
            )
    return Task(address, regions)


def _shapes(value: Any) -> list[dict[str, Any]]:
    """Return a control's list of regions, whether or not their shapes are known."""
    items = value if isinstance(value, list) and all(isinstance(v, dict) for v in value) else []
    marks = ("original_width", "rle", "sequence")
    return items if any(is_shape(v) or not v.keys().isdisjoint(marks) for v in items) else []


def _texts(value: Any) -> list[tuple[str, ...]]:
    """Return each text area's lines. One line is a bare string, and one area is not in a list."""
    items = value if isinstance(value, list) else [value] if value else []
    lines: list[Any] = [item.get("text") if isinstance(item, dict) else item for item in items]
    if _shapes(value) or not all(isinstance(each, str | list) for each in lines):
        return []
    return [tuple(each) if isinstance(each, list) else (each,) for each in lines]
