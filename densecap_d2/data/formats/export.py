"""Writes a table again: as plain records, or as Label Studio's tasks with pre-annotations."""

import math
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any
from urllib.parse import quote

import numpy as np

from ...structures.boxes import to_corners, to_xywh
from .table import AnnotationTable

# No user's text goes into these. Captions travel in the tasks, and are shown as text.
_REGIONS_CONFIG = """<View>
  <Image name="image" value="$image" zoom="true"/>
  <Rectangle name="box" toName="image"/>
  <TextArea name="caption" toName="image" perRegion="true" displayMode="region-list"
            editable="true" required="true" maxSubmissions="1" placeholder="Describe the region"/>
</View>
"""
_WHOLE_IMAGE_CONFIG = """<View>
  <Image name="image" value="$image" zoom="true"/>
  <TextArea name="caption" toName="image" editable="true" placeholder="Describe the image"/>
</View>
"""


def plain_records(table: AnnotationTable, row: int) -> Iterator[dict[str, Any]]:
    """Yield one image's "file_name", "bbox", "caption", "split" and "score", less what it lacks."""
    split = {"split": table.splits[row]} if table.splits[row] else {}
    for index, caption in enumerate(table.phrases(row), table.spans[row, 0]):
        box = {"bbox": table.boxes[index].tolist()} if table.has_boxes else {}
        record = {"file_name": table.file_names[row], **box, "caption": caption, **split}
        score = float(table.scores[index]) if len(table.scores) else math.nan
        yield record if math.isnan(score) else record | {"score": score}


def label_studio_config(table: AnnotationTable) -> str:
    """Return the labelling config that the tasks of `label_studio_task` need."""
    return _REGIONS_CONFIG if table.has_boxes else _WHOLE_IMAGE_CONFIG


def label_studio_task(table: AnnotationTable, row: int, document_root: Path) -> dict[str, Any]:
    """Return one image's task. Its size must be in the table.

    Args:
        document_root: the folder that Label Studio serves local files from, above the image.
    """
    image = Path(table.image_root, table.file_names[row]).relative_to(document_root).as_posix()
    records = list(plain_records(table, row))
    results: list[dict[str, Any]] = []
    height, width = table.sizes[row].tolist()
    text = {"from_name": "caption", "to_name": "image", "type": "textarea"}
    for number, record in enumerate(records if table.has_boxes else (), 1):
        sides = np.array([width, height] * 2)
        # Label Studio takes only percentages from 0 to 100.
        percentages = to_xywh(100 * (to_corners(record["bbox"]) / sides).clip(0, 1))[0].tolist()
        box = dict(zip(("x", "y", "width", "height"), percentages, strict=True)) | {"rotation": 0}
        region = {"id": f"region{number}", "original_width": width, "original_height": height}
        region |= {key: record[key] for key in ("score",) if 0 <= record.get(key, -1) <= 1}
        results += [
            region | {"from_name": "box", "to_name": "image", "type": "rectangle", "value": box},
            region | text | {"value": box | {"text": [record["caption"]]}},
        ]
    if records and not table.has_boxes:
        results = [text | {"value": {"text": [record["caption"] for record in records]}}]
    score = fmean([result["score"] for result in results if "score" in result] or [0])
    return {
        "data": {"image": f"/data/local-files/?d={quote(image, errors='surrogateescape')}"},
        "predictions": [{"model_version": "densecap", "score": score, "result": results}],
    }
