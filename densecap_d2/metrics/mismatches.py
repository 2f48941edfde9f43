"""Finds the mistakes that would otherwise show only as an mAP near 0."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from ..structures.boxes import OTHER_CONVENTIONS, to_corners
from .boxes import Floats, iou
from .dense import Prediction, TrueImage

_IMAGES_EXAMINED = 200
_BOXES_EXAMINED = 30  # These are the best of each image.

Pairs = list[tuple[Floats, Floats]]  # Each image has its predicted and its true boxes.

_EXPECTED = "Scoring expects x, y, width, height in the original image's pixels."


def mismatch_warnings(truth: Sequence[TrueImage], predictions: Sequence[Prediction]) -> list[str]:
    """Return warnings about predictions that do not seem to belong to this truth as they are."""
    if not predictions:
        return ["There are no predictions."]
    by_image = defaultdict(list)
    for prediction in predictions:
        by_image[prediction.image_id].append(prediction)
    known = {image.image_id for image in truth}
    warnings = []
    if unknown := [image_id for image_id in by_image if image_id not in known]:
        warnings.append(
            f"The predictions name {len(unknown)} unknown images, such as {unknown[0]!r}; these "
            f"are left out of the score. The truth's ids look like {truth[0].image_id!r}."
        )
    if (absent := len(known - by_image.keys())) > 0.2 * len(known):
        warnings.append(
            f"{absent} of the truth's {len(known)} images have no prediction, and their regions "
            "count as missed. To score one split, give only that split's truth."
        )
    pairs: Pairs = []
    for image in truth:
        if len(image.boxes) and image.image_id in by_image and len(pairs) < _IMAGES_EXAMINED:
            best = sorted(by_image[image.image_id], key=lambda p: -p.score)[:_BOXES_EXAMINED]
            pairs.append((np.array([p.box for p in best], dtype=np.float64), image.boxes))
    if pairs and (problem := _box_problem(pairs)):
        warnings.append(f"{problem} {_EXPECTED}")
    return warnings


def _box_problem(pairs: Pairs) -> str | None:
    """Name another reading of the boxes if it fits the truth clearly better."""
    predicted, true = (np.concatenate(side) for side in zip(*pairs, strict=True))
    if np.abs(predicted).max() <= 2 < true.max():
        return "The boxes look rescaled to the range from 0 to 1."

    fits = {
        f"The boxes look like {name}, the wrong box convention.": _fit(pairs, convert)
        for name, convert in OTHER_CONVENTIONS.items()
    }
    # Resizing gives each image its own scale, so try that beside one scale for all.
    scale = float(np.median([_reach(boxes) / _reach(truth) for boxes, truth in pairs]))
    if not 0.85 < scale < 1 / 0.85:
        own = [(boxes * _reach(truth) / _reach(boxes), truth) for boxes, truth in pairs]
        shared = max(_fit([(b / s, t) for b, t in pairs]) for s in scale * 1.05 ** np.arange(-5, 6))
        # Fitting a scale to each image flatters even sound boxes, above all where they are few.
        fit = max(shared, _fit(own) if len(predicted) >= 5 * len(pairs) else 0.0)
        fits[f"The boxes look rescaled: they reach {scale:.2g} times as far as the true ones."] = (
            fit
        )
    likeliest = max(fits, key=fits.__getitem__)
    return likeliest if fits[likeliest] > 1.5 * _fit(pairs) + 0.03 else None


def _fit(pairs: Pairs, convert: Callable[[Floats], Floats] = lambda boxes: boxes) -> float:
    """Return the share of the boxes that overlap a true one by half."""
    best = [iou(convert(boxes), truth).max(1) for boxes, truth in pairs]
    return float((np.concatenate(best) >= 0.5).mean())


def _reach(boxes: Floats) -> float:
    return max(float(to_corners(boxes)[:, 2:].max()), 1e-9)
