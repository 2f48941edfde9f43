"""Reads and writes prediction files, which are COCO results with a caption."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...metrics import Prediction
from ...storage.outputs import write_output
from ...structures.boxes import to_xywh
from . import fields
from .fields import FieldError, ImageId, field, shown
from .json_file import JsonFile
from .label_file import LabelFile


def has_own_layout(path: Path) -> bool:
    """Return whether a file is an empty list, or its records have an "image_id" and a "caption"."""
    if path.is_dir() or (file := LabelFile(path)).syntax != "json":
        return False
    return file.json.is_list and (not file.first or {"image_id", "caption"} <= file.first.keys())


def read_predictions(path: Path) -> tuple[list[Prediction], dict[ImageId, str]]:
    """Return the regions of a prediction file, and the file name of each image that has one."""
    names: dict[ImageId, str] = {}

    def parse(record: Any) -> Prediction:
        prediction = parse_prediction(record)
        if isinstance(name := record.get("file_name"), str):
            names[prediction.image_id] = name
        return prediction

    return fields.parse_each(_records(path), parse), names


def parse_prediction(record: Any) -> Prediction:
    """Return one record of a prediction file, with its values checked."""
    return Prediction(
        image_id=fields.image_id(field(record, "image_id")),
        box=fields.box(field(record, "bbox")),
        score=fields.number(field(record, "score"), "score"),
        caption=fields.caption(field(record, "caption")),
    )


def read_image_captions(path: Path) -> dict[ImageId, str]:
    """Return the one predicted caption of each image."""
    captions: dict[ImageId, str] = {}

    def add(record: Any) -> None:
        image_id = fields.image_id(field(record, "image_id"))
        if image_id in captions or "bbox" in record:
            cause = (
                "it has a box" if "bbox" in record else f"{shown(image_id)} has a caption already"
            )
            raise FieldError(f"{cause}. The truth has no boxes, so each image takes one caption.")
        captions[image_id] = fields.caption(field(record, "caption"))

    fields.parse_each(_records(path), add)
    return captions


def _records(path: Path) -> Iterator[tuple[str, Any]]:
    source = JsonFile(path)
    if source.is_list:
        yield from source.numbered("prediction")
    elif by_image := source.texts_by_key():
        for key, texts in by_image.items():
            yield from ((f"{path}, {shown(key)}", {"image_id": key, "caption": t}) for t in texts)
    else:
        raise InputError(
            f'{path} holds an object. Predictions are a list of {{"image_id", "bbox", "score", '
            '"caption"}.'
        )


def prediction_records(image: Mapping[str, Any], output: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a model's output for one data set dict, as the file holds it."""
    about = {"image_id": image["image_id"], "file_name": image.get("file_name")}
    return [about | record for record in output_records(output)]


def output_records(output: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a model's output for one image as plain records."""
    if "instances" not in output:
        return [{"caption": output["caption"]}]
    instances = output["instances"]
    boxes = to_xywh(instances.pred_boxes.tensor.tolist()).tolist()
    rows = zip(boxes, instances.scores.tolist(), instances.pred_captions, strict=True)
    records = [{"bbox": box, "score": score, "caption": caption} for box, score, caption in rows]
    if instances.has("pred_names"):
        return [x | {"name": name} for x, name in zip(records, instances.pred_names, strict=True)]
    return records


def write_predictions(
    path: Path,
    records: Iterable[Mapping[str, Any]],
    command: str = "predict",
    *,
    force: bool = False,
) -> None:
    """Write records as a JSON list, one to a line. The other arguments are `write_output`'s."""
    with write_output(path, command, force=force) as stream:
        stream.write(b"[")
        for index, record in enumerate(records):
            stream.write((b",\n" if index else b"\n") + json.dumps(record).encode())
        stream.write(b"\n]\n")
