"""What a table's headers, or a JSON object's keys, mean."""

import re
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any

from detectron2.structures import BoxMode

from ...structures.boxes import to_xywh
from . import fields
from .fields import Box, FieldError, shown

# Without case, spaces and punctuation. A role's first name wins over its others.
_NAMES = {
    "file": "filename file image imagename imagepath imagefile path filepath",
    "image_id": "imageid cocoid",
    "id": "id",
    "caption": "caption phrase description text sentence comment raw",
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
_FROM_ZERO = {"x0": "xmin", "y0": "ymin", "x1": "xmax", "y1": "ymax"}
_EXPECTED = "A box is x, y, width, height; or xmin, ymin, xmax, ymax; or x1, y1, x2, y2."

Record = Mapping[str, Any]


def plain(header: str) -> str:
    """ "File Name", "file_name" and "fileName" are the same; and so are "x" and "x (px)"."""
    return re.sub(r"[(\[](px|pixels?)[)\]]|[\W_]", "", header.casefold())


class Columns:
    def __init__(self, keys: tuple[str, ...]) -> None:
        self.keys = keys
        self._plain = [plain(key) for key in keys]
        if "x0" in self._plain:
            self._plain = [_FROM_ZERO.get(name, name) for name in self._plain]
        self._found: dict[str, str | None] = {}

    def has(self, role: str) -> bool:
        return not set(_NAMES[role].split()).isdisjoint(self._plain)

    def key(self, role: str) -> str | None:
        if role not in self._found:
            names, pairs = _NAMES[role].split(), list(zip(self.keys, self._plain, strict=True))
            keys = [key for key, name in pairs if name in names]
            if role in ("file", "caption"):
                keys = [key for key, name in pairs if name == names[0]] or keys
            if len(keys) > 1:
                raise FieldError(
                    f'both "{keys[0]}" and "{keys[1]}" could be the {role}. Rename one.'
                )
            self._found[role] = keys[0] if keys else None
        return self._found[role]

    def get(self, record: Record, role: str) -> Any:
        return None if (key := self.key(role)) is None else record[key]

    def caption(self, record: Record) -> str:
        if (key := self.key("caption")) is None:
            raise FieldError(f'"caption" is missing. The keys here are {shown(list(self.keys))}.')
        return fields.caption(record[key])

    @cached_property
    def box_keys(self) -> tuple[str, ...]:
        """None of the keys, the one that holds a list, or those of four numbers."""
        if key := self.key("bbox"):
            return (key,)
        # Beside corners, "width" and "height" are often the image's.
        far = (
            ("right", "bottom") if self.has("right") or self.has("bottom") else ("width", "height")
        )
        if not any(map(self.has, ("left", "top", "right", "bottom"))):
            if {"cx", "xc", "xcenter", "xcentre", "centerx", "centrex"}.isdisjoint(self._plain):
                return ()
            raise FieldError(f"the boxes are given by their centres. {_EXPECTED}")
        keys = {role: self.key(role) for role in ("left", "top", *far)}
        if absent := [role for role, key in keys.items() if key is None]:
            raise FieldError(f"the box has no {absent[0]}. {_EXPECTED}")
        return tuple(filter(None, keys.values()))

    def box(self, record: Record) -> Box | None:
        """As x, y, width, height."""
        if not (keys := self.box_keys):
            return None
        if len(keys) == 1:
            box = fields.box(record[keys[0]])
            mode = self.get(record, "bbox_mode")
            if mode not in (None, BoxMode.XYXY_ABS, BoxMode.XYWH_ABS):
                raise FieldError(f"bbox_mode is {shown(mode)}, not 0 (corners) or 1 (with a size).")
            corners = mode == BoxMode.XYXY_ABS
        else:
            box = fields.box([record[key] for key in keys], keys)
            corners = self.key("right") is not None
        return tuple(to_xywh(box)[0].tolist()) if corners else box


def columns_of(record: Any) -> Columns:
    if not isinstance(record, dict):
        raise FieldError(f"expected an object, but found {shown(record)}.")
    return _columns(tuple(record))


_columns = lru_cache(maxsize=256)(Columns)
