"""Reads Visual Genome, lists of plain records, JSON Lines, and captions by image."""

from ..builder import TableBuilder
from ..columns import columns_of
from ..fields import parse_each, shown
from ..label_file import LabelFile
from ..records import add_record

NAME = "JSON records"


def recognises(file: LabelFile) -> bool:
    """Return whether the file is a list, one image's record, or an object of lists of texts."""
    return file.syntax == "json" and (
        file.json.is_list or columns_of(file.first).has("file") or bool(file.json.texts_by_key())
    )


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add each record, which is an image with its phrases or a phrase with its image."""
    by_image = [
        (f"{file.path}, {shown(key)}", {"image_id": key, "captions": texts})
        for key, texts in file.json.texts_by_key().items()
    ]
    parse_each(by_image or file.records(), lambda record: add_record(builder, record))
