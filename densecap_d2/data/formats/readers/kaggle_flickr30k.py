"""Reads Kaggle's results.csv of Flickr30k, which quotes nothing and has one row without a bar."""

import re

from .. import fields
from ..builder import TableBuilder
from ..fields import FieldError, parse_each, shown
from ..label_file import LabelFile
from ..text_file import read_text

NAME = "Kaggle's Flickr30k"

_HEADER = "image_name| comment_number| comment"
_ROW = re.compile(r"([^|]+)\|\s*\d+(?:\s*\||\s)(.*)")


def recognises(file: LabelFile) -> bool:
    """Return whether the file has Kaggle's header, with its spaces."""
    return file.first_line == _HEADER


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add rows such as "1000092795.jpg| 0| Two young guys look at their hands ."."""

    def add_row(line: str) -> None:
        if line.strip(" |") in ("", _HEADER):
            return
        if not (match := _ROW.fullmatch(line)):
            raise FieldError(f"expected NAME| NUMBER| CAPTION, but found {shown(line)}.")
        row = builder.add_image(None, fields.file_name(match[1]))
        builder.add_phrase(row, None, fields.caption(match[2].strip()))

    lines = enumerate(read_text(file.path).split("\n"), 1)
    parse_each(((f"{file.path}, line {n}", line.strip()) for n, line in lines), add_row)
