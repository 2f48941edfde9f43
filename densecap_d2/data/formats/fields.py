"""Takes typed values out of the records of users' files."""

import math
import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from pathlib import PurePath, PurePosixPath
from typing import Any, TypeVar

from ...errors import InputError

# Each limit lies well above what real data sets hold.
MAX_CAPTION_CHARACTERS = 10_000
MAX_COORDINATE = 1e12  # Its square, an area, is still far from the largest float.

ImageId = int | str
Box = tuple[float, float, float, float]

Parsed = TypeVar("Parsed")

IMAGE_ENDINGS = (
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
    ".jxl",
    ".ppm",
    ".pgm",
)
TOO_DEEP = "the JSON is nested too deeply to be read."
_INTEGER = re.compile(r"-?[0-9]{1,30}")
_BOX_HINT = "Boxes are x, y, width, height in pixels."


class FieldError(Exception):
    """Carries a cause without a place. The reader that catches it knows the file and record."""

    def at(self, place: str) -> InputError:
        """Return the error for the user, with its place."""
        return InputError(f"{place}: {self}")


def shown(value: Any) -> str:
    """Return a value as an error message quotes it: short, with invisible characters escaped."""
    text = f'"{value}"' if isinstance(value, str) else "null" if value is None else repr(value)
    text = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text[:61])
    return text if len(text) <= 60 else text[:57] + "..."


def parse_each(records: Iterable[tuple[str, Any]], parse: Callable[[Any], Parsed]) -> list[Parsed]:
    """Parse records that come after their places, and name the place of one that fails."""
    parsed = []
    for place, item in records:
        try:
            parsed.append(parse(item))
        except FieldError as error:
            raise error.at(place) from None
        except RecursionError:
            raise InputError(f"{place}: {TOO_DEEP}") from None
    return parsed


def parse_parts(items: Any, noun: str, parse: Callable[[Any], Parsed]) -> list[Parsed]:
    """Parse the items of a list inside a record, and give the number of one that fails."""
    parsed = []
    for count, item in enumerate(listed(items, f"the list of {noun}s"), 1):
        try:
            parsed.append(parse(item))
        except FieldError as error:
            raise FieldError(f"{noun} {count}: {error}") from None
    return parsed


def columns_side_by_side(record: Any, *names: str) -> list[tuple[Any, ...]]:
    """Return the rows of a record's parallel lists, which must be equally long."""
    lists = [listed(field(record, name) or [], f'"{name}"') for name in names]
    if len(set(map(len, lists))) > 1:
        counts = ", ".join(f"{len(items)} {name}" for items, name in zip(lists, names, strict=True))
        raise FieldError(f"it has {counts}, which cannot be paired.")
    return list(zip(*lists, strict=True))


def field(record: Any, *names: str) -> Any:
    """Return the value under the first of `names` that the record has."""
    if not isinstance(record, dict):
        raise FieldError(f'expected an object with "{names[0]}", but found {shown(record)}.')
    for name in names:
        if name in record:
            return record[name]
    raise FieldError(f'"{names[0]}" is missing. The keys here are {shown(list(record))}.')


def keys(value: Any) -> set[str]:
    """Return the keys of a JSON object. Any other value has none."""
    return set(value) if isinstance(value, dict) else set()


def number(value: Any, name: str, hint: str = "") -> float:
    """Return a finite number, which may be given as text."""
    try:
        parsed = math.nan if isinstance(value, bool) else float(value)
    except (OverflowError, TypeError, ValueError):
        parsed = math.nan
    if not math.isfinite(parsed):
        raise FieldError(f"{name} is {shown(value)}, not a number. {hint}".strip())
    return parsed


def optional_number(value: Any, name: str) -> float | None:
    """Return a finite number, or None for a null."""
    return None if value is None else number(value, name)


def box(values: Any, names: Sequence[str] = ("x", "y", "width", "height")) -> Box:
    """Return four numbers that are not beyond any image."""
    if not isinstance(values, list | tuple) or len(values) != 4:
        raise FieldError(f"the box is {shown(values)}, not four numbers. {_BOX_HINT}")
    a, b, c, d = (number(value, name, _BOX_HINT) for value, name in zip(values, names, strict=True))
    if max(abs(a), abs(b), abs(c), abs(d)) > MAX_COORDINATE:
        raise FieldError(f"the box {shown(values)} is beyond any image. {_BOX_HINT}")
    return a, b, c, d


def caption(value: Any) -> str:
    """Return a text that is within the limit for a caption."""
    phrase = text(value, "the caption")
    if len(phrase) > MAX_CAPTION_CHARACTERS:
        raise FieldError(
            f"the caption has {len(phrase):,} characters. The limit is {MAX_CAPTION_CHARACTERS:,}."
        )
    return phrase


def text(value: Any, name: str) -> str:
    """Return a text. A null is empty, and a whole number is its digits, as spreadsheets save it."""
    if value is None:
        return ""
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise FieldError(f"{name} is {shown(value)}, not text.")
    return str(value)


def listed(value: Any, name: str) -> list[Any]:
    """Return a value that must be a list."""
    if not isinstance(value, list):
        raise FieldError(f"{name} is {shown(value)}, not a list.")
    return value


def mapping(value: Any, name: str) -> dict[str, Any]:
    """Return a value that must be a JSON object."""
    if not isinstance(value, dict):
        raise FieldError(f"{name} is {shown(value)}, not an object.")
    return value


def file_name(value: Any) -> str:
    """Return an image's path with forward slashes."""
    name = text(value, "the file name").strip().replace("\\", "/")
    if not name or "\0" in name:
        raise FieldError(f"the file name {name!r} is empty or holds a null character.")
    return name


def image_id(value: Any) -> ImageId:
    """Return an id in the form in which 42, 42.0, "42" and "0042" are equal."""
    if isinstance(value, str) and (stripped := value.strip()):
        return int(stripped) if _INTEGER.fullmatch(stripped) else stripped
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise FieldError(f"the image's id is {shown(value)}, not a whole number or a name.")


def looks_like_image(name: str) -> bool:
    """Return whether a name ends as an image file's does."""
    return name.strip().lower().endswith(IMAGE_ENDINGS)


def image_named_after(label_file: PurePath) -> str:
    """Return the name of the image for a label file that holds no name. Its ending is a guess."""
    return label_file.stem if looks_like_image(label_file.stem) else f"{label_file.stem}.jpg"


def ids_of_files(names: Sequence[str], taken: Container[object] = ()) -> list[ImageId]:
    """Return each file's stem, as an integer if it is one; or its name if two share a stem."""
    stems = [image_id(PurePosixPath(name).stem.strip() or name) for name in names]
    counts = Counter([*stems, *(n for n, stem in zip(names, stems, strict=True) if n != stem)])
    return [
        stem if counts[stem] == 1 and stem not in taken else name
        for stem, name in zip(stems, names, strict=True)
    ]


def image_size(height: Any, width: Any) -> tuple[int, int]:
    """Return an image's height and width, with 0 where the file gives none."""
    height, width = number(height or 0, "height"), number(width or 0, "width")
    if not (0 <= height < 2**31 and 0 <= width < 2**31):
        raise FieldError(f"an image cannot be {width:g} x {height:g} pixels.")
    return round(height), round(width)
