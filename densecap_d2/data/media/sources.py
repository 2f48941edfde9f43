"""Finds the loose images and videos among the files and folders that a command is given."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

from ...errors import InputError
from ...storage.outputs import RECEIPT_ENDING, is_own, receipt_of
from ..formats.fields import ImageId, ids_of_files, looks_like_image
from .own_pictures import OUTPUT_MARK, is_own_picture
from .videos import is_video

logger = logging.getLogger(__name__)

_EXAMPLES = 5


class Source(NamedTuple):
    """Names one input file.

    Attributes:
        path: as the user gave it, or the folder that holds it.
        name: the path from the named folder or file on, which is fit to show to other people.
    """

    path: str
    image_id: ImageId
    name: str = ""


def find_sources(inputs: Sequence[str], *, videos: bool) -> list[Source]:
    """Return the files of `find_paths`, each with its id and its name."""
    found = _find(inputs, videos)
    names = {key: Path(key).relative_to(parent).as_posix() for key, (_, parent) in found.items()}
    ids = ids_of_files(_from_common_folder(list(found)))
    paths = (path for path, _ in found.values())
    return [Source(*row) for row in zip(paths, ids, _distinct(names), strict=True)]


def find_paths(inputs: Sequence[str], *, videos: bool) -> list[str]:
    """Return the files that are named, whatever they are, and the images in the named folders.

    Folders are searched at any depth. A warning counts what was passed over in each, except the
    pictures that our own commands drew. XMP sidecars are passed over even where they are named.
    """
    return [path for path, _ in _find(inputs, videos).values()]


def _find(inputs: Sequence[str], videos: bool) -> dict[str, tuple[str, str]]:
    """Return by absolute path each file's path as given, and the folder that holds its input."""
    found: dict[str, tuple[str, str]] = {}
    for named in map(_without_tilde, filterfalse(_is_sidecar, inputs)):
        parent = os.path.dirname(os.path.abspath(named))
        for path in _walk(named, videos) if os.path.isdir(named) else [named]:
            found.setdefault(os.path.abspath(path), (path, parent))
    if not any(map(os.path.exists, found)):
        cause = "does not exist" if found else "holds no image"
        raise InputError(f"{next(iter(found), inputs[0])} {cause}.")
    return found


def _is_sidecar(path: str) -> bool:
    return path.lower().endswith(".xmp")


def _without_tilde(path: str) -> str:
    """Expand a leading tilde, which not every shell does in `make demo IMAGES=~/photos`."""
    return path if os.path.exists(path) else os.path.expanduser(path)


def _from_common_folder(paths: Sequence[str]) -> list[str]:
    root = os.path.commonpath([os.path.dirname(path) for path in paths])
    return [Path(path).relative_to(root).as_posix() for path in paths]


def _distinct(names: Mapping[str, str]) -> list[str]:
    """Return each absolute path's name, with more of its folders where two have the same."""
    paths_by_name = defaultdict(list)
    for path, name in names.items():
        paths_by_name[name].append(path)
    longer: dict[str, str] = {}
    for paths in paths_by_name.values():
        if len(paths) > 1:
            longer.update(zip(paths, _from_common_folder(paths), strict=True))
    return [longer.get(path, name) for path, name in names.items()]


def _walk(top: str, videos: bool) -> Iterator[str]:
    other_files: Counter[str] = Counter()
    other_folders: dict[str, list[str]] = defaultdict(list)
    walk = os.walk(top, onerror=lambda error: other_folders["unreadable"].append(error.filename))
    for folder, subfolders, names in walk:
        subfolders.sort()
        for name in list(subfolders):
            path = os.path.join(folder, name)
            if name.startswith(".") or os.path.islink(path):
                subfolders.remove(name)
                other_folders["hidden" if name.startswith(".") else "symlinked"].append(path)
        holds_our_output = folder != top and OUTPUT_MARK in names
        marks = {name for name in names if name[0] == "." and name.endswith(RECEIPT_ENDING)}
        for name in filterfalse(_is_sidecar, sorted(set(names) - marks)):
            path = os.path.join(folder, name)
            if name.startswith("."):
                other_files["hidden"] += 1
            elif not (looks_like_image(name) or (videos and is_video(name))):
                other_files[os.path.splitext(name)[1].lower() or "with no ending"] += 1
            elif marks and receipt_of(Path(name)).name in marks and is_own(Path(path)):
                continue  # A command drew it.
            elif not (holds_our_output and is_own_picture(Path(path))):
                yield path
    _warn_of_passed_over(top, other_files, other_folders)


def _warn_of_passed_over(top: str, files: Counter[str], folders: Mapping[str, list[str]]) -> None:
    if files:
        kinds = [f"{count} {kind}" for kind, count in files.most_common()]
        logger.warning("%s: passed over %d file(s): %s.", top, files.total(), _first_few(kinds))
    for kind, paths in folders.items():
        cure = "" if kind == "unreadable" else " Name one as an input to have it read."
        message = "%s: passed over %d %s folder(s): %s.%s"
        logger.warning(message, top, len(paths), kind, _first_few(paths), cure)


def _first_few(texts: Sequence[str]) -> str:
    return ", ".join(texts[:_EXAMPLES]) + (" and more" if len(texts) > _EXAMPLES else "")
