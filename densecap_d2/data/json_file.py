"""JSON files of any size, read one record at a time."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ijson

from ..errors import InputError
from .text_file import open_utf8, read_text

# Parsed whole, a file takes about six times its size in memory. Larger ones are streamed.
_MAX_WHOLE_BYTES = 32 * 2**20


class JsonFile:
    """
    Attributes:
        is_list: whether the file holds a list. Otherwise it holds an object.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with open_utf8(path) as stream:
            start = stream.read(4096).lstrip()[:1]
        if start not in (b"[", b"{"):
            cause = "it does not begin with [ or {" if start else "it is empty"
            raise InputError(f"{path} is not a JSON list or object: {cause}.")
        self.is_list = start == b"["
        self._whole = self._parse() if path.stat().st_size <= _MAX_WHOLE_BYTES else None

    def records(self, key: str | None = None) -> Iterator[Any]:
        """The items of the file's list, or of the list under `key`. None, if there is no such."""
        if self._whole is None:
            yield from self._stream(f"{key}.item" if key else "item")
        elif self.is_list == (key is None):
            found = self._whole.get(key) if key else self._whole
            yield from found if isinstance(found, list) else ()

    def _parse(self) -> Any:
        try:
            return json.loads(read_text(self.path))
        except json.JSONDecodeError as error:
            place = f"{self.path}, line {error.lineno}, column {error.colno}"
            raise InputError(f"{place}: this is not valid JSON ({error.msg}).") from None
        except RecursionError:
            raise InputError(f"{self.path}: the JSON is nested too deeply.") from None
        except ValueError as error:  # an integer of thousands of digits
            raise InputError(f"{self.path}: {error}.") from None

    def _stream(self, prefix: str) -> Iterator[Any]:
        count = 0
        with open_utf8(self.path) as stream:
            try:
                for record in ijson.items(stream, prefix, use_float=True):
                    count += 1
                    yield record
            except (ijson.JSONError, UnicodeError) as error:
                place = f"{self.path}, after record {count}"
                raise InputError(f"{place}: this is not valid JSON ({error}).") from None
