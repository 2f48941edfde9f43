"""Opens text files in the encodings that editors and spreadsheets save."""

import codecs
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TextIO

import chardet

from ...errors import InputError, MissingFileError
from ...storage.files import stamp
from .fields import shown

logger = logging.getLogger(__name__)

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_LEGACY = {"cp1252": "Windows-1252", "cp1251": "Windows-1251", "gb18030": "GBK"}
_ARCHIVES = (b"PK\3\4", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")
# A line ends at punctuation here, since JSON may be all on one. No letter is cut by that.
_LINE = re.compile(rb"[ 0-9@-\xff]+.?", re.DOTALL)
# chardet takes the lone accents of "la città è bella" for Cyrillic.
_NON_LATIN_WORD = re.compile(rb"[\x80-\xff]{3}|(?<![A-Za-z])[\x80-\xff]{2}(?![A-Za-z])")
_XML_DECLARATION = re.compile(rb"\s*<\?xml[^>]*encoding=[\"'](?!utf)([-\w]+)", re.IGNORECASE)


def read_text(path: Path) -> str:
    """Return the whole text of a file."""
    with open_text(path) as stream:
        return stream.read()


def numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each line that is not blank, less the spaces around it, after its place."""
    with open_text(path) as stream:
        for number, line in enumerate(stream, 1):
            if line.strip():
                yield f"{path}, line {number}", line.strip("\n ")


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
        blocks = (block for block in iter(lambda: stream.read(2**18), b"") if not block.isascii())
        # Only these lines show the encoding. Names and numbers would drown them.
        found = (line for block in blocks for line in _LINE.findall(block) if not line.isascii())
        lines = [start] if b"\0" in start[:64] else list(islice(found, 1000))
    sample = b"".join(lines)
    known = [*_UNICODE, *(_LEGACY if _NON_LATIN_WORD.search(sample) else ["cp1252"])]
    guess = chardet.detect(sample, include_encodings=known, compat_names=False)
    if (encoding := guess["encoding"] or "utf-8") in _UNICODE:
        return encoding
    if declared := _XML_DECLARATION.match(start):
        with suppress(LookupError):
            return codecs.lookup(declared[1].decode()).name
    utf8 = [line.decode() for line in lines if line.decode(errors="ignore").encode() == line]
    if len(utf8) > (len(lines) / 2 if encoding == "gb18030" else 0):  # GBK can be so by chance.
        raise InputError(
            f"{path} mixes two encodings: {shown(utf8[0][:-1].strip())} is UTF-8, and other text "
            "is not. Save all of it as UTF-8."
        )
    message = "%s is read as %s: %s. If that is garbled, save the file as UTF-8."
    example = lines[0].decode(encoding, "replace")[:-1].strip()
    logger.warning(message, path, _LEGACY[encoding], shown(example))
    return encoding
