"""Reads RefCOCO and its kin as josiahwang/phraseloceval lists them, with each phrase in words."""

from typing import Any

from .. import fields
from ..builder import TableBuilder
from ..fields import field, parse_each
from ..label_file import LabelFile

NAME = "phraseloceval's JSON"


def recognises(file: LabelFile) -> bool:
    """Return whether a record has an "imageName", a "box", and a "phrase" that is a list."""
    return {"imageName", "box"} <= file.first.keys() and isinstance(file.first.get("phrase"), list)


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add each record as one region."""

    def add_phrase(record: Any) -> None:
        row = builder.add_image(None, fields.file_name(field(record, "imageName")))
        words = fields.parse_parts(field(record, "phrase"), "word", fields.caption)
        builder.add_phrase(row, fields.box(field(record, "box")), fields.caption(" ".join(words)))

    parse_each(file.records(), add_phrase)
