"""Splits CSV and TSV, as spreadsheets save them, into rows and numbers."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import InputError
from .fields import MAX_CAPTION_CHARACTERS, shown
from .text_file import open_text

_DELIMITERS = ",;\t|"
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER = re.compile(r"[+-]?\d*\.?\d+([eE][+-]?\d+)?")


class Header(NamedTuple):
    """Holds a table's column names, with their line (from 1) and the delimiter between them."""

    line: int
    delimiter: str
    cells: list[str]
    has_quotes: bool = True


def find_header(lines: list[str], accepts: Callable[[list[str]], bool]) -> Header | None:
    """Return the first line whose cells `accepts` takes. Titles and notes may stand above it."""
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            reader = csv.reader([line[:50_000]], delimiter=delimiter, skipinitialspace=True)
            cells = [cell.strip() for cell in next(reader, [])]
            while cells and not cells[-1]:
                cells.pop()
            if accepts(cells):
                return Header(number, delimiter, cells)
    return None


def read_rows(path: Path, header: Header) -> Iterator[tuple[int, list[str]]]:
    """Yield each row under the header that is not blank, after the line that it starts on."""
    if header.delimiter == "\t":
        try:
            for _ in _parse(path, header):
                pass
        except InputError:  # Plain TSV has no quoting, so its quotes need not pair up.
            return _parse(path, header._replace(has_quotes=False))
    return _parse(path, header)


def read_json_cells(path: Path, header: Header) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the rows of a table whose cells may hold JSON lists and objects, after their places."""
    for line, cells in read_rows(path, header):
        place = f"{path}, line {line}"
        if cells != header.cells:
            values = [_decoded(cell.strip(), place) for cell in cells]
            yield place, dict(zip(header.cells, values, strict=False))


def _decoded(cell: str, place: str) -> Any:
    try:
        return json.loads(cell) if cell.startswith(("[", "{")) else cell
    except (RecursionError, ValueError):
        if cell.startswith(('[{"', '{"')):
            raise InputError(f"{place}: the cell {shown(cell)} is not valid JSON.") from None
        return cell  # A caption may begin with a bracket.


def _parse(path: Path, header: Header) -> Iterator[tuple[int, list[str]]]:
    with open_text(path) as stream:
        lines, line = islice(stream, header.line, None), 1
        quoting: Any = csv.QUOTE_MINIMAL if header.has_quotes else csv.QUOTE_NONE
        reader = csv.reader(
            lines, delimiter=header.delimiter, strict=True, skipinitialspace=True, quoting=quoting
        )
        try:
            for cells in reader:
                if "".join(cells).strip():
                    yield header.line + line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            if "field limit" not in str(error):
                cause = (
                    f"a quote is left open, or text follows one ({error}). "
                    "Inside quotes, write a quote twice."
                )
            else:
                cause = (
                    f"a cell has more than {csv.field_size_limit():,} characters. "
                    f"The limit for a caption is {MAX_CAPTION_CHARACTERS:,}."
                )
                if reader.line_num > line:
                    cause += " If it should end on this line, its closing quote is missing."
            raise InputError(f"{path}, line {header.line + line}: {cause}") from None


class Numbers:
    """Reads one table's numbers. Its other cells may settle what "1.234" alone leaves open."""

    def __init__(self, delimiter: str, *, in_lists: bool) -> None:
        self._in_lists = in_lists
        self._usual_mark = "," if delimiter == ";" else "."
        self._sure_marks: set[str] = set()
        self._doubts: dict[str, str] = {}

    def read(self, cell: str, place: str) -> str | list[str]:
        """Return the cell with a decimal point, or the numbers of a cell such as "[1, 2, 3, 4]"."""
        if self._in_lists:
            return cell and re.split(r"[\s,]+", cell.strip("[]() "))
        mark = max(".,", key=cell.rfind)
        if mark not in cell:
            return cell
        if not _COULD_BE_THOUSANDS.fullmatch(cell):
            self._sure_marks.add(mark)
        elif mark not in self._doubts:
            readings = f"{cell.replace(mark, '')} or {cell.replace(mark, '.')}"
            self._doubts[mark] = f'{place} is "{cell}", which could be {readings}.'
        number = cell.replace("." if mark == "," else ",", "").replace(",", ".")
        return number if _NUMBER.fullmatch(number) else cell

    def require_certain(self) -> None:
        """Refuse a number that is still ambiguous after the last cell."""
        for mark, doubt in self._doubts.items():
            if mark not in (self._sure_marks or self._usual_mark):
                raise InputError(f"{doubt} Save the numbers without marks for thousands.")
