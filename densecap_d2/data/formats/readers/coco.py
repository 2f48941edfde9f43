"""Reads COCO's captions and instances, GRiT's training files, and Karpathy's splits."""

import re
from typing import Any

from .. import fields, shapes
from ..builder import TableBuilder
from ..columns import columns_of, require_no_other_box
from ..fields import FieldError, field, parse_each, shown
from ..label_file import LabelFile
from ..records import add_image, add_phrase

NAME = "COCO"

# Label Studio names its own folder of uploads, and not the images that it exports.
_UPLOAD_FOLDER = re.compile(r"^(.*[\\/])?upload[\\/]\d+[\\/]")


def recognises(file: LabelFile) -> bool:
    """Return whether the file is an object with a list of "images"."""
    if file.syntax != "json":
        return False
    first = next(file.json.numbered("image", "images"), None)
    return first is not None and not isinstance(first[1], str)


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add the images, then the annotations. Karpathy's images carry their captions themselves."""
    info = file.json.value("info")
    is_from_studio = isinstance(info, dict) and info.get("contributor") == "Label Studio"
    builder.foreign_paths = builder.raw_sizes = is_from_studio
    left_out = set()
    class_names: dict[str | None, str | None] = {}

    def add_listed_image(record: Any) -> None:
        columns = columns_of(record)
        given = columns.get(record, "id")
        image_id = None if given is None else fields.image_id(given)
        if not builder.takes_split(columns.get(record, "split")):
            left_out.add(image_id)
        elif image_id is not None and builder.row(image_id) is not None:
            raise FieldError(f"an earlier image has the id {shown(image_id)} too.")
        else:
            if is_from_studio and isinstance(name := record.get("file_name"), str):
                record = record | {"file_name": _UPLOAD_FOLDER.sub("", name)}
            add_image(builder, record)

    def class_name(record: Any) -> str | None:
        if "category_id" not in record:
            return None
        options = builder.options
        if options.needs_captions and not options.text and columns_of(record).key("caption"):
            return None
        if not class_names:  # This costs a pass over a large file, so it waits until it is needed.
            class_names.update(parse_each(file.json.numbered("category", "categories"), _category))
            class_names[None] = None
        if (key := str(record["category_id"])) not in class_names and len(class_names) > 1:
            raise FieldError(f'"categories" has no category with the id {key}.')
        return class_names.get(key)

    def add_annotation(record: Any) -> None:
        image_id = fields.image_id(columns_of(record).get(record, "image_id"))
        if (row := builder.row(image_id)) is not None:
            if record.get("segmentation") and not record.get("bbox"):
                polygons = fields.listed(record["segmentation"], '"segmentation", with no "bbox",')
                record = record | {"bbox": shapes.outline(polygons)}
            add_phrase(builder, row, record, class_name(record))
        elif image_id not in left_out:
            raise FieldError(f'"images" has no image with the id {shown(image_id)}.')

    parse_each(file.json.numbered("image", "images"), add_listed_image)
    parse_each(file.json.numbered("annotation", "annotations"), add_annotation)
    if not (builder.has_phrases or left_out):  # Its regions may be under a key that COCO lacks.
        parse_each(file.records(), require_no_other_box)


def _category(record: Any) -> tuple[str | None, str | None]:
    return str(field(record, "id")), fields.text(field(record, "name"), "the name")
