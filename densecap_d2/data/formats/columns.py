"""Finds what a table's headers, or a JSON object's keys, mean."""

import re
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any

from . import fields, shapes
from .fields import Box, FieldError, shown

# The names have no case, spaces or punctuation. A role's first name wins over its others.
_NAMES = {
    "file": "filename file image imagename imagepath imagefile path filepath",
    "image_id": "imageid cocoid",
    "id": "id",
    "caption": "caption phrase description text sentence comment raw",
    "class": "classname labelname categoryname class category label",
    "score": "score confidence",
    "regions": "regions annotations",
    "captions": "captions sentences",
    "split": "split",
    "bbox": "bbox box",
    "bbox_mode": "bboxmode",
    "left": "x xmin x1 left",
    "top": "y ymin y1 top",
    "right": "xmax x2 right",
    "bottom": "ymax y2 bottom",
    "width": "width w",
    "height": "height h",
    "image_width": "imagewidth",
    "image_height": "imageheight",
}
CAPTION_NAMES = ("caption", "phrase", "description", "text", "sentence", "transcription")
CLASS_NAMES = tuple(_NAMES["class"].split())

_FROM_ZERO = {"x0": "xmin", "y0": "ymin", "x1": "xmax", "y1": "ymax"}
_PREFIXED = re.compile(r"b?box(x|y|w|h|width|height|[xy](?:min|max|[012])|left|top|right|bottom)")
_IMAGE_SIZE = {"width": "imagewidth", "height": "imageheight"}
_CENTRES = {"cx", "xc", "xcenter", "xcentre", "centerx", "centrex"}
_BOX_WORD = re.compile(
    r"(b|bnd|bounding)?box(es)?(2d)?|bb|rect(angle)?s?|roi|polygons?|[xy](tl|br)"
)
_AXIS_WORD = re.compile(r"(start|end|min|max|tl|br|ul|lr)?[xy](start|end|left|right|top|bottom)?")
_FOUR_NUMBERS = re.compile(r"[\[( ]*-?[\d.]+(?:[\])]*[,; ][,; \[(]*-?[\d.]+){3,}[\]) ]*")
_BOX_IN_CELL = re.compile(r"""[\[{].*?["'](x|x_?min|x1|left|b?box(es)?)["'] *: *[-\d\[]""")
_EXPECTED = "A box is x, y, width, height; or xmin, ymin, xmax, ymax; or x1, y1, x2, y2."

Record = Mapping[str, Any]


def plain(header: str) -> str:
    """Return one spelling for "File Name" and "fileName", and for "x" and "x (px)"."""
    return re.sub(r"[(\[](px|pixels?)[)\]]|[\W_]", "", header.casefold())


