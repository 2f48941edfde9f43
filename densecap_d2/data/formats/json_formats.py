"""Visual Genome, COCO, Karpathy's splits, lists of records, and JSON Lines."""

from pathlib import Path
from typing import Any

from ...errors import InputError
from . import fields
from .builder import TableBuilder
from .columns import columns_of
from .fields import FieldError, parse_each, shown
from .json_file import JsonFile
from .records import add_image, add_phrase, add_record, is_in_split


def read_json(path: Path, builder: TableBuilder, split: str) -> None:
    source = JsonFile(path)
    records = source.numbered("record")
    if not source.is_list:
        if _read_coco(source, builder, split):
            return
        if not (captions := source.texts_by_key()):
            raise InputError(
                f'{path} lists no image. Expected COCO\'s object with "images" and "annotations", '
                'or a list of images with their "regions".'
            )
        records = (
            (f"{path}, {shown(key)}", {"image_id": key, "captions": texts})
            for key, texts in captions.items()
        )
    parse_each(records, lambda record: add_record(builder, record, split))


def _read_coco(source: JsonFile, builder: TableBuilder, split: str) -> bool:
    """Returns whether the file has "images". Karpathy's carry their captions themselves."""
    left_out = set()

    def image(record: Any) -> None:
        given = columns_of(record).get(record, "id")
        image_id = None if given is None else fields.image_id(given)
        if not is_in_split(record, split):
            left_out.add(image_id)
        elif image_id is not None and builder.row(image_id) is not None:
            raise FieldError(f"an earlier image has the id {shown(image_id)} too.")
        else:
            add_image(builder, record)

    def annotation(record: Any) -> None:
        image_id = fields.image_id(columns_of(record).get(record, "image_id"))
        if (row := builder.row(image_id)) is not None:
            add_phrase(builder, row, record)
        elif image_id not in left_out:
            raise FieldError(f'"images" has no image with the id {shown(image_id)}.')

    if not parse_each(source.numbered("image", "images"), image):
        return False
    parse_each(source.numbered("annotation", "annotations"), annotation)
    return True
