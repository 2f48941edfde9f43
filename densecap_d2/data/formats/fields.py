"""Typed values out of the records of users' files."""

import math
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from pathlib import PurePosixPath
from typing import Any, TypeVar

from ...errors import InputError

# Each limit lies well above what real data sets hold.
MAX_CAPTION_CHARACTERS = 10_000
MAX_COORDINATE = 1e12  # Its square, an area, is still far from the largest float.

ImageId = int | str
Box = tuple[float, float, float, float]

Parsed = TypeVar("Parsed")

_IMAGE_ENDINGS = (
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".webp",
    ".tif",
    ".tiff",
    ".bmp",
    ".gif",
    ".avif",
    ".heic",
    ".heif",
    ".hif",
    ".ppm",
    ".pgm",
)
_INTEGER = re.compile(r"-?[0-9]{1,30}")
_BOX_HINT = "Boxes are x, y, width, height in pixels."


class FieldError(Exception):
    """A cause without a place. The reader that catches it knows the file and the record."""

    def at(self, place: str) -> InputError:
        return InputError(f"{place}: {self}")


def shown(value: Any) -> str:
    text = f'"{value}"' if isinstance(value, str) else "null" if value is None else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def parse_each(records: Iterable[tuple[str, Any]], parse: Callable[[Any], Parsed]) -> list[Parsed]:
    """Parse records that come after their places, and name the place of one that fails."""
    parsed = []
    for place, item in records:
        try:
            parsed.append(parse(item))
        except FieldError as error:
            raise error.at(place) from None
    return parsed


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


def box(values: Any, names: Sequence[str] = ("x", "y", "width", "height")) -> Box:
    if not isinstance(values, list | tuple) or len(values) != 4:
        raise FieldError(f"the box is {shown(values)}, not four numbers. {_BOX_HINT}")
    a, b, c, d = (number(value, name, _BOX_HINT) for value, name in zip(values, names, strict=True))
    if max(abs(a), abs(b), abs(c), abs(d)) > MAX_COORDINATE:
        raise FieldError(f"the box {shown(values)} is beyond any image. {_BOX_HINT}")
    return a, b, c, d


def caption(value: Any) -> str:
    found = text(value, "the caption")
    if len(found) > MAX_CAPTION_CHARACTERS:
        raise FieldError(
            f"the caption has {len(found):,} characters. The limit is {MAX_CAPTION_CHARACTERS:,}."
        )
    return found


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
    """42, 42.0, "42" and "0042" name the same image."""
    if isinstance(value, str) and (stripped := value.strip()):
        return int(stripped) if _INTEGER.fullmatch(stripped) else stripped
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise FieldError(f"the image's id is {shown(value)}, not a whole number or a name.")


def looks_like_image(name: str) -> bool:
    return name.strip().lower().endswith(_IMAGE_ENDINGS)


def ids_of_files(names: Sequence[str], taken: Container[object] = ()) -> list[ImageId]:
    """Each file's stem, as an integer where it is one; its whole name where two share a stem."""
    stems = [image_id(PurePosixPath(name).stem.strip() or name) for name in names]
    counts = Counter([*stems, *(n for n, stem in zip(names, stems, strict=True) if n != stem)])
    return [
        stem if counts[stem] == 1 and stem not in taken else name
        for stem, name in zip(stems, names, strict=True)
    ]


def image_size(height: Any, width: Any) -> tuple[int, int]:
    """0 where there is none."""
    height, width = number(height or 0, "height"), number(width or 0, "width")
    if not (0 <= height < 2**31 and 0 <= width < 2**31):
        raise FieldError(f"an image cannot be {width:g} x {height:g} pixels.")
    return round(height), round(width)
