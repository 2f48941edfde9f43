"""Reads Label Studio's JSON export, in which the results of one region share an id."""

import logging
import posixpath
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from dataclasses import field as default
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from .. import fields, shapes
from ..builder import TableBuilder
from ..fields import Box, FieldError, field, parse_each, parse_parts, shown
from ..label_file import LabelFile

logger = logging.getLogger(__name__)

NAME = "Label Studio's JSON"
UPLOAD_HASH = re.compile(r"^[0-9a-f]{8}(-|__)")

_UPLOAD = re.compile(r"/?(data/)?upload/")


@dataclass
class Region:
    """Gathers what Label Studio's controls say about one region, or about the whole image.

    Attributes:
        shape: a result's value with its "original_width" and "original_height"; empty if none.
        texts: each text area's lines, by the control's name.
    """

    shape: dict[str, Any] = default(default_factory=dict)
    texts: dict[str, tuple[str, ...]] = default(default_factory=dict)
    classes: list[str] = default(default_factory=list)

    def update(self, control: str, value: Mapping[str, Any]) -> None:
        """Take the shape, the text and the labels out of one control's value."""
        if "rle" in value or "sequence" in value:
            raise FieldError("it is a brush mask or a video's track. Draw boxes or polygons.")
        if is_shape(value) and not self.shape:
            self.shape = dict(value)
        for key, items in value.items():
            if key == "text":
                self.texts[control] = tuple(items) if isinstance(items, list) else (items,)
            elif key.endswith("labels") or key == "choices":
                self.classes += [fields.text(name, key) for name in fields.listed(items, key)]


class Task(NamedTuple):
    """Holds an image's address and its regions, which are None until somebody has labelled it."""

    address: str
    regions: list[Region] | None


def recognises(file: LabelFile) -> bool:
    """Return whether a record has "data" beside annotations or predictions."""
    kinds = ("annotations", "completions", "predictions")
    return isinstance(file.first.get("data"), dict) and not file.first.keys().isdisjoint(kinds)


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add the submitted annotations. Only a file that has none gives its pre-annotations."""
    records = list(file.records("task"))
    tasks = parse_each(records, lambda record: _task(record, "annotations", "completions"))
    if all(task.regions is None for task in tasks):
        logger.warning("%s has no submitted annotation, so its predictions are read.", file.path)
        tasks = parse_each(records, lambda record: _task(record, "predictions"))
    add_tasks(builder, [(place, task) for (place, _), task in zip(records, tasks, strict=True)])


def add_tasks(builder: TableBuilder, tasks: list[tuple[str, Task]]) -> None:
    """Add the labelled tasks. Texts without a shape count only in a file that has no shape."""
    labelled = [(place, task) for place, task in tasks if task.regions is not None]
    if len(labelled) < len(tasks):
        logger.warning("%d tasks are not labelled, and are left out.", len(tasks) - len(labelled))
    has_shapes = any(region.shape for _, task in labelled for region in task.regions or ())
    loose = [place for place, task in labelled if any(map(_is_loose, task.regions or ()))]
    if has_shapes and loose:
        logger.warning(
            "%d tasks have a text with no box, which is left out. The first: %s.",
            len(loose),
            loose[0],
        )
    names = _file_names({task.address for _, task in labelled})
    builder.units, builder.foreign_paths = "width_and_height", True

    def add_region(name: str, region: Region) -> None:
        shape = region.shape
        size = fields.image_size(shape.get("original_height"), shape.get("original_width"))
        box = _box(shape, *size) if shape else None
        row = builder.add_image(None, name, size)
        builder.add_region(row, box, region.texts, " ".join(dict.fromkeys(region.classes)))

    def add_task(task: Task) -> None:
        builder.add_image(None, name := fields.file_name(names[task.address]))
        regions = [r for r in task.regions or () if (r.shape if has_shapes else r.texts)]
        parse_parts(regions, "region", lambda region: add_region(name, region))

    parse_each(labelled, add_task)


def _is_loose(region: Region) -> bool:
    return not region.shape and any(region.texts.values())


def is_shape(value: Any) -> bool:
    """Return whether a control's value has a position."""
    return isinstance(value, dict) and ("points" in value or {"x", "y"} <= value.keys())


