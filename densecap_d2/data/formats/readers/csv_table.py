"""Reads a table with a header and one region, or one caption, in each row."""

from collections.abc import Callable
from typing import Any

from ..builder import TableBuilder
from ..columns import Columns, plain
from ..delimited import Header, Numbers, find_header, read_rows
from ..fields import FieldError
from ..label_file import LabelFile
from ..records import add_record

NAME = "a table"

_SUMS = ("total", "sum", "grandtotal")


def recognises(file: LabelFile) -> bool:
    """Return whether a line names a column for the image, and one for a caption or a box."""
    return find_header(file.first_lines, _is_header) is not None


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add the rows under the header."""
    header = find_header(file.first_lines, _is_header)
    assert header is not None
    add_rows(file, header, builder)


def add_rows(
    file: LabelFile,
    header: Header,
    builder: TableBuilder,
    mend: Callable[[list[str]], list[str]] = list,
    add: Callable[[TableBuilder, dict[str, Any]], None] = add_record,
) -> None:
    """Give `add` each row as `mend` returns it, but not a repeated header or a row of sums."""
    line, delimiter, names, _ = header
    columns = Columns(tuple(names), builder.options.box_format)
    plain_names = list(map(plain, names))
    try:
        numbers = Numbers(delimiter, in_lists=len(columns.box_keys) == 1)
        text = None if builder.options.text else columns.key("caption") or columns.key("class")
        image = columns.key("file") or columns.key("image_id")
        needed = [*columns.box_keys, text, image]
        length = 1 + max(names.index(key) for key in needed if key)
        for line, row in read_rows(file.path, header):
            cells = mend(row)
            if list(map(plain, cells[:length])) == plain_names[:length]:
                continue
            if len(cells) < length or "".join(cells[len(names) :]).strip():
                raise FieldError(
                    f"it has {len(cells)} cells, and the header {len(names)}. "
                    f"A cell that holds {delimiter!r} must be in double quotes."
                )
            record: dict[str, Any] = dict.fromkeys(names, "")
            record.update(zip(names, map(str.strip, cells), strict=False))
            if plain(cells[0]) in _SUMS and not (text and image and record[text] and record[image]):
                continue
            for key in columns.box_keys:
                record[key] = numbers.read(record[key], f"{file.path}, line {line}: {key}")
            add(builder, record)
    except FieldError as error:
        raise error.at(f"{file.path}, line {line}") from None
    numbers.require_certain()


def _is_header(cells: list[str]) -> bool:
    columns = Columns(tuple(cells))
    describes = any(map(columns.has, ("caption", "left", "bbox"))) or columns.box_like_keys
    return bool(describes) and (columns.has("file") or columns.has("image_id"))
