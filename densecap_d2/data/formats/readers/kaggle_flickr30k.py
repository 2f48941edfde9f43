"""Reads Kaggle's results.csv of Flickr30k, which quotes nothing and has one row without a bar."""

import re

from ..builder import TableBuilder
from ..label_file import LabelFile
from .csv_table import add_rows

NAME = "Kaggle's Flickr30k"

_COLUMNS = ("image_name", "comment_number", "comment")
_NUMBER_AND_COMMENT = re.compile(r"\s*(\d+)\s+(\S.*)")


def recognises(file: LabelFile) -> bool:
    """Return whether the file has Kaggle's columns."""
    return file.header_with(*_COLUMNS) is not None


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add rows such as "1000092795.jpg| 0| Two young guys look at their hands ."."""
    header = file.header_with(*_COLUMNS)
    assert header is not None
    number, comment = map(header.cells.index, _COLUMNS[1:])

    def mended(cells: list[str]) -> list[str]:
        is_broken = len(cells) > number and not "".join(cells[comment : comment + 1]).strip()
        if is_broken and (match := _NUMBER_AND_COMMENT.fullmatch(cells[number])):
            cells = cells + [""] * (comment + 1 - len(cells))
            cells[number], cells[comment] = match.groups()
        return cells

    # A program that saves the file again drops the spaces, and quotes as usual.
    is_original = "| " in file.first_lines[header.line - 1]
    add_rows(file, header._replace(has_quotes=not is_original), builder, mended)
