"""Writes a photograph's description into the XMP sidecar that photo managers read beside it.

A sidecar hides other metadata: `photo.jpg.xmp` hides `photo.xmp` from Immich, and any sidecar hides
the photograph's own XMP from digiKam. So a new sidecar starts as a copy of what it will hide.
"""

import os
import stat
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ....errors import InputError
from ....storage.files import write_atomically
from ....storage.versions import SIDECAR_FORMAT, require_known_format
from .embedded import read_embedded
from .merging import DESCRIPTION, FORMAT, REGIONS, SUBJECT, merge
from .packet import Packet, tag

MAX_BYTES = 32 * 2**20

_EXTENSION = "photoshop:SidecarForExtension"
# In a RAW file's sidecar these say how to develop that file, and are untrue of the JPEG beside it.
_OF_ONE_FILE = tuple(map(tag, ("crs:", "tiff:Orientation", "dc:format", _EXTENSION)))


class SidecarWriter:
    """Writes the sidecars of many photographs, and lists each of their folders once."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def write(self, photo: Path, description: Mapping[str, Any]) -> None:
        """Bring a photograph's sidecar up to date. A file that is up to date is not written.

        Args:
            description: from `CaptionPredictor.describe`, with the upright "width" and "height".

        Raises:
            InputError: no file was changed. The message gives the cause, and names no folder.
        """
        embedded, orientation = read_embedded(photo)
        path, short = self._sidecar(photo, photo.name), self._sidecar(photo, photo.stem)
        packet, shared = _read(path), None
        if short != path and (packet is None or packet.is_sealed):
            shared = _read(short)
            if packet is None and shared and self._is_only_owner(photo, shared):
                path, packet = short, shared
        is_ours = packet is None or packet.is_sealed
        if packet is None or is_ours:
            packet = Packet()
            packet.adopt(shared or Packet(), lambda key: not key.startswith(_OF_ONE_FILE))
            packet.adopt(embedded)
        elif not packet.has(FORMAT):  # Immich takes each field from the sidecar, once it is there.
            packet.adopt(embedded, lambda key: key in map(tag, (DESCRIPTION, SUBJECT, REGIONS)))
        with _leaving_alone(path):
            merge(packet, description, embedded, orientation)
            if is_ours:
                packet.seal()
            _write(path, packet.to_bytes(), photo)

    def _files_named(self, folder: Path, stem: str) -> list[str]:
        """Return the names of a folder's files that have this stem, in any case."""
        if folder not in self._listings:
            self._listings[folder] = defaultdict(list)
            with suppress(OSError):
                for name in sorted(os.listdir(folder)):
                    self._listings[folder][os.path.splitext(name)[0].casefold()].append(name)
        return self._listings[folder].get(stem.casefold(), [])

    def _sidecar(self, photo: Path, stem: str) -> Path:
        """Return the path of `stem`.xmp, or of `stem`.XMP if only that exists."""
        names = self._files_named(photo.parent, stem)
        is_upper = f"{stem}.XMP" in names and f"{stem}.xmp" not in names
        return photo.with_name(f"{stem}.XMP" if is_upper else f"{stem}.xmp")

    def _is_only_owner(self, photo: Path, short: Packet) -> bool:
        """Return whether `photo.xmp` describes this photograph, and no RAW file or other twin."""
        names = self._files_named(photo.parent, photo.stem)
        return (
            [name for name in names if not name.casefold().endswith(".xmp")] == [photo.name]
            and short.text(_EXTENSION).casefold() in ("", photo.suffix[1:].casefold())
            and not photo.with_name(photo.stem).is_file()
        )


@contextmanager
def _leaving_alone(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path.name} is left alone, as {error}") from None
    except OSError as error:
        cause = error.strerror or str(error).rpartition(": ")[2].removesuffix(".")
        raise InputError(f"{path.name} cannot be read or written ({cause}).") from None


def _read(path: Path) -> Packet | None:
    """Return a sidecar's packet, or None if there is no such file."""
    if not os.path.lexists(path):
        return None
    with _leaving_alone(path):
        if not stat.S_ISREG((status := path.stat()).st_mode) or status.st_size > MAX_BYTES:
            raise InputError(f"it is not a file of at most {MAX_BYTES // 2**20} MiB.")
        packet = Packet(path.read_bytes())
        version = packet.text(FORMAT)
        require_known_format("it", int(version) if version.isdecimal() else 0, SIDECAR_FORMAT)
    return packet


def _write(path: Path, xml: bytes, photo: Path) -> None:
    """Replace a sidecar, with its owner and permissions. A new one gets the photograph's."""
    exists = path.exists()
    if exists and path.read_bytes() == xml:
        return
    status = (path if exists else photo).stat()
    if exists and not status.st_mode & stat.S_IWUSR:
        raise InputError("it is read-only.")
    with write_atomically(path.resolve() if path.is_symlink() else path) as stream:
        with suppress(OSError):  # Only root may give a file away, and some disks have no owners.
            os.fchmod(stream.fileno(), status.st_mode & 0o666 | 0o600)
            os.fchown(stream.fileno(), status.st_uid, status.st_gid)
        stream.write(xml)
