"""One image's hits and misses, for people to look at."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..metrics import Meteor, Prediction, TrueImage, match_predictions
from ..metrics.boxes import merge_regions

HIT_IOU, HIT_METEOR = 0.5, 0.1  # the middle of the mAP's table


def mark_regions(
    results: Sequence[Mapping[str, Any]], truth: TrueImage, meteor: Meteor
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The results with "hit" and the "truth" of the region they took; and the regions not hit."""
    marked = [{**result, "hit": False} for result in results]
    groups = merge_regions(truth.boxes)
    regions = [
        {
            "bbox": truth.boxes[group].mean(0).tolist(),
            "caption": " / ".join(truth.phrases[i] for i in group),
        }
        for group in groups
    ]
    if not regions:
        return marked, []
    ranked, found = sorted(marked, key=lambda result: -result["score"]), set()
    predictions = [Prediction(truth.image_id, r["bbox"], r["score"], r["caption"]) for r in ranked]
    matches = match_predictions([truth], predictions, meteor.sentence_scores)
    for result, region, overlap, words in zip(
        ranked, matches.taken, matches.overlaps, matches.meteors, strict=True
    ):
        if overlap >= HIT_IOU:
            result["truth"] = regions[region]["caption"]
            if words > HIT_METEOR:
                result["hit"] = True
                found.add(region)
    return marked, [region for index, region in enumerate(regions) if index not in found]
