"""Turns the classes in a detector's file into the names that its boxes are captioned as."""

import logging
import re
from collections.abc import Collection
from pathlib import Path

from ...errors import InputError
from ..formats.class_names import read_class_names

logger = logging.getLogger(__name__)

# A format that needs a class for every box gets one of these where the boxes have none.
_NO_CLASS = ("", "object", "objects", "region", "thing", "item", "bbox", "rectangle")
_NUMBER = re.compile(r"(-?\d+)(\.0+)?")
_CHOICES = (
    "--names takes coco for COCO's ids from 1 to 90, coco80 for its classes from 0 to 79, a file "
    "of names, or none."
)


def names_of_classes(classes: Collection[str], path: Path, names: str) -> dict[str, str | None]:
    """Return the name of each class in the file `path`, or None for one that names nothing.

    Detectors number the same classes differently, so a number's name is never guessed.

    Args:
        names: "coco", "coco80" or a file, which name the numbered classes; "none" to take no
            names at all; or empty, for those that the file itself has.
    """
    if names == "none":
        return dict.fromkeys(classes)
    numbers = {c: str(int(match[1])) for c in classes if (match := _NUMBER.fullmatch(c.strip()))}
    if names and not numbers:
        raise InputError(f"{path} has no numbered classes. Leave out --names {names}.")
    by_number = _by_number(names) if names else dict.fromkeys(numbers.values(), "")
    if unknown := set(numbers.values()) - by_number.keys():
        raise InputError(
            f"{path} has the class {min(unknown, key=int)}, and {names} has no name for it. "
            f"A list counts from 0. {_CHOICES}"
        )
    if numbers and not names:
        logger.warning("The classes of %s are numbers, and are not used. %s", path, _CHOICES)
    texts = {c: by_number[numbers[c]] if c in numbers else c for c in classes}
    texts = {c: " ".join(text.replace("_", " ").split()) for c, text in texts.items()}
    return {c: None if text.casefold() in _NO_CLASS else text for c, text in texts.items()}


def _by_number(names: str) -> dict[str, str]:
    if names in ("coco", "coco80"):
        from ..formats.detections import COCO_NAMES  # It imports PyTorch, which takes seconds.

        pairs = COCO_NAMES.items() if names == "coco" else enumerate(COCO_NAMES.values())
        return {str(number): name for number, name in pairs}
    found = read_class_names(Path(names)) if Path(names).is_file() else None
    if not found or any(re.search('[][{}":]', str(name)) for name in found.by_number.values()):
        raise InputError(
            f'{names} is neither a list with one name a line, nor YAML with "names". {_CHOICES}'
        )
    return found.by_number
