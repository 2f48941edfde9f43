"""One file of labels, parsed as JSON, XML or a table when a reader asks for that."""

from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from ...errors import InputError
from .columns import plain
from .delimited import Header, find_header
from .json_file import JsonFile
from .text_file import first_characters, open_text, read_text

_LINES_BEFORE_HEADER = 50


class LabelFile:
    """Gives the readers what they need to recognise a file, and parses it only once.

    Attributes:
        syntax: "json", "xml" or "text".
        folder: the file's own folder, relative to the folder of labels that the user named.
    """

    def __init__(self, path: Path, folder: str = "") -> None:
        self.path, self.folder = path, folder
        start = first_characters(path)
        # A title such as "[draft] regions" above a table is no list.
        is_list = start[0] == "[" and not start[1:].lstrip()[:1].isalpha()
        self.syntax = "json" if start[0] == "{" or is_list else "xml" if start[0] == "<" else "text"

    @cached_property
    def json(self) -> JsonFile:
        """Return the file as JSON."""
        return JsonFile(self.path)

    def records(self, noun: str = "record") -> Iterator[tuple[str, Any]]:
        """Yield the items of a JSON list, or the file's one object, each after its place."""
        if self.json.is_list:
            yield from self.json.numbered(noun)
        else:
            yield str(self.path), self.json.whole

    @cached_property
    def first(self) -> dict[str, Any]:
        """Return the first of `records` if it is an object, and otherwise an empty one."""
        record = next(self.records(), (None, None))[1] if self.syntax == "json" else None
        return record if isinstance(record, dict) else {}

    def first_filled(self, *keys: str) -> Any:
        """Return the first value under these keys that is not empty, while the records have one.

        A file may begin with images that have no region, and so show nothing of its format.
        """
        for _, record in self.records() if self.syntax == "json" else ():
            values = [record[key] for key in keys if isinstance(record, dict) and key in record]
            if not values or values[0]:
                return values[0] if values else None
        return None

    @cached_property
    def xml(self) -> ElementTree.Element:
        """Return the root element, or one with no tag if the file is not XML."""
        if self.syntax != "xml":
            return ElementTree.Element("")
        try:
            return ElementTree.fromstring(read_text(self.path).lstrip())
        except ElementTree.ParseError as error:
            raise InputError(f"{self.path}: this is not valid XML ({error}).") from None

    @cached_property
    def first_lines(self) -> list[str]:
        """Return the lines among which a header may stand. JSON and XML have none."""
        if self.syntax != "text":
            return []
        with open_text(self.path) as stream:
            return list(islice(stream, _LINES_BEFORE_HEADER))

    @property
    def first_line(self) -> str:
        """Return the first of `first_lines` that is not blank."""
        return next(filter(None, map(str.strip, self.first_lines)), "")

    def header_with(self, *columns: str) -> Header | None:
        """Return the table's header if it has all of these columns, respelled as they are here."""
        wanted = {plain(name): name for name in columns}
        header = find_header(
            self.first_lines, lambda cells: wanted.keys() <= set(map(plain, cells))
        )
        return header and header._replace(cells=[wanted.get(plain(c), c) for c in header.cells])
