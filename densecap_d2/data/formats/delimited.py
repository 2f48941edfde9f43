"""CSV and TSV as spreadsheets save them, and Flickr's token files."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from ...errors import InputError
from . import fields
from .builder import TableBuilder
from .columns import Columns, plain
from .fields import FieldError, shown
from .numbers import Numbers
from .records import add_record
from .text_file import open_text

_DELIMITERS = ",;\t|"
_LINES_BEFORE_HEADER = 50
_TOKEN_LINE = re.compile(r"([^\t]+)#\d+\t(.*)", re.DOTALL)
_SUMS = ("total", "sum", "grandtotal")


def read_delimited(path: Path, builder: TableBuilder, split: str) -> None:
    with open_text(path) as stream:
        start = list(islice(stream, _LINES_BEFORE_HEADER))
    if _TOKEN_LINE.match("".join(start).lstrip()) and not split:
        _read_tokens(path, builder)
        return
    line, delimiter, header = _find_header(path, start, builder.needs_captions)
    columns, plain_header = Columns(tuple(header)), list(map(plain, header))
    try:
        numbers = Numbers(delimiter, in_lists=len(columns.box_keys) == 1)
        needed = [*columns.box_keys, columns.key("caption"), columns.key("file")]
        length = 1 + max(header.index(key) for key in needed if key)
        for line, cells in _rows(path, line, delimiter):  # noqa: B020 (the error names it)
            if (
                not "".join(cells).strip()
                or list(map(plain, cells[:length])) == plain_header[:length]
            ):
                continue
            if len(cells) < length or "".join(cells[len(header) :]).strip():
                raise FieldError(
                    f"it has {len(cells)} cells, and the header {len(header)}. "
                    f"A cell that holds {delimiter!r} must be in double quotes."
                )
            record: dict[str, Any] = dict.fromkeys(header, "")
            record.update(zip(header, map(str.strip, cells), strict=False))
            if plain(cells[0]) in _SUMS and not columns.get(record, "caption"):
                continue
            for key in columns.box_keys:
                record[key] = numbers.read(record[key], f"{path}, line {line}: {key}")
            add_record(builder, record, split)
    except FieldError as error:
        raise error.at(f"{path}, line {line}") from None
    numbers.require_certain()


def _find_header(path: Path, lines: list[str], needs_captions: bool) -> tuple[int, str, list[str]]:
    """Its line, the delimiter and the cells. Titles and notes may stand above it."""
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            cells = next(
                csv.reader([line[:50_000]], delimiter=delimiter, skipinitialspace=True), []
            )
            while cells and not cells[-1].strip():
                cells.pop()
            columns = Columns(tuple(cells))
            roles = ["caption"] if needs_captions else ["left", "bbox"]
            if any(map(columns.has, roles)) and (columns.has("file") or columns.has("image_id")):
                return number, delimiter, cells
    number, first = next(((n, text) for n, text in enumerate(lines, 1) if text.strip()), (1, ""))
    raise InputError(
        f"{path}, line {number}: found {shown(first.strip())}, which is neither JSON nor a header. "
        'A table needs the columns "file_name" and "caption", and for regions "x", "y", "width" '
        'and "height".'
    )


def _rows(path: Path, header_line: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row under the header, with the line that it starts on."""
    if delimiter == "\t":
        try:
            for _ in _parse(path, header_line, delimiter=delimiter):
                pass
        except InputError:  # plain TSV has no quoting, so its quotes need not pair up
            return _parse(path, header_line, delimiter=delimiter, quoting=csv.QUOTE_NONE)
    return _parse(path, header_line, delimiter=delimiter)


def _parse(path: Path, header_line: int, **dialect: Any) -> Iterator[tuple[int, list[str]]]:
    with open_text(path) as stream:
        lines = islice(stream, header_line, None)
        reader, line = csv.reader(lines, strict=True, skipinitialspace=True, **dialect), 1
        try:
            for cells in reader:
                yield header_line + line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{path}, line {header_line + line}: a quote is left open, or text follows "
                f"one ({error}). Inside quotes, write a quote twice."
            ) from None


def _read_tokens(path: Path, builder: TableBuilder) -> None:
    """Lines such as "1000268201_693b08cb0e.jpg#0<tab>A child in a pink dress ."."""
    with open_text(path) as stream:
        for number, line in enumerate(stream, 1):
            try:
                if found := _TOKEN_LINE.fullmatch(line):
                    row = builder.add_image(None, found[1].strip())
                    builder.add_phrase(row, None, fields.caption(found[2].strip()))
                elif line.strip():
                    raise FieldError(f"expected NAME#NUMBER, a tab and a caption: {shown(line)}")
            except FieldError as error:
                raise error.at(f"{path}, line {number}") from None
