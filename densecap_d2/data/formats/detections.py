"""Reads COCO results files, which hold the objects that a detector has already found."""

from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

import torch
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES

from ...errors import InputError
from ...structures import ObjectContext
from ...structures.boxes import to_corners
from . import fields
from .fields import Box, FieldError, ImageId, field
from .json_file import JsonFile

COCO_NAMES = {entry["id"]: entry["name"] for entry in COCO_CATEGORIES if entry["isthing"]}


class Detections:
    """Holds the detected objects of each image.

    A class is named by "category_name"; or else by "category_id", in `names` or in COCO's.

    Attributes:
        names: every class that the detector knows.
    """

    def __init__(
        self, path: Path, images: Container[ImageId], *, min_score: float, names: Sequence[str] = ()
    ) -> None:
        self._by_id = dict(enumerate(names)) or COCO_NAMES
        self._by_image: dict[ImageId, list[tuple[Box, float, str]]] = {}
        known: dict[str, None] = {}
        for place, record in JsonFile(path).numbered("detection"):
            try:
                image_id = fields.image_id(field(record, "image_id"))
                box = fields.box(field(record, "bbox"))
                score = fields.number(field(record, "score"), "score")
                name = self._name(record)
            except FieldError as error:
                raise error.at(place) from None
            if name not in known:
                known |= dict.fromkeys(
                    [name] if "category_name" in record else self._by_id.values()
                )
            if image_id in images:
                of_image = self._by_image.setdefault(image_id, [])
                if score >= min_score:
                    of_image.append((box, score, name))
        if not self._by_image:
            raise InputError(f"{path} has no detection for any image of the data set.")
        self.names = tuple(known)

    def of(self, image_id: ImageId) -> ObjectContext:
        """Return the objects of one image."""
        objects = self._by_image.get(image_id, [])
        boxes = torch.from_numpy(to_corners([box for box, _, _ in objects])).float()
        scores = torch.tensor([score for _, score, _ in objects])
        return ObjectContext(boxes, scores, tuple(name for _, _, name in objects))

    def _name(self, record: Any) -> str:
        if "category_name" in record:
            return fields.text(record["category_name"], "category_name")
        category = fields.number(field(record, "category_id"), "category_id")
        if category not in self._by_id:
            raise FieldError(
                f"category_id {category:g} has no name. Unless the ids are COCO's, list the "
                "names in MODEL.OBJECTS.CLASS_NAMES, from id 0 on."
            )
        return str(self._by_id[int(category)])
