"""Marks one image's results as hits or as kinds of mistake, for people to look at."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..metrics import Meteor, Prediction, TrueImage, match_predictions
from ..metrics.boxes import iou, merge_regions
from ..text import normalize
from .truth import true_images

HIT_IOU, HIT_METEOR = 0.5, 0.1  # These are the middle of the mAP's table.

Results = Sequence[Mapping[str, Any]]
Marked = tuple[list[dict[str, Any]], list[dict[str, Any]]]


def mark_record(results: Results, record: Mapping[str, Any], meteor: Meteor) -> Marked:
    """Mark results against a data set dict, as `mark_regions` does.

    A record of whole-image captions is one true region with no box, which METEOR alone decides.
    """
    if "captions" not in record:
        return mark_regions(results, true_images([dict(record)])[0], meteor)
    if not record["captions"]:
        return [dict(result) for result in results], []
    references = tuple(map(normalize, record["captions"]))
    scores = meteor.sentence_scores([(normalize(r["caption"]), references) for r in results])
    marked = [
        {**result, "region": 0, **_caption_verdict(score)}
        for result, score in zip(results, scores, strict=True)
    ]
    return marked, [{"phrases": list(record["captions"])}]


def mark_regions(results: Results, truth: TrueImage, meteor: Meteor) -> Marked:
    """Match results to the true regions as the mAP does, and give each a verdict.

    Results take regions by falling score, so dropping the low ones changes no other's verdict.

    Returns:
        The results, each with its best "iou" and a "verdict": "hit", "wrong_caption", "wrong_box"
        or "second_guess", whose box fits a region that a better result has taken. One whose box
        fits has the index of that "region", and one that took it has its "meteor".
        Then the merged true regions, each with its "bbox" and "phrases".
    """
    marked = [{**result, "verdict": "wrong_box", "iou": 0.0} for result in results]
    regions = [
        {"bbox": truth.boxes[group].mean(0).tolist(), "phrases": [truth.phrases[i] for i in group]}
        for group in merge_regions(truth.boxes)
    ]
    if not (regions and marked):
        return marked, regions
    ranked = sorted(marked, key=lambda result: -result["score"])
    predictions = [Prediction(truth.image_id, r["bbox"], r["score"], r["caption"]) for r in ranked]
    matches = match_predictions([truth], predictions, meteor.sentence_scores)
    overlaps = iou(*(np.array([r["bbox"] for r in side], float) for side in (ranked, regions)))
    for result, row, taken_overlap, score in zip(
        ranked, overlaps, matches.overlaps, matches.meteors, strict=True
    ):
        result["iou"] = float(row.max())
        if taken_overlap >= HIT_IOU:
            result.update(_caption_verdict(score), region=int(row.argmax()))
        elif result["iou"] >= HIT_IOU:
            result.update(verdict="second_guess", region=int(row.argmax()))
    return marked, regions


def _caption_verdict(meteor: float) -> dict[str, Any]:
    return {"verdict": "hit" if meteor > HIT_METEOR else "wrong_caption", "meteor": float(meteor)}
