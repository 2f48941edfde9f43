"""Writes the previews and pictures of `densecap predict`, and deletes those that are outdated."""

import os
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from PIL import Image

from ...data.media.own_pictures import OUTPUT_MARK, has_unsigned_pictures, is_own_picture, signature
from ...errors import OutputError
from ...storage.files import digest, write_atomically
from ...visualization import save_picture
from .journal import Entry

_PREVIEW_SIDE = 800
_LARGE_SIDE = 3072
_END_OF_JPEG = b"\xff\xd9"
_MARK_TEXT = b"densecap predict keeps its own pictures here up to date, and touches no others.\n"
_PARTIAL_PATTERN = ".*." + "[0-9a-f]" * 32 + ".partial"  # A kill in `write_atomically` leaves it.


class OutputFolder:
    """Knows the files of a folder of results. It replaces and deletes only pictures that it wrote.

    Attributes:
        predictions, report: the paths of the two results.
        journals: the folder of the journals.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.predictions, self.report = path / "predictions.json", path / "report.html"
        self.journals = path / ".progress"
        self._previews, self._pictures = path / "previews", path / "pictures"
        _mark(self._previews)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second run out, since each would delete what the other has written."""
        try:
            lock = FileLock(self.journals / "lock", timeout=0).acquire()
        except Timeout:
            raise OutputError(f"Another run is writing to {self.path}. Let it end.") from None
        except OSError as error:
            raise OutputError(f"{self.journals} cannot be written: {error.strerror}.") from None
        with lock:
            yield

    def previews(self, entry: Entry) -> list[str]:
        """Return the relative paths of an entry's preview and, for a large image, its large copy.

        They change with the input file, so the report of an earlier run keeps its own.
        """
        stem = f"{self._previews.name}/{digest([entry['key'], entry['frame']])}"
        is_large = max(entry["width"], entry["height"]) > _PREVIEW_SIDE
        return [f"{stem}.jpg", f"{stem}_large.jpg"] if is_large else [f"{stem}.jpg"]

    def has_previews(self, entry: Entry) -> bool:
        """Return whether an entry's previews are there and whole."""
        return all(_is_whole(self.path / name) for name in self.previews(entry))

    def write_previews(self, entry: Entry, pixels: NDArray[np.uint8]) -> None:
        """Write an image as JPEG, which browsers show, and which travels with the report."""
        preview, *large = (self.path / name for name in self.previews(entry))
        photo = Image.fromarray(pixels)
        if large:
            photo = photo.reduce(-(-max(photo.size) // _LARGE_SIDE))  # A whole factor is fast.
            save_picture(photo, large[0], quality=80, comment=signature(large[0]))
            photo.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE), reducing_gap=1.0)
        save_picture(photo, preview, quality=85, comment=signature(preview))

    def has_pictures(self) -> bool:
        """Return whether an earlier run has left pictures."""
        return any(map(is_own_picture, self._pictures.glob("*.jpg")))

    def write_picture(self, name: str, picture: Image.Image) -> str:
        """Write a picture under a file name, and return its relative path."""
        _mark(self._pictures)
        path = self._pictures / name
        if path.exists() and path.stat().st_size and not is_own_picture(path):
            raise OutputError(f"{path} is not a picture of ours, and is in the way. Move it.")
        save_picture(picture, path, quality=92, subsampling=0, comment=signature(path))
        return f"{self._pictures.name}/{name}"

    def keep_only(self, current: Container[str]) -> None:
        """Delete our previews and pictures whose relative paths are not in `current`."""
        for folder in (self._previews, self._pictures):
            for path in list(folder.glob("*.jpg")):
                if f"{folder.name}/{path.name}" not in current and is_own_picture(path):
                    path.unlink()
            if has_unsigned_pictures(folder):
                _mark(folder, again=True)
        for folder in (self.path, self._previews, self._pictures, *self.journals.glob("*/")):
            for path in list(folder.glob(_PARTIAL_PATTERN)):
                path.unlink()


def _mark(folder: Path, *, again: bool = False) -> None:
    if again or not os.path.exists(folder / OUTPUT_MARK):
        with write_atomically(folder / OUTPUT_MARK) as stream:
            stream.write(_MARK_TEXT)


def _is_whole(jpeg: Path) -> bool:
    try:
        with jpeg.open("rb") as stream:
            stream.seek(-len(_END_OF_JPEG), os.SEEK_END)
            return stream.read() == _END_OF_JPEG
    except OSError:
        return False
