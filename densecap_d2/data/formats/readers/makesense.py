"""Reads the CSV of makesense.ai that has no header. With one, it is an ordinary table."""

from ..builder import TableBuilder
from ..delimited import find_header
from ..fields import looks_like_image
from ..label_file import LabelFile
from .csv_table import add_rows

NAME = "makesense's CSV"

_COLUMNS = ["label", "x", "y", "width", "height", "file_name", "image_width", "image_height"]


def recognises(file: LabelFile) -> bool:
    """Return whether the first row is a label, four numbers, an image's name and its size."""
    return find_header([file.first_line], _is_row) is not None


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add every row, under the header that newer versions write."""
    first = find_header([file.first_line], _is_row)
    assert first is not None
    add_rows(file, first._replace(line=0, cells=_COLUMNS), builder)


def _is_row(cells: list[str]) -> bool:
    numbers = [cell.lstrip("-").replace(".", "") for cell in cells[1:5] + cells[6:]]
    return len(cells) == 8 and looks_like_image(cells[5]) and all(map(str.isdecimal, numbers))
