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
from ..columns import require_no_other_box
from ..fields import Box, FieldError, field, parse_each, parse_parts, shown
from ..label_file import LabelFile

logger = logging.getLogger(__name__)

NAME = "Label Studio's JSON"

_UPLOAD_HASH = re.compile(r"^[0-9a-f]{8}(-|__)")
_UPLOAD = re.compile(r"/?(data/)?upload/")
_KINDS = ("annotations", "completions", "predictions")
# A value with no position is about the whole image only if it has no other keys than these.
_DESCRIPTION = re.compile(
    r"text|\w*labels|choices|taxonomy|number|rating|datetime|score|original_\w+"
)


@dataclass
class Region:
    """Gathers what Label Studio's controls say about one region, or about the whole image.

    Attributes:
        shape: a result's value with its "original_width" and "original_height"; empty if none.
        texts: each text area's lines, by the control's name.
        address: that of its image, where a task has several.
    """

    shape: dict[str, Any] = default(default_factory=dict)
    texts: dict[str, tuple[str, ...] | str] = default(default_factory=dict)
    classes: list[str] = default(default_factory=list)
    address: str = ""
    score: float | None = None

    def update(self, control: str, value: Mapping[str, Any]) -> None:
        """Take the shape, the text and the labels out of one control's value."""
        unknown = [key for key in value if not _DESCRIPTION.fullmatch(key)]
        if unknown and not is_shape(value):
            raise FieldError(
                "it is a brush mask, a video's track or another shape that is not known "
                f"({shown(unknown[0])}). Draw boxes, ellipses or polygons."
            )
        if is_shape(value) and not self.shape:
            self.shape = dict(value)
        for key, items in value.items():
            if key == "text":
                self.texts[control] = tuple(items) if isinstance(items, list) else (items,)
            elif key.endswith("labels") or key == "choices":
                self.classes += [fields.text(name, key) for name in fields.listed(items, key)]
            elif (
                key == "taxonomy"
            ):  # Each path leads from the most general class to the chosen one.
                paths = [fields.listed(path, key) for path in fields.listed(items, key)]
                self.classes += [fields.text(path[-1], key) for path in paths if path]
            elif key == "number":
                self.texts[control] = str(items)


class Task(NamedTuple):
    """Holds an image's address and its regions, which are None until somebody has labelled it."""

    address: str
    regions: list[Region] | None


def recognises(file: LabelFile) -> bool:
    """Return whether a record has "data" beside annotations or predictions."""
    return isinstance(file.first.get("data"), dict) and not file.first.keys().isdisjoint(_KINDS)


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add the submitted annotations. Only a file that has none gives its pre-annotations."""
    records = list(file.records("task"))
    is_labelled = any(parse_each(records, _submitted))
    if not is_labelled:
        logger.warning("%s has no submitted annotation, so its predictions are read.", file.path)

    def parse_task(record: Any) -> Task:
        require_no_other_box(record, *_KINDS, "drafts", "data", "meta")
        chosen = _submitted(record) if is_labelled else _entries(record, "predictions")
        for key in (*_KINDS, "drafts"):
            others = [each for each in _entries(record, key) if not any(each is c for c in chosen)]
            builder.skip("not_submitted", sum(map(_count_regions, others)))
        return _task(fields.mapping(field(record, "data"), '"data"'), chosen, not is_labelled)

    tasks = parse_each(records, parse_task)
    add_tasks(builder, [(place, task) for (place, _), task in zip(records, tasks, strict=True)])


def add_tasks(builder: TableBuilder, tasks: list[tuple[str, Task]]) -> None:
    """Add the labelled tasks. Texts without a shape count only in a file that has no shape."""
    labelled = [(place, task) for place, task in tasks if task.regions is not None]
    builder.skip("unlabelled_image", len(tasks) - len(labelled))
    regions = [region for _, task in labelled for region in task.regions or ()]
    has_shapes = any(region.shape for region in regions)
    if has_shapes:
        loose = [texts for r in regions if not r.shape for texts in r.texts.values()]
        builder.skip("text_without_box", sum(len(t) for t in loose if isinstance(t, tuple)))
    names = _file_names({x.address for x in regions} | {task.address for _, task in labelled})
    builder.units, builder.foreign_paths = "width_and_height", True

    def add_region(task: Task, region: Region) -> None:
        shape = region.shape
        size = fields.image_size(shape.get("original_height"), shape.get("original_width"))
        box = _box(shape, *size) if shape else None
        row = builder.add_image(None, fields.file_name(names[region.address or task.address]), size)
        classes = " ".join(dict.fromkeys(region.classes))
        builder.add_region(row, box, region.texts, classes, region.score)

    def add_task(task: Task) -> None:
        builder.add_image(None, fields.file_name(names[task.address]))
        regions = [r for r in task.regions or () if (r.shape if has_shapes else r.texts)]
        parse_parts(regions, "region", lambda region: add_region(task, region))

    parse_each(labelled, add_task)


def is_shape(value: Any) -> bool:
    """Return whether a control's value has a position."""
    keys = fields.keys(value)
    return "points" in keys or "vertices" in keys or {"x", "y"} <= keys


