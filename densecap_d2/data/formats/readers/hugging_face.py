"""Reads Hugging Face's metadata.jsonl for detection, with each image's regions under "objects"."""

from functools import cache
from typing import Any

from .. import fields
from ..builder import TableBuilder
from ..class_names import find_class_names
from ..columns import columns_of, require_no_other_box
from ..fields import FieldError, field, parse_each
from ..label_file import LabelFile
from ..records import add_record

NAME = "Hugging Face's objects"

_SINGULAR = {
    "bboxes": "bbox",
    "boxes": "bbox",
    "categories": "category",
    "classes": "class",
    "labels": "label",
    "names": "label_name",
    "name": "label_name",
    "captions": "caption",
    "phrases": "phrase",
    "texts": "text",
    "scores": "score",
}
_BOXES = {"bbox", "bboxes", "box", "boxes"}


def recognises(file: LabelFile) -> bool:
    """Return whether "objects" holds parallel lists with a "bbox", or a list of such regions."""
    objects = file.first_filled("objects") if "objects" in file.first else None
    return bool(fields.keys(objects[0] if isinstance(objects, list) else objects) & _BOXES)


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add each line as a plain record of an image. Numbered classes are looked up beside it."""
    names = cache(lambda: find_class_names(file.path.parent, builder))

    def as_region(item: Any) -> dict[str, Any]:
        region = {_SINGULAR.get(k, k): v for k, v in fields.mapping(item, "an object").items()}
        if (columns := columns_of(region)).box(region) is None:
            raise FieldError('an object has no "bbox".')
        key = columns.key("class") or "category_id"
        if type(region.get(key)) is int:
            region["class_name"] = names().of(region.pop(key))
        return region

    def add_line(record: Any) -> None:
        objects = field(record, "objects") or []
        require_no_other_box(record, "objects")
        if isinstance(objects, dict):  # A list that is not filled, as "area" may be, says nothing.
            keys = [key for key in objects if objects[key] or key in _BOXES]
            rows = fields.columns_side_by_side(objects, *keys)
            objects = [dict(zip(keys, row, strict=True)) for row in rows]
        image = {key: value for key, value in record.items() if key != "objects"}
        if isinstance(image.get("image"), dict):  # `Dataset.to_json` writes this.
            image["image"] = field(image["image"], "path")
        add_record(builder, image | {"regions": fields.parse_parts(objects, "object", as_region)})

    parse_each(file.records(), add_line)
