"""Finds the names of numbered classes, which some formats keep in a file beside the labels."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from ...errors import InputError
from ...storage.files import stamp
from . import fields
from .builder import TableBuilder
from .fields import FieldError, shown
from .text_file import read_text

SPLIT_FOLDER = re.compile(r"(train|val|valid|validation|dev|test)\d*", re.IGNORECASE)
LISTS = ("classes.txt", "_classes.txt", "*.names", "_darknet.labels")

_INNER_FOLDER = re.compile(rf"labels|obj_\w+_data|{SPLIT_FOLDER.pattern}", re.IGNORECASE)


class ClassNames(NamedTuple):
    """Holds the name of each class number, and the file that gave them, if there is one."""

    by_number: dict[str, str]
    path: Path | None = None

    def of(self, value: Any) -> str:
        """Return a class's name; or its number, if no file names any."""
        if not (number := fields.number(value, "the class")).is_integer():
            raise FieldError(f"the class is {shown(value)}, not a whole number.")
        key = str(int(number))
        if self.path and key not in self.by_number:
            raise FieldError(f"{self.path} has no name for the class {key}. It counts from 0.")
        return self.by_number.get(key, key)


def find_class_names(folder: Path, builder: TableBuilder, top: Path | None = None) -> ClassNames:
    """Return the names in the nearest list or YAML file.

    The search goes up from `folder` as far as `top`, and out of folders such as "labels/train".
    """
    folder, top = folder.resolve(), (top or folder).resolve()
    while True:
        if found := list(_names_in(folder)):
            if other := next((n for n in found if n.by_number != found[0].by_number), None):
                raise InputError(
                    f"{found[0].path} and {other.path} name the classes differently. "
                    "Correct or remove one."
                )
            builder.companions |= {str(each.path): stamp(str(each.path)) for each in found}
            return found[0]
        if not (top in folder.parents or _INNER_FOLDER.fullmatch(folder.name)):
            return ClassNames({})
        folder = folder.parent


def is_names_yaml(path: Path) -> bool:
    """Return whether a file is YAML with the key "names", as YOLO's data.yaml is."""
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    return is_yaml and bool(re.search(r"(?m)(^|[{,] ?)[\"']?names[\"']? *:", read_text(path)))


def has_key_points(names: ClassNames) -> bool:
    """Return whether the file of names is that of a YOLO data set of poses."""
    return names.path is not None and "kpt_shape" in read_text(names.path)


def read_class_names(path: Path) -> ClassNames | None:
    """Return the names in YOLO's YAML file, if it lists them, or in a file of one name a line."""
    if is_names_yaml(path):
        try:  # This loader leaves every value a text, so a class named "no" is not False.
            names = fields.field(yaml.load(read_text(path), yaml.BaseLoader), "names")
        except (FieldError, yaml.YAMLError) as error:
            raise InputError(f"{path}: the class names cannot be read ({error}).") from None
        # Darknet's configs give a list's path here.
        return _numbered(names, path) if isinstance(names, list | dict) else None
    lines = [line.strip() for line in read_text(path).rstrip().split("\n")]
    if "" in lines:
        raise InputError(
            f"{path}, line {lines.index('') + 1}: it is blank, and may or may not count as a "
            "class. Remove the line, or put a name on it."
        )
    return _numbered(lines, path)


def _names_in(folder: Path) -> Iterator[ClassNames]:
    yamls = filter(is_names_yaml, sorted(folder.glob("[!.]*.y*ml")))
    lists = sorted(path for name in LISTS for path in folder.glob(name) if path.name[0] != ".")
    return (names for path in (*yamls, *lists) if (names := read_class_names(path)))


def _numbered(names: list[Any] | dict[str, Any], path: Path) -> ClassNames:
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return ClassNames({str(number): name for number, name in pairs}, path)
