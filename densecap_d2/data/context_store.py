"""Keeps the objects of a data set's images on disk. docs/formats.md gives the layout."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..errors import InputError
from ..storage.files import write_atomically
from ..storage.versions import STORE_FORMAT, require_known_format
from ..structures import ObjectContext


class StoreError(InputError):
    """A store is missing, stale or incomplete."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.cause} Run `densecap context --config-file FILE` with this config."


class ContextStore:
    """Holds records of one size in the data set's order, and maps them into memory to read them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            header = json.loads((folder / "header.json").read_text(encoding="utf-8"))
            require_known_format(f"The context store {folder}", header["format"], STORE_FORMAT)
            self.fingerprint: dict[str, Any] = header["fingerprint"]
            self.names: list[str] = header["names"]
            self._length: int = header["images"]
            self._layout = _layout(header["max_objects"], header["feature_width"])
            sizes = [(folder / name).stat().st_size for name in ("records", "done")]
        except FileNotFoundError:
            raise StoreError(f"There is no context store in {folder}.") from None
        except (KeyError, TypeError, UnicodeError, json.JSONDecodeError):
            raise StoreError(f"The header of the context store {folder} is damaged.") from None
        if sizes != [self._length * self._layout.itemsize, self._length]:
            raise StoreError(f"The context store {folder} has been cut short.")
        self._records: np.ndarray | None = None

    @classmethod
    def create(
        cls,
        folder: Path,
        *,
        fingerprint: Mapping[str, Any],
        names: Sequence[str],
        images: int,
        max_objects: int,
        feature_width: int,
    ) -> "ContextStore":
        """Return a new, empty store, in place of any that was there."""
        (folder / "header.json").unlink(missing_ok=True)
        record_size = _layout(max_objects, feature_width).itemsize
        for name, size in (("records", images * record_size), ("done", images)):
            with write_atomically(folder / name) as stream:
                stream.truncate(size)
        header = {
            "format": STORE_FORMAT,
            "fingerprint": fingerprint,
            "names": list(names),
            "images": images,
            "max_objects": max_objects,
            "feature_width": feature_width,
        }
        with write_atomically(folder / "header.json") as stream:
            stream.write(json.dumps(header, indent=1).encode())
        return cls(folder)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_records": None}  # a loader's worker maps the file for itself

    def __getitem__(self, row: int) -> ObjectContext:
        """Return one image's objects, in the original image's pixels."""
        if self._records is None:
            self._records = np.memmap(self.folder / "records", self._layout, mode="r")
        record = self._records[row]
        count = int(record["count"])
        features = torch.from_numpy(record["features"][: count + 1].astype(np.float32))
        stored = features.shape[1] > 0
        return ObjectContext(
            boxes=torch.from_numpy(record["boxes"][:count].copy()),
            scores=torch.from_numpy(record["scores"][:count].copy()),
            names=tuple(self.names[index] for index in record["classes"][:count]),
            features=features[1:] if stored else None,
            image_feature=features[0] if stored else None,
        )

    def missing_rows(self) -> list[int]:
        """Return the images whose objects are not yet stored."""
        return [
            int(row) for row in np.flatnonzero(np.fromfile(self.folder / "done", np.uint8) == 0)
        ]

    def write(self, rows: Mapping[int, ObjectContext | None]) -> None:
        """Store some images' objects, None for an unreadable image, and only then mark them done.

        Several processes may write different rows at once.
        """
        self._write("records", {row: self._encode(objects) for row, objects in rows.items()})
        self._write("done", dict.fromkeys(rows, b"\1"))

    def _encode(self, objects: ObjectContext | None) -> bytes:
        record = np.zeros((), self._layout)
        if objects is not None:
            objects = objects.to(torch.device("cpu"))
            record["count"] = count = len(objects)
            record["boxes"][:count] = objects.boxes.numpy()
            record["scores"][:count] = objects.scores.numpy()
            record["classes"][:count] = [self.names.index(name) for name in objects.names]
            if objects.features is not None and objects.image_feature is not None:
                record["features"][0] = objects.image_feature.numpy()
                record["features"][1 : count + 1] = objects.features.numpy()
        return record.tobytes()

    def _write(self, name: str, rows: Mapping[int, bytes]) -> None:
        with (self.folder / name).open("r+b") as stream:
            for row, encoded in rows.items():
                stream.seek(row * len(encoded))
                stream.write(encoded)
            stream.flush()
            os.fsync(stream.fileno())


def _layout(objects: int, width: int) -> np.dtype:
    return np.dtype(
        [
            ("count", "<i4"),
            ("boxes", "<f4", (objects, 4)),
            ("scores", "<f4", (objects,)),
            ("classes", "<i4", (objects,)),
            ("features", "<f2", (objects + 1, width)),  # the image's first
        ]
    )
