"""Reads lines of an image's name and its caption, with no header, as Flickr8k's come."""

import re

from .. import fields
from ..builder import TableBuilder
from ..fields import FieldError, parse_each, shown
from ..label_file import LabelFile
from ..text_file import numbered_lines

NAME = "Flickr's captions"

_TOKEN_LINE = re.compile(r"([^\t]+)#\d+\t(.*)", re.DOTALL)
_LINE = re.compile(
    rf'"?([^\t,;|"]+?(?:{"|".join(map(re.escape, fields.IMAGE_ENDINGS))}))(?:#\d+)?"?'
    r"( *[\t,;|]|\s)\s*(.*)",
    re.DOTALL | re.IGNORECASE,
)
# Further columns, or the numbers of a box, show a table that has lost its header.
_COLUMNS = re.compile(r"^[\d.]+([\t,;|]\D|$)|\t|(-?\d[\d.]*[\s,;|]+){3}-?\d")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


def recognises(file: LabelFile) -> bool:
    """Return whether the first line is an image's name and then a caption."""
    return _split(file.first_line) is not None


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add lines such as "1000268201_693b08cb0e.jpg#0<tab>A child in a pink dress ."."""

    def add_line(line: str) -> None:
        if (parts := _split(line)) is None:
            raise FieldError(f"expected an image's name and then a caption: {shown(line)}")
        row = builder.add_image(None, fields.file_name(parts[0]))
        builder.add_phrase(row, None, fields.caption(parts[1].strip()))

    parse_each(numbered_lines(file.path), add_line)


def _split(line: str) -> tuple[str, str] | None:
    if match := _TOKEN_LINE.fullmatch(line):
        return match[1], match[2]
    if not (match := _LINE.fullmatch(line)) or _COLUMNS.search(match[3].strip()[:1000]):
        return None
    quoted = _QUOTED.fullmatch(match[3].strip()) if match[2].strip() else None
    return match[1], quoted[1].replace('""', '"') if quoted else match[3]
