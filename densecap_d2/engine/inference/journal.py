"""The results of `densecap predict` as they arrive, so that an interrupted run loses none."""

import json
import os
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...data.media.sources import Source
from ...errors import OutputError
from ...storage.files import digest, stamp

Entry = dict[str, Any]


class Journal:
    """Files of JSON Lines, one for each process. Memory holds only the lines' places."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._own = folder / f"{uuid.uuid4().hex}.jsonl"
        self.reload()

    @staticmethod
    def key(source: Source, *more: Any) -> str:
        """Changes with the file, so that a changed one is done again."""
        known = os.path.exists(source.path)
        return digest([os.path.abspath(source.path), known and stamp(source.path), *more])

    def reload(self) -> None:
        self._places: dict[str, dict[int | None, tuple[Path, int]]] = defaultdict(dict)
        for path in sorted(self._folder.glob("*.jsonl")):
            offset = 0
            with path.open("rb") as stream:
                for line in stream:
                    with suppress(KeyError, TypeError, ValueError):  # a kill has cut it short
                        entry = json.loads(line)
                        self._places[entry["key"]][entry["frame"]] = path, offset
                    offset += len(line)

    def frames_done(self, key: str) -> set[int | None]:
        return set(self._places.get(key, ()))

    def add(self, entry: Entry) -> None:
        """It needs a "key", and a "frame" that is None for an image."""
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._own.open("ab") as stream:
                stream.write(json.dumps(entry).encode() + b"\n")
        except OSError as error:
            raise OutputError(f"{self._own} cannot be written: {error.strerror}.") from None

    def entries(self, key: str) -> Iterator[Entry]:
        """By frame, as of the last `reload`."""
        places: Iterable[Any] = sorted(self._places.get(key, {}).items())
        for _, (path, offset) in places:
            with path.open("rb") as stream:
                stream.seek(offset)
                yield json.loads(stream.readline())
