"""Prediction files: COCO results with a caption."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from detectron2.structures import Instances

from ..errors import InputError
from ..files import write_atomically
from ..metrics import Prediction
from . import fields
from .fields import FieldError, field
from .json_file import JsonFile


def read_predictions(path: Path) -> list[Prediction]:
    source = JsonFile(path)
    if not source.is_list:
        raise InputError(
            f'{path} holds an object. Predictions are a list of {{"image_id", "bbox", "score", '
            '"caption"}.'
        )
    predictions = []
    for count, record in enumerate(source.records(), 1):
        try:
            predictions.append(parse_prediction(record))
        except FieldError as error:
            raise error.at(f"{path}, prediction {count}") from None
    return predictions


def parse_prediction(record: Any) -> Prediction:
    return Prediction(
        image_id=fields.image_id(field(record, "image_id")),
        box=fields.box(field(record, "bbox")),
        score=fields.number(field(record, "score"), "score"),
        caption=fields.text(field(record, "caption"), "the caption"),
    )


def prediction_records(image: Mapping[str, Any], found: Instances) -> list[dict[str, Any]]:
    """A model's output for one data set dict, as the file holds it."""
    rows = zip(
        found.pred_boxes.tensor.tolist(), found.scores.tolist(), found.pred_captions, strict=True
    )
    return [
        {
            "image_id": image["image_id"],
            "file_name": image.get("file_name"),
            "bbox": [x1, y1, x2 - x1, y2 - y1],
            "score": score,
            "caption": caption,
        }
        for (x1, y1, x2, y2), score, caption in rows
    ]


def write_predictions(path: Path, records: Iterable[Mapping[str, Any]]) -> None:
    with write_atomically(path) as stream:
        stream.write(b"[")
        for index, record in enumerate(records):
            stream.write((b",\n" if index else b"\n") + json.dumps(record).encode())
        stream.write(b"\n]\n")