def image_address(data: Mapping[str, Any], to_name: Any = None, index: Any = None) -> str:
    """Return the address of the image that a result is drawn on. Users choose the data's keys.

    Args:
        to_name: the name of the result's <Image>, which is usually its key in `data`.
        index: its place in the list under that key, if the <Image> shows several.
    """
    if type(index) is int:
        lists = {k: v for k, v in data.items() if isinstance(v, list) and 0 <= index < len(v)}
        data = {key: value[index] for key, value in lists.items()}
    addresses = {key: value for key, value in data.items() if isinstance(value, str)}
    images = {key: text for key, text in addresses.items() if fields.looks_like_image(_path(text))}
    images = images or {key: addresses[key] for key in ("image",) if key in addresses}
    if str(to_name) in images:
        return images[to_name]
    # An upload's earlier name may stand beside its address.
    if len({as_uploaded(posixpath.basename(_path(text))) for text in images.values()}) != 1 or (
        len(images) > 1 and "image" not in images
    ):
        raise FieldError(
            f"of {shown(list(data))}, none or several could be the image. Export as JSON, with "
            "each <Image> named as its key in the task's data."
        )
    return images.get("image") or next(iter(images.values()))


def as_uploaded(name: str) -> str:
    """Return a name as Label Studio stores an upload, less the hash that it puts in front."""
    return re.sub(r"[^-\w.]", "", _UPLOAD_HASH.sub("", name).replace(" ", "_"))


def _entries(record: Any, key: str) -> list[dict[str, Any]]:
    """Return a task's annotations or predictions. An export may list only the latter's ids."""
    entries = fields.listed(fields.mapping(record, "the task").get(key) or [], f'"{key}"')
    ids_only = key == "predictions" and all(type(each) is int for each in entries)
    return [] if ids_only else [fields.mapping(each, f'an item of "{key}"') for each in entries]


def _submitted(record: Any) -> list[dict[str, Any]]:
    entries = _entries(record, "annotations") or _entries(record, "completions")
    return [each for each in entries if not (each.get("was_cancelled") or each.get("skipped"))]


def _count_regions(entry: Mapping[str, Any]) -> int:
    results = fields.listed(entry.get("result") or [], '"result"')
    values = [result for result in results if "value" in fields.keys(result)]
    return len({str(result.get("id") or id(result)) for result in values})


def _task(data: Mapping[str, Any], entries: list[dict[str, Any]], has_scores: bool) -> Task:
    regions = [region for entry in entries for region in _regions(data, entry, has_scores)]
    if address := next((region.address for region in regions if region.address), ""):
        return Task(address, regions)
    # With nothing drawn on any of its images, a task stands for its first.
    firsts = {k: v[0] if isinstance(v, list) and v else v for k, v in data.items()}
    images = [k for k, v in firsts.items() if fields.looks_like_image(_path(str(v)))]
    key = "image" if "image" in images or not images else images[0]
    return Task(image_address(firsts, key), regions if entries else None)


def _regions(data: Mapping[str, Any], entry: Mapping[str, Any], has_scores: bool) -> list[Region]:
    by_id: dict[object, Region] = {}
    uses: Counter[object] = Counter()

    def add_result(result: Any) -> None:
        if fields.mapping(result, "it").get("type") == "relation":
            return
        size = {key: result.get(key) for key in ("original_width", "original_height")}
        value = fields.mapping(field(result, "value"), '"value"') | size
        control, given = str(result.get("from_name")), str(result.get("id") or "") or object()
        uses[given, control] += 1  # A script may give many regions one id.
        region = by_id.setdefault((given, uses[given, control]), Region())
        region.update(control, value)
        if is_shape(value) or ("text" in value and not region.shape):
            region.address = image_address(data, result.get("to_name"), result.get("item_index"))
        if has_scores and region.score is None:
            region.score = fields.optional_number(result.get("score", value.get("score")), "score")

    parse_parts(field(entry, "result") or [], "result", add_result)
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
    elif "vertices" in shape:  # A curve stays within its control points.
        vertices = [
            fields.mapping(v, "a vertex") for v in fields.listed(shape["vertices"], "vertices")
        ]
        handles = [v.get(f"controlPoint{n}") for v in vertices if v.get("isBezier") for n in (1, 2)]
        points = [(field(p, "x"), field(p, "y")) for p in (*vertices, *filter(None, handles))]
        box = in_pixels(shapes.bounds(points))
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
    earlier = {key: _UPLOAD_HASH.sub("", name) for key, name in uploads.items()}
    counts = Counter(earlier.values())
    return names | uploads | {key: name for key, name in earlier.items() if counts[name] == 1}
