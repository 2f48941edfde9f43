"""Turns a data set into the plain data that the metrics take."""

import logging
from collections.abc import Sequence

from detectron2.data import MetadataCatalog
from detectron2.structures import BoxMode

from ..data import Records, load_dataset
from ..data.datasets.catalog import file_and_split
from ..data.formats.fields import ImageId, image_id
from ..data.formats.table import AnnotationTable
from ..errors import InputError
from ..metrics import TrueImage
from ..metrics.published import MIN_COUNT, published_vocabulary
from ..structures.boxes import annotation_boxes

logger = logging.getLogger(__name__)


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


def scoring_vocabulary(protocol: str, truth: str, sources: Sequence[str]) -> set[str] | None:
    """Return the words that are not rare, or None for a protocol that keeps rare words.

    Args:
        truth: the data set or file to be scored against.
        sources: the data sets or files to count words in. If there is none, they are all the
            splits of a built-in `truth` or of its file, as in the original.
    """
    if protocol != "published":
        return None
    if not sources and truth in MetadataCatalog:
        sources = MetadataCatalog.get(truth).get("all_splits", ())
    elif not sources and (file := file_and_split(truth))[1]:
        sources = [str(file[0])]
    if not sources:
        logger.warning(
            "Rare words are counted in %s alone. If it is one split of several, too many are rare "
            "and the score is too high: name them all in --vocabulary-from or "
            "TEST.VOCABULARY_FROM.",
            truth,
        )
    names = list(dict.fromkeys(sources or [truth]))
    vocabulary = published_vocabulary(
        region["caption"]
        for name in names
        for record in load_dataset(name, boxes=True, open_images=False)
        for region in record.get("annotations", ())
    )
    logger.info("%d words occur %d times in %s.", len(vocabulary), MIN_COUNT, ", ".join(names))
    if not vocabulary:
        raise InputError(
            f"No word occurs {MIN_COUNT} times in {', '.join(names)}, so under the protocol "
            '"published" all captions would be alike. Count words in more data, or use "standard".'
        )
    return vocabulary
