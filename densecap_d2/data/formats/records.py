"""The two shapes of a record: an image with all its phrases, or one phrase with its image."""

from typing import Any

from . import fields
from .builder import TableBuilder
from .columns import Columns, Record, columns_of
from .fields import FieldError, ImageId, shown


def add_record(builder: TableBuilder, record: Any, split: str = "") -> None:
    """
    Args:
        split: leave out the record unless its "split" is this one.
    """
    columns = columns_of(record)
    if not is_in_split(record, split):
        return
    if columns.key("regions") or columns.key("captions"):
        add_image(builder, record)
        return
    size = fields.image_size(
        columns.get(record, "image_height"), columns.get(record, "image_width")
    )
    row = builder.add_image(*_identity(columns, record, columns.get(record, "image_id")), size)
    cells = [record[key] for key in columns.box_keys]
    # A row that is blank but for its image says that the image has no region.
    if _caption(builder, record) or any(cell not in (None, "") for cell in cells):
        add_phrase(builder, row, record)


def is_in_split(record: Any, split: str) -> bool:
    if not split:
        return True
    given = str(columns_of(record).get(record, "split")).strip().lower()
    return split.lower() == ("train" if given == "restval" else given)  # as Karpathy's is used


def add_image(builder: TableBuilder, record: Any) -> None:
    """Visual Genome's, COCO's and Karpathy's images, and detectron2's dicts."""
    columns = columns_of(record)
    regions, captions = (
        fields.listed(record[key], f'"{key}"') if (key := columns.key(role)) else []
        for role in ("regions", "captions")
    )
    given = columns.get(record, "id" if columns.key("id") else "image_id")
    if given is None and regions and isinstance(regions[0], dict):
        given = regions[0].get("image_id", regions[0].get("image"))
    image_id, file_name = _identity(columns, record, given)
    if "filename" in record and record.get("filepath"):  # Karpathy's folder
        file_name = f"{fields.text(record['filepath'], 'filepath')}/{file_name}"
    size = fields.image_size(columns.get(record, "height"), columns.get(record, "width"))
    row = builder.add_image(image_id, file_name, size)
    for count, item in enumerate(regions or captions, 1):
        try:
            if regions or isinstance(item, dict):
                add_phrase(builder, row, item)
            else:
                builder.add_phrase(row, None, fields.caption(item))
        except FieldError as error:
            name = f"id {image_id}" if image_id is not None else file_name
            raise FieldError(
                f"{name}, {'region' if regions else 'caption'} {count}: {error}"
            ) from None


def add_phrase(builder: TableBuilder, row: int, record: Any) -> None:
    builder.add_phrase(row, columns_of(record).box(record), _caption(builder, record))


def _caption(builder: TableBuilder, record: Any) -> str:
    return columns_of(record).caption(record) if builder.needs_captions else ""


def _identity(columns: Columns, record: Record, given: Any) -> tuple[ImageId | None, str | None]:
    name = fields.text(columns.get(record, "file"), "the file name").strip().replace("\\", "/")
    if "\0" in name:
        raise FieldError(f"the file name {name!r} holds a null character.")
    if given in (None, ""):
        if not name:
            raise FieldError(f'it has neither "file_name" nor "image_id": {shown(dict(record))}')
        return None, name
    if not name and isinstance(given, str) and fields.looks_like_image(given):
        return None, given.strip()
    return fields.image_id(given), name or None
