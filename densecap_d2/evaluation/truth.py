"""Turns a data set into the plain data that the metrics take."""

from detectron2.structures import BoxMode

from ..data import Records
from ..data.formats.fields import ImageId, image_id
from ..data.formats.table import AnnotationTable
from ..metrics import TrueImage
from ..structures.boxes import annotation_boxes


def true_images(records: Records) -> list[TrueImage]:
    """Return each image's true regions. None is left out, however odd."""
    if isinstance(records, AnnotationTable):
        return [
            TrueImage(records.image_ids[row], records.boxes[start:stop], records.phrases(row))
            for row, (start, stop) in enumerate(records.spans)
        ]
    images = []
    for record in records:
        regions = record.get("annotations", ())
        boxes = annotation_boxes(regions, BoxMode.XYWH_ABS)
        phrases = [region["caption"] for region in regions]
        images.append(TrueImage(image_id(record["image_id"]), boxes, phrases))
    return images


def true_captions(records: Records) -> dict[ImageId, list[str]]:
    """Return each image's true captions, by its id."""
    return {image_id(record["image_id"]): record["captions"] for record in records}
