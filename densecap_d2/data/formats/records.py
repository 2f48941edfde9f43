"""Reads the two shapes of a plain record: an image with its phrases, or a phrase with its image."""

import re
from contextlib import suppress
from typing import Any

from . import fields, shapes
from .builder import TableBuilder
from .columns import CLASS_NAMES, Columns, Record, columns_of, plain
from .fields import Box, FieldError, ImageId, shown

_BOX_TOKEN = re.compile(r"<loc_?\d+>|<\|?b?box(_start)?\|?>|\[\[?[\d.]+(, ?[\d.]+){3}\]")


def add_record(builder: TableBuilder, record: Any) -> None:
    """Add a record of either shape, unless it belongs to another split."""
    columns = columns_of(record, builder.options.box_format)
    if not builder.takes_split(split := columns.get(record, "split")):
        return
    if columns.key("regions") or (columns.key("captions") and not _has_own_box(columns)):
        add_image(builder, record)
        return
    size = fields.image_size(
        columns.get(record, "image_height"), columns.get(record, "image_width")
    )
    row = builder.add_image(*_identity(columns, record, columns.get(record, "image_id")), size)
    builder.set_split(row, split)
    add_phrase(builder, row, record, may_be_blank=True)


def add_image(builder: TableBuilder, record: Any) -> None:
    """Add one of Visual Genome's, COCO's or Karpathy's images, or one of detectron2's dicts."""
    columns = columns_of(record)
    regions, captions = (
        fields.listed(record[key], f'"{key}"') if (key := columns.key(role)) else []
        for role in ("regions", "captions")
    )
    if captions and not regions:
        columns.require_no_box(record)
    given = columns.get(record, "id" if columns.key("id") else "image_id")
    if given is None and regions and isinstance(regions[0], dict):
        given = regions[0].get("image_id", regions[0].get("image"))
    image_id, file_name = _identity(columns, record, given)
    if "filename" in record and record.get("filepath"):  # Karpathy's files name the folder apart.
        file_name = f"{fields.text(record['filepath'], 'filepath')}/{file_name}"
    size = fields.image_size(columns.get(record, "height"), columns.get(record, "width"))
    row = builder.add_image(image_id, file_name, size)
    builder.set_split(row, columns.get(record, "split"))
    for count, item in enumerate(regions or captions, 1):
        try:
            is_record = regions or isinstance(item, dict)
            add_phrase(builder, row, item if is_record else {"caption": item})
        except FieldError as error:
            name = f"id {image_id}" if image_id is not None else file_name
            raise FieldError(
                f"{name}, {'region' if regions else 'caption'} {count}: {error}"
            ) from None


def add_phrase(
    builder: TableBuilder,
    row: int,
    record: Any,
    class_name: str | None = None,
    *,
    may_be_blank: bool = False,
) -> None:
    """Add one record's box and caption to the image in `row`.

    Args:
        class_name: the name of its category, where the file lists those elsewhere.
        may_be_blank: a record with neither box nor text says that its image has no region.
    """
    options = builder.options
    columns = columns_of(record, options.box_format)
    key = columns.key("caption") if options.needs_captions and not options.text else None
    if may_be_blank and _is_blank(columns, record, key):
        return
    box, score = columns.box(record), _score(columns, record)
    if key and not (box and columns.key("class")):
        caption = fields.caption(record[key])
        if box is None and (token := _BOX_TOKEN.search(caption)):
            raise FieldError(
                f"its caption holds a box, {shown(token[0])}, in units that are not known. "
                'Florence-2 and PaliGemma are read from lines with "prefix" and "suffix".'
            )
        builder.add_phrase(row, box, caption, score)
    elif box and options.needs_captions and not (key or options.text) and columns.key("captions"):
        for sentence in fields.listed(columns.get(record, "captions"), "the list of captions"):
            text = fields.field(sentence, "raw", "sent") if isinstance(sentence, dict) else sentence
            builder.add_phrase(row, box, fields.caption(text), score)
    else:
        _add_classed_region(builder, row, record, key, box, class_name)


def _add_classed_region(
    builder: TableBuilder, row: int, record: Any, key: str | None, box: Box | None, name: str | None
) -> None:
    columns, options = columns_of(record), builder.options
    nested = record.get("attributes")
    attributes = dict(nested) if isinstance(nested, dict) else {}
    if box and "rotation" in attributes:  # CVAT's COCO export gives the box before it is turned.
        box = shapes.rotated(box, attributes["rotation"])
    if options.text:
        attributes |= record
    elif key:
        attributes = {key: (record[key],)}
    elif options.needs_captions and not (
        box and (attributes or name is not None or columns.key("class"))
    ):
        raise FieldError(
            f'"caption" is missing. The keys here are {shown(list(record))}. '
            "Name the one with the text with `densecap convert --text FIELD`."
        )
    name = name or (columns.get(record, "class") if options.needs_captions else _class_of(record))
    builder.add_region(row, box, attributes, name, _score(columns, record))


def _class_of(record: Record) -> Any:
    """Return a detection's class by name if it has one, and else by number."""
    given = {plain(key): value for key, value in record.items() if value not in (None, "")}
    values = [given[key] for key in (*CLASS_NAMES, "name", "categoryid", "classid") if key in given]
    names = [value for value in values if isinstance(value, str) and re.search(r"[^\d.]", value)]
    return next(iter(names or values), None)


def _has_own_box(columns: Columns) -> bool:
    """Return whether a list of captions describes a box, as in RefCOCO, and not a whole image."""
    return (columns.has("bbox") or columns.has("left") or bool(columns.box_like_keys)) and bool(
        columns.box_keys
    )


def _is_blank(columns: Columns, record: Record, caption_key: str | None) -> bool:
    keys = [*columns.box_keys, *([caption_key] if caption_key else [])]
    return bool(keys) and all(record[key] in (None, "") for key in keys)


def _score(columns: Columns, record: Record) -> float | None:
    if key := columns.key("score"):
        with suppress(FieldError):  # A column of that name may hold a grade, such as "good".
            return fields.number(record[key], key)
    return None


def _identity(columns: Columns, record: Record, given: Any) -> tuple[ImageId | None, str | None]:
    name = fields.text(columns.get(record, "file"), "the file name").strip()
    if given in (None, ""):
        if not name:
            raise FieldError(f'it has neither "file_name" nor "image_id": {shown(dict(record))}')
        return None, fields.file_name(name)
    if not name and isinstance(given, str) and fields.looks_like_image(given):
        return None, fields.file_name(given)
    return fields.image_id(given), fields.file_name(name) if name else None
