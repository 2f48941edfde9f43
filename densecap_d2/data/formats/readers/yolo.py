"""Reads YOLO's text files: one for each image, with a class and fractions of its sides a line."""

import re
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from .. import fields, shapes
from ..builder import TableBuilder
from ..class_names import LISTS, SPLIT_FOLDER, ClassNames, find_class_names, has_key_points
from ..fields import Box, FieldError, parse_each, shown
from ..label_file import LabelFile
from ..text_file import numbered_lines, read_text

NAME = "YOLO"

_ROW = re.compile(r"^[ \t]*\d[\d.]*([ \t,;]+[-+.\d][-+.\deE]*){4}", re.MULTILINE)
_NOT_LABELS = (*LISTS, "[Rr][Ee][Aa][Dd][Mm][Ee]*")
_FORM = "A line is a class, then centre x, centre y, width and height, each from 0 to 1."


def recognises(file: LabelFile) -> bool:
    """Return whether the first line is a class's number and at least four others, and no more."""
    return bool(_ROW.match(file.first_line)) and not re.search(r"[^-+.\deE\s,;]", file.first_line)


def read(file: LabelFile, builder: TableBuilder) -> None:
    """Add the file's one image."""
    read_files([file.path], file.path.parent, builder)


def label_files(paths: Sequence[Path]) -> list[Path]:
    """Return the text files that hold labels, which leaves out notes and lists of images.

    In a folder that has labels, every file is taken for one unless its name says otherwise. So an
    empty file is an image with no region, and a damaged one is refused.
    """
    paths = [path for path in paths if not any(map(path.match, _NOT_LABELS))]
    labels = {path for path in paths if _ROW.search(read_text(path))}
    folders = {path.parent for path in labels}
    beside = [p for p in paths if p.parent in folders or "labels" in p.parent.parts[-2:]]
    others = [path for path in beside if labels and not SPLIT_FOLDER.fullmatch(path.stem)]
    return sorted(labels.union(others))


def read_files(paths: Sequence[Path], root: Path, builder: TableBuilder) -> None:
    """Add each file's image. A folder such as "train" is its split."""
    builder.units = "width_and_height"

    @cache
    def settings(folder: Path) -> tuple[ClassNames, bool]:
        names = find_class_names(folder, builder, root)
        return names, has_key_points(names)

    def add_line(row: int, names: ClassNames, is_pose: bool, line: str) -> None:
        cells = line.split()
        label, *cells = cells if len(cells) >= 5 else re.split(r"\s*[,;]\s*|\s+", line)
        numbers = [fields.number(c.strip(",;").replace(",", "."), "a value", _FORM) for c in cells]
        box, score = _box_and_score(numbers[:4] if is_pose else numbers, line)
        builder.add_region(row, box, {}, names.of(label.strip(",;")), score)

    def add_file(path: Path) -> None:
        folders = path.parent.relative_to(root).parts
        splits = [match[1] for match in map(SPLIT_FOLDER.fullmatch, folders) if match]
        if builder.takes_split(split := splits[0] if splits else ""):
            # Images lie where their labels do, with "images" in place of "labels".
            folders = folders[1:] if folders[:1] == ("labels",) else folders
            folder = "/".join("images" if name == "labels" else name for name in folders)
            row = builder.add_sole_image(folder, fields.image_named_after(path))
            builder.set_split(row, split)
            parse_each(numbered_lines(path), partial(add_line, row, *settings(path.parent)))

    parse_each(((str(path), path) for path in paths), add_file)


def _box_and_score(numbers: list[float], line: str) -> tuple[Box, float | None]:
    """Read a box or a polygon. A number that is left over after either is a confidence."""
    if len(numbers) < 4 or not all(-0.5 <= number <= 1.5 for number in numbers):
        raise FieldError(f"found {shown(line)}. {_FORM}")
    score = numbers.pop() if len(numbers) % 2 else None
    return shapes.from_centre(numbers) if len(numbers) == 4 else shapes.outline(numbers), score
