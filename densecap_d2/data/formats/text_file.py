"""Opens text files in the encodings that editors and spreadsheets save."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, TextIO

import chardet

from ...errors import InputError, MissingFileError
from ...storage.files import stamp

logger = logging.getLogger(__name__)

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_LEGACY = {"cp1252": "Windows-1252", "cp1251": "Windows-1251", "gb18030": "GBK"}
_ARCHIVES = (b"PK\3\4", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")
# A run of letters, digits and spaces. No character of the encodings above is cut by its ends.
_PHRASE = re.compile(rb"[ 0-9@-\xff]+")
# In a short file, chardet would take a few lone accents for Cyrillic or Chinese.
_NON_LATIN_WORD = re.compile(rb"[\x80-\xff]{3}|(?<![A-Za-z])[\x80-\xff]{2}(?![A-Za-z])")
_PHRASES_EXAMINED = 1000


def read_text(path: Path) -> str:
    """Return the whole text of a file."""
    with open_text(path) as stream:
        return stream.read()


def first_characters(path: Path) -> str:
    """Return the start of the text, after any white space. An empty file is an error."""
    with open_text(path) as stream:
        while chunk := stream.read(4096):
            if start := chunk.lstrip():
                return start
    raise InputError(f"{path} is empty.")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a file as text, with no byte-order mark. Only CR and LF end a line, and read as LF."""
    try:
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise InputError(f"{path} is a pipe or a device. Save it to a file first.")
        with path.open(encoding=_encoding_of(path, *stamp(path))) as stream:
            yield stream
    except FileNotFoundError:
        raise MissingFileError(f"{path.absolute()} does not exist.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError as error:
        raise InputError(
            f"{path} is not text in one encoding ({error}). Save it as UTF-8."
        ) from None


@contextmanager
def open_utf8(path: Path) -> Iterator[Any]:
    """Open a file as an object whose `read` returns its text as UTF-8 bytes."""
    with open_text(path) as stream:
        recoded = SimpleNamespace(read=lambda size: stream.read(size).encode())
        yield stream.buffer if stream.encoding == "utf-8" else recoded


@lru_cache(maxsize=16)
def _encoding_of(path: Path, *_stamp: int) -> str:
    with path.open("rb") as stream:
        start = stream.read(4096)
        if start.startswith(_ARCHIVES):
            raise InputError(f"{path} is an archive or a workbook. Unpack it, or save it as CSV.")
        stream.seek(0)
        phrases = [start] if b"\0" in start[:64] else _non_ascii_phrases(stream)
    sample = b" ".join(phrases)
    known = [*_UNICODE, *(_LEGACY if _NON_LATIN_WORD.search(sample) else ["cp1252"])]
    guess = chardet.detect(sample, include_encodings=known, compat_names=False)
    encoding = guess["encoding"] or "utf-8"
    if encoding in _LEGACY:
        _require_one_encoding(path, phrases, encoding)
        example = phrases[0].decode(encoding, "replace").strip()[:40]
        message = '%s is read as %s: "%s". If that is garbled, save the file as UTF-8.'
        logger.warning(message, path, _LEGACY[encoding], example)
    return encoding


def _non_ascii_phrases(stream: BinaryIO) -> list[bytes]:
    """Return the only parts that show the encoding. Names and numbers would drown them."""
    phrases: dict[bytes, None] = {}
    while len(phrases) < _PHRASES_EXAMINED and (chunk := bytearray(stream.read(2**18))):
        while not chunk[-2:].isascii() and (more := stream.read(64)):
            chunk += more
        if not chunk.isascii():
            phrases |= {bytes(run): None for run in _PHRASE.findall(chunk) if not run.isascii()}
    return list(phrases)


def _require_one_encoding(path: Path, phrases: list[bytes], encoding: str) -> None:
    """Refuse a file with UTF-8 in it, whose letters a legacy encoding would garble."""
    utf8 = [phrase for phrase in phrases if phrase.decode(errors="ignore").encode() == phrase]
    # A short Chinese word is often valid UTF-8 by chance.
    if len(utf8) > (len(phrases) / 2 if encoding == "gb18030" else 0):
        other = next((phrase for phrase in phrases if phrase not in utf8), b"")
        with path.open("rb") as stream:
            line = next(number for number, text in enumerate(stream, 1) if other in text)
        raise InputError(
            f'{path}, line {line}: this is not UTF-8, but "{utf8[0].decode().strip()[:40]}" is. '
            "The file mixes two encodings. Save all of it as UTF-8."
        )
