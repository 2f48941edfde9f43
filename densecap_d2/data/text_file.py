"""Text files in the encodings that editors and spreadsheets save."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import InputError, MissingFileError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(path: Path) -> str:
    with open_utf8(path) as stream:
        return str(stream.read().decode())


@contextmanager
def open_utf8(path: Path) -> Iterator[Any]:
    """A binary stream of the file's text as UTF-8, without a byte-order mark."""
    try:
        encoding = _encoding_of(path)
        with path.open("rb") as stream:
            yield stream if encoding == "utf-8" else codecs.EncodedFile(stream, "utf-8", encoding)
    except FileNotFoundError:
        raise MissingFileError(f"{path.absolute()} does not exist.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError as error:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252: {error}.") from None


def _encoding_of(path: Path) -> str:
    with path.open("rb") as stream:
        start = stream.read(4)
        for mark, encoding in _MARKS.items():
            if start.startswith(mark):
                return encoding
        if b"\0" in start[:2]:
            return "utf-16-le" if start[0] else "utf-16-be"
        stream.seek(0)
        try:
            for _ in codecs.iterdecode(iter(lambda: stream.read(2**20), b""), "utf-8"):
                pass
        except UnicodeDecodeError:
            return "cp1252"
    return "utf-8"
