"""Holds the rule for every output: a command replaces neither an input nor another's file.

A command calls `require_replaceable` before its work, and `write_output` after it. Beside each
output lies a hidden receipt with the command's name and the file's checksum. By it the command
knows its own earlier output, and whether that has been edited since.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from ..errors import OutputError
from .files import StrPath, write_atomically
from .versions import RECEIPT_FORMAT

RECEIPT_ENDING = ".densecap"


def require_replaceable(
    outputs: Iterable[Path], command: str, *, inputs: Iterable[StrPath | None] = ()
) -> None:
    """Refuse unless each output is absent, is empty, or is still as `command` wrote it.

    Args:
        command: the subcommand that is about to write, such as "convert".
        inputs: the files that it reads, which it may not replace even if it wrote them.
    """
    present = [path for path in outputs if os.path.lexists(path)]
    require_apart(present, inputs)
    for path in present:
        if not (is_own(path, command) or (_is_plain_file(path) and not path.stat().st_size)):
            raise OutputError(
                f"{path} is in the way: `densecap {command}` did not write it, or it has been "
                "changed since. Move or delete it, or choose another output."
            )


def require_apart(outputs: Iterable[Path], inputs: Iterable[StrPath | None]) -> None:
    """Refuse if an output is one of the inputs, under any name or link."""
    present = {identity: path for path in outputs if (identity := _identity(path))}
    for name in inputs if present else ():
        if name and (path := present.get(_identity(name) or (0, 0))):
            raise OutputError(f"{path} is an input, and would be replaced. Choose another output.")


def require_empty_folder(folder: Path, cure: str = "Choose another.") -> None:
    """Refuse unless a folder that a command will fill is absent or empty."""
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise OutputError(f"{folder} exists and is not an empty folder. {cure}")


@contextmanager
def write_output(path: Path, command: str, *, force: bool = False) -> Iterator[BinaryIO]:
    """Write a file whole or not at all, with its receipt.

    Args:
        force: do not check the file that is there, as the caller owns its whole folder.
    """
    with write_atomically(path) as stream:
        yield stream
        stream.flush()
        if not force:  # A file may have appeared, or been edited, during the work.
            require_replaceable([path], command)
        line = _receipt_line(Path(stream.name), command)
        # Until the new file is in place the receipt covers both, so a kill strands neither.
        earlier = _read_receipt(path) if path.exists() else []
        _write_receipt(path, [*earlier, line])
    if earlier:
        _write_receipt(path, [line])


def add_receipt(path: Path, command: str) -> None:
    """Record that `command` wrote a file as it now is, where `write_output` could not write it."""
    _write_receipt(path, [_receipt_line(path, command)])


def remove_output(path: Path, command: str) -> None:
    """Delete an outdated file and its receipt, if the file is still as `command` wrote it."""
    if is_own(path, command):
        try:
            path.unlink()
            receipt_of(path).unlink()
        except OSError as error:
            raise OutputError(f"{path} cannot be deleted: {error.strerror}.") from None


def is_own(path: Path, command: str | None = None) -> bool:
    """Return whether a file is still as `command` wrote it, or by default as any command did."""
    if not (_is_plain_file(path) and (lines := _read_receipt(path))):
        return False
    try:
        return _receipt_line(path, command or lines[-1].rpartition(" ")[2]) in lines
    except OSError:
        return False


def receipt_of(path: Path) -> Path:
    """Return where a file's receipt lies."""
    return path.with_name(f".{path.name}{RECEIPT_ENDING}")


@contextmanager
def locked(folder: Path, lock: str = f".lock{RECEIPT_ENDING}") -> Iterator[None]:
    """Keep a second run out of a folder. The lock ends with the process, however that ends.

    Args:
        lock: the lock file's path in the folder.
    """
    try:
        held = FileLock(folder / lock, timeout=0).acquire()
    except Timeout:
        raise OutputError(f"Another run is writing to {folder}. Let it end.") from None
    except OSError as error:
        raise OutputError(f"{folder} cannot be written to: {error.strerror}.") from None
    with held:
        yield


def _is_plain_file(path: Path) -> bool:
    return os.path.isfile(path) and not os.path.islink(path)


def _identity(path: StrPath) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _receipt_line(path: Path, command: str) -> str:
    with path.open("rb") as stream:
        return f"{RECEIPT_FORMAT} {hashlib.file_digest(stream, 'sha256').hexdigest()} {command}"


def _read_receipt(path: Path) -> list[str]:
    try:
        return receipt_of(path).read_text("ascii", "ignore").splitlines()
    except OSError:
        return []


def _write_receipt(path: Path, lines: list[str]) -> None:
    with write_atomically(receipt_of(path)) as stream:
        stream.write("".join(f"{line}\n" for line in lines).encode())
