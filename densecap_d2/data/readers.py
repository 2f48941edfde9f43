"""Annotation files, in whichever format their content shows."""

from pathlib import Path

from ..errors import InputError
from . import fields
from .fields import FieldError, field
from .json_file import JsonFile
from .table import RegionTable, TableBuilder


def read_regions(path: Path) -> RegionTable:
    """Read Visual Genome's region descriptions, or COCO-style JSON with captions.

    Nothing is left out here. Training skips what it cannot use, and scoring counts everything.
    """
    source = JsonFile(path)
    table = _read_visual_genome(source) if source.is_list else _read_coco(source)
    if not table:
        raise InputError(
            f"{path} lists no image. Expected Visual Genome's list of images with their "
            '"regions", or COCO\'s object with "images" and "annotations".'
        )
    return table


def _read_visual_genome(source: JsonFile) -> RegionTable:
    builder = TableBuilder()
    for count, record in enumerate(source.records(), 1):
        place = f"{source.path}, image {count}"
        try:
            regions = fields.listed(field(record, "regions"), '"regions"')
            if "id" in record or "image_id" in record or not regions:
                image_id = fields.image_id(field(record, "id", "image_id"))
            else:
                image_id = fields.image_id(field(regions[0], "image_id", "image"))
        except FieldError as error:
            raise error.at(place) from None
        row = builder.add_image(image_id, f"{image_id}.jpg")
        for index, region in enumerate(regions, 1):
            try:
                box = fields.box([field(region, name) for name in ("x", "y", "width", "height")])
                builder.add_region(row, box, fields.text(field(region, "phrase"), "the phrase"))
            except FieldError as error:
                raise error.at(f"{place} (id {image_id}), region {index}") from None
    return builder.build()


def _read_coco(source: JsonFile) -> RegionTable:
    builder = TableBuilder()
    for count, record in enumerate(source.records("images"), 1):
        try:
            image_id = fields.image_id(field(record, "id"))
            if builder.row(image_id) is not None:
                raise FieldError(f"an earlier image has the id {fields.shown(image_id)} too.")
            file_name = fields.text(field(record, "file_name"), "file_name")
            builder.add_image(image_id, file_name, fields.image_size(record))
        except FieldError as error:
            raise error.at(f"{source.path}, image {count}") from None
    for count, record in enumerate(source.records("annotations"), 1):
        try:
            image_id = fields.image_id(field(record, "image_id"))
            if (row := builder.row(image_id)) is None:
                raise FieldError(f'"images" has no image with the id {fields.shown(image_id)}.')
            caption = fields.text(field(record, "caption"), "the caption")
            builder.add_region(row, fields.box(field(record, "bbox")), caption)
        except FieldError as error:
            raise error.at(f"{source.path}, annotation {count}") from None
    return builder.build()
