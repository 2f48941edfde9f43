"""Reads a folder that has a label file for each image, at any depth."""

import logging
from pathlib import Path

from ...errors import InputError
from .builder import TableBuilder
from .class_names import is_names_yaml
from .label_file import LabelFile
from .readers import ONE_FILE_AN_IMAGE, yolo

logger = logging.getLogger(__name__)


def folder_of(path: Path) -> Path | None:
    """Return the folder of labels that a path means: itself, or that of YOLO's data.yaml."""
    return path if path.is_dir() else path.parent if is_names_yaml(path) else None


def read_folder(path: Path, builder: TableBuilder) -> str:
    """Read every file that labels one image, and return their format's name."""
    root = path.absolute().parent if path.name == "Sentences" else path
    root = root / "Annotations" if (root / "Annotations").is_dir() else root
    places = [
        place
        for place in sorted(root.rglob("*"))
        if place.suffix.lower() in (".json", ".xml", ".txt", ".jsonl", ".csv")
        and not any(part.startswith(".") for part in place.relative_to(root).parts)
        and not place.is_dir()
    ]
    name, others = "", []
    for place in (place for place in places if place.suffix.lower() in (".json", ".xml")):
        file = LabelFile(place, place.parent.relative_to(root).as_posix())
        if reader := next((each for each in ONE_FILE_AN_IMAGE if each.recognises(file)), None):
            if name not in ("", reader.NAME):
                raise InputError(f"{place} is {reader.NAME}, and the files before it are {name}.")
            reader.read(file, builder)
            name = reader.NAME
        else:
            others.append(place)
    texts = yolo.label_files([place for place in places if place.suffix.lower() == ".txt"])
    if texts and not name:
        yolo.read_files(texts, root, builder)
        return yolo.NAME
    if not name:
        kinds = ", ".join(reader.NAME for reader in (*ONE_FILE_AN_IMAGE, yolo))
        cure = f" To read one file, name it, such as {max(places, key=_size)}." if places else ""
        raise InputError(f"{path} is a folder, and holds no file of these kinds: {kinds}.{cure}")
    if others := others + texts:
        builder.skip("other_file", len(others))
        logger.warning("%d files are not %s, such as %s.", len(others), name, others[0])
    return name


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