class Columns:
    """Gives each of a record's keys its role, such as "file", "caption" or "left".

    Args:
        box_format: "xywh" or "xyxy" for a list of four numbers, which may then have any key that
            names a box.
    """

    def __init__(self, keys: tuple[str, ...], box_format: str = "") -> None:
        self.keys, self._box_format = keys, box_format
        names = [plain(key) for key in keys]
        prefixed = {name: match[1] for name in names if (match := _PREFIXED.fullmatch(name))}
        if prefixed and {"x", "xmin", "x0", "x1", "left"}.isdisjoint(names):
            names = [(_IMAGE_SIZE | prefixed).get(name, name) for name in names]
        self._plain = [_FROM_ZERO.get(name, name) for name in names] if "x0" in names else names
        self._by_role: dict[str, str | None] = {}

    def has(self, role: str) -> bool:
        """Return whether any key has this role."""
        return not set(_NAMES[role].split()).isdisjoint(self._plain)

    def key(self, role: str) -> str | None:
        """Return the key that has this role. Two such keys are an error."""
        if role not in self._by_role:
            names, pairs = _NAMES[role].split(), list(zip(self.keys, self._plain, strict=True))
            keys = [key for wanted in names for key, name in pairs if name == wanted]
            if role in ("class", "score"):
                keys = keys[:1]
            elif role in ("file", "caption"):
                keys = [key for key, name in pairs if name == names[0]] or keys
            if len(keys) > 1:
                first, second = sorted(keys, key=self.keys.index)[:2]
                cure = ", or choose with `densecap convert --text FIELD`" * (role == "caption")
                raise FieldError(
                    f'both "{first}" and "{second}" could be the {role}. Rename one{cure}.'
                )
            self._by_role[role] = keys[0] if keys else None
        return self._by_role[role]

    def get(self, record: Record, role: str) -> Any:
        """Return the record's value for this role, or None."""
        return None if (key := self.key(role)) is None else record[key]

    @cached_property
    def box_like_keys(self) -> list[str]:
        """Return the keys whose names speak of a box, whether or not they are understood."""
        words = {key: re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", key) for key in self.keys}
        boxes, axes = (
            [key for key in self.keys if any(pattern.fullmatch(w.lower()) for w in words[key])]
            for pattern in (_BOX_WORD, _AXIS_WORD)
        )
        return boxes or (axes if len(axes) > 1 else [])

    @cached_property
    def box_keys(self) -> tuple[str, ...]:
        """Return no key, the one that holds a list, or those of four numbers."""
        if key := self.key("bbox"):
            return (key,)
        if not any(map(self.has, ("left", "top", "right", "bottom"))):
            if not _CENTRES.isdisjoint(self._plain):
                raise FieldError(f"the boxes are given by their centres. {_EXPECTED}")
            named = self.box_like_keys if self._box_format else []
            return tuple(named) if len(named) == 1 else ()
        # Beside corners, "width" and "height" are often the image's.
        has_corners = self.has("right") or self.has("bottom")
        far = ("right", "bottom") if has_corners else ("width", "height")
        keys = {role: self.key(role) for role in ("left", "top", *far)}
        if absent := [role for role, key in keys.items() if key is None]:
            raise FieldError(f"the box has no {absent[0]}. {_EXPECTED}")
        return tuple(filter(None, keys.values()))

    def box(self, record: Record) -> Box | None:
        """Return the record's box as x, y, width, height, or None if nothing in it is a box."""
        if not (keys := self.box_keys):
            self.require_no_box(record)
            return None
        if len(keys) == 1:
            values, mode = record[keys[0]], self.get(record, "bbox_mode")
            if mode not in (None, 0, 1):
                raise FieldError(f"bbox_mode is {shown(mode)}, not 0 (corners) or 1 (with a size).")
            corners = self._box_format == "xyxy" or (not self._box_format and mode == 0)
            return shapes.from_corners(values) if corners else fields.box(values)
        corners = self._box_format == "xyxy" or (not self._box_format and self.key("right"))
        return (shapes.from_corners if corners else fields.box)([record[key] for key in keys], keys)

    def require_no_box(self, record: Record) -> None:
        """Refuse to take a record for a whole image's caption if it seems to have a box."""
        keys = [key for key in self.box_like_keys if re.search(r"\d", str(record[key]))]
        if keys := keys or [key for key in self._unread_keys if _holds_box(record[key])]:
            raise FieldError(
                f"{', '.join(map(shown, keys))} may hold a box, in a form that is not known. "
                f"{_EXPECTED} Rename the keys so; or, for one key that names a box and holds four "
                "numbers, use `densecap convert --box-format xywh` or `xyxy`."
            )

    @cached_property
    def _unread_keys(self) -> list[str]:
        known = " ".join(_NAMES.values()).split()
        pairs = zip(self.keys, self._plain, strict=True)
        return [key for key, name in pairs if name not in known and not name.endswith("ids")]


def require_no_other_box(record: Record, *known: str) -> None:
    """Refuse a record that seems to hold a box under a key that its reader does not know."""
    for key in record:
        if key not in known and _holds_box(record[key]):
            raise FieldError(f"{shown(key)} may hold a box, and this format has no such key.")


def _holds_box(value: Any) -> bool:
    if isinstance(value, str):
        is_numbers = len(value) < 2000 and _FOUR_NUMBERS.fullmatch(value)
        return bool(is_numbers or _BOX_IN_CELL.match(value))
    if isinstance(value, dict):
        columns = columns_of(value)
        is_box = columns.has("left") and columns.has("top")
        return is_box or any(map(_holds_box, value.values()))
    if not isinstance(value, list) or not value:
        return False
    if all(isinstance(item, int | float) for item in value):
        return len(value) == 4
    is_points = all(isinstance(item, list) and len(item) % 2 == 0 for item in value)
    return (is_points and _holds_box(str(value)[:1999].rpartition("]")[0])) or _holds_box(value[0])


def columns_of(record: Any, box_format: str = "") -> Columns:
    """Return the roles of a JSON object's keys."""
    if not isinstance(record, dict):
        raise FieldError(f"expected an object, but found {shown(record)}.")
    return _columns(tuple(record), box_format)


_columns = lru_cache(maxsize=256)(Columns)
