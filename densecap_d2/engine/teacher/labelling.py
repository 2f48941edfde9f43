"""Writes the labels of photographs, from the teacher's answers and from what people wrote."""

import json
import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from ...data import load_dataset, read_image
from ...data.media.ahead import read_ahead
from ...data.media.images import ImageError, read_size
from ...errors import InputError
from ...progress import progress
from ...storage.files import digest
from ...storage.outputs import write_output
from ...text.templates import is_sentence_label
from .answers import Answers, Examiner
from .boxes import NamedBox, Photograph
from .wording import lengthened, named_label, sentence_label, sure_text

logger = logging.getLogger(__name__)

Record = dict[str, Any]

_DEV_ONE_IN = 20
_PHOTOGRAPHS_AT_ONCE = 16


def teacher_records(
    examiner: Examiner, photographs: Mapping[str, Sequence[NamedBox]], failures: list[str]
) -> Iterator[Record]:
    """Yield the labels of each photograph, and add those that cannot be read to `failures`."""
    images = read_ahead(read_image, progress(photographs, description="Photographs", unit="image"))
    while batch := list(islice(images, _PHOTOGRAPHS_AT_ONCE)):
        read: dict[str, Photograph] = {}
        for path, result in batch:
            try:
                read[path] = result(), photographs[path]
            except ImageError as error:
                logger.warning("Skipped %s", error)
                failures.append(path)
        for path, answers in zip(read, examiner(list(read.values())), strict=True):
            yield answers_record(path, read[path][0].shape[:2], answers)


def answers_record(path: str, size: Sequence[int], answers: Answers) -> Record:
    """Return a photograph's labels. A box that the teacher did not caption has its bare name."""
    regions = [
        (box.bbox, named_label(sure_text(answer), box.name) if answer else box.name)
        for box, answer in zip(answers.boxes, answers.captions, strict=True)
    ]
    return _record(path, size, regions, [sure_text(answers.sentence)] if answers.sentence else [])


def people_records(files: Iterable[Sequence[str]]) -> Iterator[Record]:
    """Yield labels from people's phrases and sentences, given each file and its images' folder."""
    images: dict[str, Record] = defaultdict(dict)
    for labels, folder in files:
        for image in load_dataset(labels, folder):
            images[os.path.abspath(image["file_name"])] |= image
    for path, image in images.items():
        size = (image["height"], image["width"]) if "height" in image else read_size(path)
        sentences = image.get("captions", [])
        regions = [
            (region["bbox"], label)
            for region in image.get("annotations", ())
            for label in lengthened(region["caption"], sentences)
        ]
        yield _record(path, size, regions, sentences)


def write_labels(path: Path, records: Iterable[Record]) -> None:
    """Write the photographs that have a label, one to a line."""
    if not (lines := [json.dumps(record) for record in records if record["regions"]]):
        raise InputError("No photograph has a box, and the detector found none.")
    with write_output(path, "label") as stream:
        stream.write(("[\n" + ",\n".join(lines) + "\n]\n").encode())


def _record(
    path: str,
    size: Sequence[int],
    regions: Iterable[tuple[Sequence[float], str]],
    sentences: Iterable[str],
) -> Record:
    """Join the labels. A sentence is the label of a box around the whole photograph."""
    height, width = size
    things = [(box, x) for box, x in regions if x and not _is_sentence(box, x, size)]
    frame = [0, 0, width, height]
    wholes = [(frame, x) for x in map(sentence_label, sentences) if _is_sentence(frame, x, size)]
    is_dev = int(digest(os.path.basename(path)), 16) % _DEV_ONE_IN == 0
    return {
        **{"file_name": os.path.abspath(path), "height": height, "width": width},
        "split": "dev" if is_dev else "train",
        "regions": [{"bbox": list(box), "caption": text} for box, text in things + wholes],
    }


def _is_sentence(box: Sequence[float], text: str, size: Sequence[int]) -> bool:
    return is_sentence_label(text, box[2] * box[3] / (size[0] * size[1]))
