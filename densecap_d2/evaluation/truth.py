import numpy as np
from detectron2.structures import BoxMode

from ..data import Records
from ..data.fields import ImageId, image_id
from ..data.table import AnnotationTable
from ..metrics import TrueImage


def true_images(records: Records) -> list[TrueImage]:
    """A data set as the metrics take it. No region is left out, however odd."""
    if isinstance(records, AnnotationTable):
        return [
            TrueImage(records.image_ids[row], records.boxes[start:stop], records.phrases(row))
            for row, (start, stop) in enumerate(records.spans)
        ]
    images = []
    for record in records:
        regions = record.get("annotations", ())
        boxes = np.array([region["bbox"] for region in regions], dtype=np.float64).reshape(-1, 4)
        corners = [region["bbox_mode"] == BoxMode.XYXY_ABS for region in regions]
        boxes[corners, 2:] -= boxes[corners, :2]
        phrases = [region["caption"] for region in regions]
        images.append(TrueImage(image_id(record["image_id"]), boxes, phrases))
    return images


def true_captions(records: Records) -> dict[ImageId, list[str]]:
    return {image_id(record["image_id"]): record["captions"] for record in records}
