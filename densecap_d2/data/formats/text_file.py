"""Text files in the encodings that editors and spreadsheets save."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TextIO

from ...errors import InputError, MissingFileError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def read_text(path: Path) -> str:
    with open_text(path) as stream:
        return stream.read()


def first_characters(path: Path) -> str:
    """The start of the text, after any white space. An empty file is an error."""
    with open_text(path) as stream:
        while chunk := stream.read(4096):
            if start := chunk.lstrip():
                return start
    raise InputError(f"{path} is empty.")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """The file's text without a byte-order mark. Only CR and LF end a line, and read as LF."""
    try:
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise InputError(f"{path} is a pipe or a device. Save it to a file first.")
        with path.open(encoding=_encoding_of(path)) as stream:
            yield stream
    except FileNotFoundError:
        raise MissingFileError(f"{path.absolute()} does not exist.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError as error:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252: {error}.") from None


@contextmanager
def open_utf8(path: Path) -> Iterator[Any]:
    """Something whose `read` gives the file's text as UTF-8 bytes."""
    with open_text(path) as stream:
        recoded = SimpleNamespace(read=lambda size: stream.read(size).encode())
        yield stream.buffer if stream.encoding == "utf-8" else recoded


def _encoding_of(path: Path) -> str:
    with path.open("rb") as stream:
        start = stream.read(4)
        for mark, encoding in _MARKS.items():
            if start.startswith(mark):
                return encoding
        if start.startswith((b"PK\3\4", b"\x1f\x8b", b"\xd0\xcf")):
            raise InputError(f"{path} is an archive or a workbook. Unpack it, or save it as CSV.")
        if b"\0" in start[:2]:
            return "utf-16-le" if start[0] else "utf-16-be"
        stream.seek(0)
        lines, has_letters = 1, False
        try:
            for text in codecs.iterdecode(iter(lambda: stream.read(2**20), b""), "utf-8"):
                lines, has_letters = lines + text.count("\n"), has_letters or not text.isascii()
        except UnicodeDecodeError as error:
            before = error.object[: error.start]
            if not has_letters and before.isascii():
                return "cp1252"
            # Read as Windows-1252, the letters before this one would all be garbled.
            lines += before.count(b"\n")
            raise InputError(
                f"{path}, line {lines}: the file is UTF-8 up to here, and then it is not."
            ) from None
    return "utf-8"
