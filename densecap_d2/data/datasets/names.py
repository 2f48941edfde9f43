"""Matches the image names of a label file with files, or with the names of another label file."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import PurePosixPath
from unicodedata import normalize

from ...errors import InputError
from ..formats.fields import ImageId, image_id, looks_like_image
from ..formats.readers.label_studio import as_uploaded

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")

Parts = tuple[str, ...]
Key = Callable[[str], Hashable]


def match_files(names: Sequence[str], paths: Sequence[str], *, foreign: bool) -> dict[int, int]:
    """Return, for the index of each name that fits one of the files, that file's index.

    A name fits a file whose path ends with it, so a folder in a name must match. A name that fits
    two files is an error. Failing the whole file name, the stem may match.

    Args:
        foreign: the names come from another program, which may have renamed its uploads. Folders
            that all the names begin with then need not match, unless they exist here. The same
            holds for absolute names.
    """
    wanted, files = list(map(_parts, names)), [_parts(os.path.abspath(path)) for path in paths]
    keys: list[Key] = [str, as_uploaded, _stem] if foreign else [str, _stem]
    is_elsewhere = foreign or all(map(_ABSOLUTE.match, names))
    shared = len(os.path.commonprefix([parts[:-1] for parts in wanted])) if is_elsewhere else 0
    for dropped in range(shared + 1):
        if matches := _match([parts[dropped:] for parts in wanted], files, keys, names, paths):
            row, index = next(iter(matches.items()))
            folders = PurePosixPath(os.path.abspath(paths[index])).parents if dropped else ()
            return {} if any(os.path.isfile(top / names[row]) for top in folders) else matches
    return {}


def match_ids(names: Mapping[ImageId, str], truth: Mapping[ImageId, str]) -> dict[ImageId, ImageId]:
    """Return the true id of each image whose file name shows it. Both map ids to file names."""
    by_stem = defaultdict(list)
    for true_id, name in truth.items():
        if parts := _parts(name):
            by_stem[_stem(parts[-1])].append((true_id, parts))
    true_ids = {}
    for given, parts in zip(names, map(_parts, names.values()), strict=True):
        fits = {}
        for true_id, other in by_stem.get(_stem(parts[-1]) if parts else None, ()):
            depth = min(len(parts), len(other))
            if parts[-depth:-1] == other[-depth:-1]:
                fits[true_id] = (parts[-1] == other[-1], depth)
        best = [true_id for true_id, fit in fits.items() if fit == max(fits.values())]
        if len(best) > 1 and given not in best:
            raise _ambiguous(names[given], truth[best[0]], truth[best[1]])
        if len(best) == 1:
            true_ids[given] = best[0]
    if any(given != true_id for given, true_id in true_ids.items()):
        # The two files number their images differently, so an equal id is a coincidence.
        return {given: names[given] for given in names if given in truth} | true_ids
    return true_ids


def _match(
    wanted: list[Parts],
    files: list[Parts],
    keys: Sequence[Key],
    names: Sequence[str],
    paths: Sequence[str],
) -> dict[int, int]:
    """Match by each key of the file name in turn. Longer names choose first."""
    matches: dict[int, int] = {}
    for key in keys:
        free, taken = defaultdict(list), set(matches.values())
        depths = {len(parts) for parts in wanted}
        for index, parts in enumerate(files):
            for depth in depths if index not in taken else ():
                free[parts[-depth:-1], key(parts[-1])].append(index)
        owners: dict[int, int] = {}
        for row in sorted(range(len(wanted)), key=lambda row: -len(wanted[row])):
            if row in matches or not (parts := wanted[row]):
                continue
            fits = free.get((parts[:-1], key(parts[-1])), [])
            unowned = [index for index in fits if index not in owners]
            if len(unowned) > 1:
                raise _ambiguous(names[row], paths[unowned[0]], paths[unowned[1]])
            if unowned:
                matches[row], owners[unowned[0]] = unowned[0], row
            elif fits and key is not str and len(wanted[owners[fits[0]]]) == len(parts):
                raise InputError(
                    f'Both "{names[owners[fits[0]]]}" and "{names[row]}" could be '
                    f"{paths[fits[0]]}. Give the files the names that the labels have."
                )
    return matches


def _ambiguous(name: str, first: str, second: str) -> InputError:
    return InputError(
        f'The name "{name}" is ambiguous: it fits both {first} and {second}. '
        "Put the folder in the name, or give one folder at a time."
    )


def _parts(name: str) -> Parts:
    parts = normalize("NFC", name).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", ".", ".."))


def _stem(name: str) -> Hashable:
    stem = PurePosixPath(name).stem if looks_like_image(name) else name
    return image_id(stem) if stem.strip() else name
