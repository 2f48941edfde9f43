"""Typed values out of the records of users' files."""

import math
import re
from typing import Any

from ..errors import InputError

ImageId = int | str
Box = tuple[float, float, float, float]

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,30}")
_BOX_HINT = "Boxes are x, y, width, height in pixels."


class FieldError(Exception):
    """A cause without a place. The reader that catches it knows the file and the record."""

    def at(self, place: str) -> InputError:
        return InputError(f"{place}: {self}")


def shown(value: Any) -> str:
    text = f'"{value}"' if isinstance(value, str) else "null" if value is None else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def field(record: Any, *names: str) -> Any:
    """The value under the first of `names` that the record has."""
    if not isinstance(record, dict):
        raise FieldError(f'expected an object with "{names[0]}", but found {shown(record)}.')
    for name in names:
        if name in record:
            return record[name]
    raise FieldError(f'"{names[0]}" is missing. The keys here are {shown(list(record))}.')


def number(value: Any, name: str, hint: str = "") -> float:
    try:
        found = math.nan if isinstance(value, bool) else float(value)
    except (OverflowError, TypeError, ValueError):
        found = math.nan
    if not math.isfinite(found):
        raise FieldError(f"{name} is {shown(value)}, not a number. {hint}".strip())
    return found


def box(values: Any) -> Box:
    if not isinstance(values, list | tuple) or len(values) != 4:
        raise FieldError(f"the box is {shown(values)}, not four numbers. {_BOX_HINT}")
    x, y, width, height = values
    return (
        number(x, "x", _BOX_HINT),
        number(y, "y", _BOX_HINT),
        number(width, "width", _BOX_HINT),
        number(height, "height", _BOX_HINT),
    )


def text(value: Any, name: str) -> str:
    """A null is an empty text, and a whole number is its digits, as a spreadsheet saves "42"."""
    if value is None:
        return ""
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise FieldError(f"{name} is {shown(value)}, not text.")
    return str(value)


def listed(value: Any, name: str) -> list[Any]:
    if not isinstance(value, list):
        raise FieldError(f"{name} is {shown(value)}, not a list.")
    return value


def image_id(value: Any) -> ImageId:
    """42, 42.0 and "42" name the same image."""
    if isinstance(value, str) and (stripped := value.strip()):
        return int(stripped) if _INTEGER.fullmatch(stripped) else stripped
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise FieldError(f"the image's id is {shown(value)}, not a whole number or a name.")


def image_size(record: Any) -> tuple[int, int]:
    """Height and width; 0 where the record gives none."""
    height, width = (number(record.get(name) or 0, name) for name in ("height", "width"))
    if not (0 <= height < 2**31 and 0 <= width < 2**31):
        raise FieldError(f"an image cannot be {width:g} x {height:g} pixels.")
    return round(height), round(width)
