"""Keeps the results for many files as they arrive, so that an interrupted run loses none."""

import json
import os
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...errors import OutputError
from ...storage.files import digest, stamp, write_atomically

Entry = dict[str, Any]

_FILE_PATTERN = "[0-9a-f]" * 32 + ".jsonl"


class Journal:
    """Holds an entry for each image or frame, in a file of JSON Lines for each process.

    Memory holds only the lines' places, which `reload` finds. The journals of other settings lie
    beside its folder.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._own_file = self._new_file()

    @staticmethod
    def key(path: str, *more: Any) -> str:
        """Return a key that changes with the file and with `more`, so that it is done again."""
        return digest([os.path.abspath(path), os.path.exists(path) and stamp(path), *more])

    def reload(self) -> None:
        """Find the entries that all processes have added so far."""
        self._places: dict[str, dict[int | None, tuple[Path, int]]] = defaultdict(dict)
        self._line_count = 0
        for path in sorted(self._folder.glob(_FILE_PATTERN)):
            offset = 0
            with path.open("rb") as stream:
                for line in stream:
                    with suppress(KeyError, TypeError, ValueError):  # A kill has cut it short.
                        entry = json.loads(line)
                        self._places[entry["key"]][entry["frame"]] = path, offset
                    offset += len(line)
                    self._line_count += 1

    def add(self, entry: Entry) -> None:
        """Append an entry. It needs a "key", and a "frame" that is None for an image."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._own_file.open("ab") as stream:
                stream.write(_as_line(entry))
        except OSError as error:
            raise OutputError(f"{self._own_file} cannot be written: {error.strerror}.") from None

    def entries(self, key: str) -> Iterator[Entry]:
        """Yield the entries of a key by frame, as of the last `reload`."""
        places: Iterable[Any] = sorted(self._places.get(key, {}).items())
        for _, (path, offset) in places:
            with path.open("rb") as stream:
                stream.seek(offset)
                yield json.loads(stream.readline())

    def keep_only(self, keys: Collection[str]) -> None:
        """Delete the entries of other keys, and the journals of other settings."""
        stale = set(self._folder.parent.glob(f"*/{_FILE_PATTERN}"))
        if self._line_count > sum(len(self._places.get(key, ())) for key in keys):
            with write_atomically(self._new_file()) as stream:
                stream.writelines(_as_line(entry) for key in keys for entry in self.entries(key))
        else:
            stale -= set(self._folder.iterdir() if self._line_count else ())
        for path in stale:
            path.unlink()
            with suppress(OSError):  # The folder goes with its last file.
                path.parent.rmdir()
        self.reload()

    def _new_file(self) -> Path:
        return self._folder / f"{uuid.uuid4().hex}.jsonl"


def _as_line(entry: Entry) -> bytes:
    return json.dumps(entry).encode() + b"\n"
