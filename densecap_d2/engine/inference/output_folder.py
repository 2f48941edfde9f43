"""Writes the previews and pictures of a folder of results, and deletes the outdated ones."""

import os
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...data.media.own_pictures import OUTPUT_MARK, is_own_picture, signature
from ...data.media.sources import Source
from ...data.media.videos import is_video
from ...errors import OutputError
from ...storage.files import StrPath, as_file_name, digest, write_atomically
from ...storage.outputs import add_receipt, locked, receipt_of, require_replaceable
from ...visualization import encode_picture
from .journal import Entry

_PREVIEW_SIDE = 800
_LARGE_SIDE = 3072
_END_OF_JPEG = b"\xff\xd9"
_MARK_TEXT = b"densecap keeps its own pictures here up to date, and touches no others.\n"
_PARTIAL_PATTERN = ".*." + "[0-9a-f]" * 32 + ".partial"  # A kill in `write_atomically` leaves it.


class OutputFolder:
    """Knows the files of a folder of results. It replaces and deletes only pictures that it wrote.

    Attributes:
        predictions, report: the paths of the two results.
        journals: the folder of the journals.
    """

    def __init__(
        self, path: Path, command: str = "predict", results: str = "predictions.json"
    ) -> None:
        self.path, self.command = path, command
        self.predictions, self.report = path / results, path / "report.html"
        self.journals = path / ".progress"
        self._previews, self._pictures = path / "previews", path / "pictures"

    def require_room(
        self, sources: Sequence[Source], *, pictures: bool, inputs: Iterable[StrPath | None] = ()
    ) -> None:
        """Refuse if the run would replace or delete an input, or a file that it did not write.

        Args:
            pictures: whether it will draw pictures.
            inputs: the files that it reads besides the sources.
        """
        self._add_missing_receipts()
        require_replaceable([self.predictions, self.report], self.command, inputs=inputs)
        folders = {self._previews.resolve(), self._pictures.resolve()}
        for path in (Path(source.path).resolve() for source in sources):
            if path.parent in folders and is_own_picture(path):
                raise OutputError(f"{path} is an input, and would be lost. Choose another output.")
        if pictures:
            names = {as_file_name(str(s.image_id)): is_video(s.path) for s in sources}
            for path in self._pictures.glob("*.jpg"):
                # A picture is NUMBER_NAME.jpg, and that of a video's frame NUMBER_NAME_FRAME.jpg.
                parts = re.fullmatch(r"[0-9]+_((.*?)(?:_[0-9]+)?)", path.stem)
                if parts and (parts[1] in names or names.get(parts[2])):
                    _require_own_picture(path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second run out, since each would delete what the other has written."""
        with locked(self.path, f"{self.journals.name}/lock"):
            _mark(self._previews)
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
            _write_signed(photo, large[0], quality=80)
            photo.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE), reducing_gap=1.0)
        _write_signed(photo, preview, quality=85)

    def has_pictures(self) -> bool:
        """Return whether an earlier run has left pictures."""
        return any(map(is_own_picture, self._pictures.glob("*.jpg")))

    def write_picture(self, name: str, picture: Image.Image) -> str:
        """Write a picture under a file name, and return its relative path."""
        _mark(self._pictures)
        path = self._pictures / name
        _require_own_picture(path)
        _write_signed(picture, path, quality=92, subsampling=0)
        return f"{self._pictures.name}/{name}"

    def keep_only(self, current: Container[str]) -> None:
        """Delete our previews and pictures whose relative paths are not in `current`."""
        for folder in (self._previews, self._pictures):
            for path in list(folder.glob("*.jpg")):
                if f"{folder.name}/{path.name}" not in current and is_own_picture(path):
                    path.unlink()
        for folder in (self.path, self._previews, self._pictures, *self.journals.glob("*/")):
            for path in list(folder.glob(_PARTIAL_PATTERN)):
                path.unlink()

    def _add_missing_receipts(self) -> None:
        """Take over the results of a folder that `predict` filled before outputs had receipts."""
        mark = self._previews / OUTPUT_MARK
        if not mark.is_file() or mark.read_bytes() == _MARK_TEXT:
            return
        results = [path for path in (self.predictions, self.report) if path.is_file()]
        # The report was written last, so predictions that are newer have been edited.
        if results and results[0].stat().st_mtime > results[-1].stat().st_mtime:
            del results[0]
        for path in results:
            if not receipt_of(path).exists():
                add_receipt(path, "predict")


def _require_own_picture(path: Path) -> None:
    if not is_own_picture(path):
        require_replaceable([path], "predict")


def _write_signed(picture: Image.Image, path: Path, **options: Any) -> None:
    with write_atomically(path, sync=False) as stream:
        stream.write(encode_picture(picture, path, comment=signature(path), **options))


def _mark(folder: Path) -> None:
    if not os.path.isfile(mark := folder / OUTPUT_MARK) or mark.read_bytes() != _MARK_TEXT:
        with write_atomically(mark) as stream:
            stream.write(_MARK_TEXT)


def _is_whole(jpeg: Path) -> bool:
    try:
        with jpeg.open("rb") as stream:
            stream.seek(-len(_END_OF_JPEG), os.SEEK_END)
            return stream.read() == _END_OF_JPEG
    except OSError:
        return False
