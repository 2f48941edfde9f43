"""Reads JSON and JSON Lines of any size, one record at a time."""

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import ijson

from ...errors import InputError
from .fields import TOO_DEEP
from .text_file import first_characters, open_text, open_utf8, read_text

# Parsed whole, a file takes about six times its size in memory. Larger ones are streamed.
_MAX_WHOLE_BYTES = 32 * 2**20
_MAX_LINE_CHARACTERS = 16 * 2**20


class JsonFile:
    """Gives the records of a JSON file with their places, and streams a large one.

    Attributes:
        is_list: whether the file holds a list, or one record a line. Otherwise it holds an object.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        start = first_characters(path)[0]
        if start not in "[{":
            raise InputError(f"{path}, line 1: this is not JSON, which begins with [ or {{.")
        self._is_lines = start == "{" and self._first_line_is_a_record()
        self.is_list = start == "[" or self._is_lines
        self._is_streamed = path.stat().st_size > _MAX_WHOLE_BYTES

    @cached_property
    def whole(self) -> Any:
        """Return the file's one value, parsed at once whatever its size."""
        return self._parse(read_text(self.path))

    def numbered(self, noun: str, key: str | None = None) -> Iterator[tuple[str, Any]]:
        """Yield the items of the file's list, or of the list under `key`, each after its place.

        There are none if there is no such list.
        """
        if self.is_list != (key is None):
            return
        if self._is_lines:
            with open_text(self.path) as stream:
                for number, line in enumerate(stream, 1):
                    if line.strip():
                        yield f"{self.path}, line {number}", self._parse(line.rstrip(), number)
            return
        if self._is_streamed:
            records = self._stream(f"{key}.item" if key else "item")
        else:
            records = self.whole.get(key) if key else self.whole
            if not isinstance(records, list):
                return
        for count, record in enumerate(records, 1):
            yield f"{self.path}, {noun} {count}", record

    def value(self, key: str) -> Any:
        """Return what the file's object holds under `key`, or None."""
        return next(self._stream(key), None) if self._is_streamed else self.whole.get(key)

    def texts_by_key(self) -> dict[str, list[str]]:
        """Return the file's object if it holds only lists of texts, such as captions by id."""
        return self.whole if not self.is_list and _holds_only_texts(self.whole) else {}

    def _first_line_is_a_record(self) -> bool:
        with open_text(self.path) as stream:
            lines = iter(lambda: stream.readline(_MAX_LINE_CHARACTERS), "")
            try:
                first = json.loads(next(line for line in lines if line.strip()))
            except (RecursionError, ValueError):
                return False
        # A file's one object has only lists and objects in it, or says that it has "images".
        return "images" not in first and any(
            isinstance(v, str | int | float) for v in first.values()
        )

    def _parse(self, text: str, first_line: int = 1) -> Any:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            place = f"{self.path}, line {first_line - 1 + error.lineno}, column {error.colno}"
            raise InputError(f"{place}: this is not valid JSON ({error.msg}).") from None
        except RecursionError:
            raise InputError(f"{self.path}: {TOO_DEEP}") from None
        except ValueError as error:  # An integer has thousands of digits.
            raise InputError(f"{self.path}: {error}.") from None

    def _stream(self, prefix: str) -> Iterator[Any]:
        with open_text(self.path) as text:  # ijson has no limit on nesting, so json tries first.
            try:
                json.loads(text.read(2**20))
            except RecursionError:
                raise InputError(f"{self.path}: {TOO_DEEP}") from None
            except ValueError:
                pass
        count = 0
        with open_utf8(self.path) as stream:
            try:
                for record in ijson.items(stream, prefix, use_float=True):
                    count += 1
                    yield record
            except (ijson.JSONError, UnicodeError) as error:
                place = f"{self.path}, after record {count}"
                raise InputError(f"{place}: this is not valid JSON ({error}).") from None


def _holds_only_texts(value: Any) -> bool:
    return isinstance(value, dict) and all(
        isinstance(texts, list) and texts and isinstance(texts[0], str) for texts in value.values()
    )