def image_address(data: Mapping[str, Any]) -> str:
    """Return the address of a task's image, whose key the project's author chose."""
    addresses = {key: value for key, value in data.items() if isinstance(value, str)}
    images = [key for key, value in addresses.items() if fields.looks_like_image(_path(value))]
    if "image" in addresses and ("image" in images or not images):
        return addresses["image"]
    if len(images) != 1:
        raise FieldError(
            f'of {shown(list(data))}, none or several could be the image. Name it "image".'
        )
    return addresses[images[0]]


def _task(record: Any, *keys: str) -> Task:
    address = image_address(fields.mapping(field(record, "data"), '"data"'))
    given: Any = next((record[key] for key in keys if record.get(key)), [])
    annotations = [fields.mapping(each, "an annotation") for each in fields.listed(given, keys[0])]
    kept = [each for each in annotations if not (each.get("was_cancelled") or each.get("skipped"))]
    regions = [region for each in kept for region in _regions(each.get("result") or [])]
    return Task(address, regions if kept else None)


def _regions(results: Any) -> list[Region]:
    by_id: dict[object, Region] = {}

    def add_result(result: Any) -> None:
        if fields.mapping(result, "it").get("type") != "relation":
            size = {key: result.get(key) for key in ("original_width", "original_height")}
            value = fields.mapping(field(result, "value"), '"value"') | size
            region = by_id.setdefault(str(result.get("id") or "") or object(), Region())
            region.update(str(result.get("from_name")), value)

    parse_parts(results, "result", add_result)
    return list(by_id.values())


def _box(shape: Mapping[str, Any], height: int, width: int) -> Box:
    """Return a shape's box in fractions of the image. It is turned in pixels, as it was drawn."""
    if shape.get("rotation") and not (height and width):
        raise FieldError('it is turned, and has no "original_width" and "original_height".')
    sides = [width or 1, height or 1] * 2

    def in_pixels(percentages: Any) -> Box:
        return fields.box(
            [n * side / 100 for n, side in zip(fields.box(percentages), sides, strict=True)]
        )

    if "points" in shape:
        box = in_pixels(shapes.bounds(shape["points"]))
    elif "radiusX" in shape:
        values = in_pixels([shape.get(key) for key in ("x", "y", "radiusX", "radiusY")])
        box = shapes.ellipse(values, shape.get("rotation"))
    else:  # A key point has no height, and so gives an empty box.
        box = in_pixels([shape["x"], shape["y"], shape.get("width", 0), shape.get("height", 0)])
        box = shapes.rotated(box, shape.get("rotation"), about_corner=True)
    return fields.box([number / side for number, side in zip(box, sides, strict=True)])


def _path(address: str) -> str:
    """Return the file's path in an address of an upload, of local storage or of a server."""
    if not address.startswith(("/data/", "/storage-data/")) and "://" not in address:
        return address
    try:
        parts = urlsplit(address)
    except ValueError:
        return address
    query = parse_qs(parts.query.replace("+", "%2B"))
    return (query.get("d") or query.get("filepath") or [unquote(parts.path).lstrip("/")])[0]


def _file_names(addresses: set[str]) -> dict[str, str]:
    """Give an upload the name that it had before, unless two uploads had the same one."""
    names = {address: _path(address) for address in addresses}
    uploads = {key: posixpath.basename(name) for key, name in names.items() if _UPLOAD.match(name)}
    earlier = {key: UPLOAD_HASH.sub("", name) for key, name in uploads.items()}
    counts = Counter(earlier.values())
    return names | uploads | {key: name for key, name in earlier.items() if counts[name] == 1}
