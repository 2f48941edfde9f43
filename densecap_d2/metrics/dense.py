"""Computes dense-captioning mAP (Johnson, Karpathy and Fei-Fei 2016), as docs/scoring.md tells."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..choices import PROTOCOLS
from ..errors import InputError
from ..text import reference_tokens
from .boxes import Floats, iou, merge_regions
from .meteor import Pair
from .published import MAX_WORDS, published_text, published_tokens

IOU_THRESHOLDS = (0.3, 0.4, 0.5, 0.6, 0.7)
METEOR_THRESHOLDS = (0.0, 0.05, 0.1, 0.15, 0.2, 0.25)
# The original adds them up so. Multiples of 0.01 would differ in the last bit, and so in the AP.
RECALL_LEVELS = np.concatenate([[0.0], np.full(99, 0.01).cumsum()])


class Prediction(NamedTuple):
    """Holds one predicted region, with its box as x, y, width, height."""

    image_id: int | str
    box: tuple[float, float, float, float]
    score: float
    caption: str


class TrueImage(NamedTuple):
    """Holds one image's true phrases, and their boxes (R, 4) as x, y, width, height."""

    image_id: int | str
    boxes: Floats
    phrases: Sequence[str]


class DenseScores(NamedTuple):
    """Holds percentages. `AP` has a row for each IoU and a column for each METEOR threshold."""

    mAP: float
    detection_mAP: float
    merged_regions: int
    AP: list[list[float]]


@dataclass(frozen=True)
class Matches:
    """Records what became of each prediction, by falling score.

    Attributes:
        images: (predictions,), each one's image, by its place in the truth.
        taken: the merged region of that image that it took; -1 for none.
        overlaps: the IoU with that region; 0 if it took none.
        meteors: its METEOR against that region's references; 0 below the lowest IoU threshold.
        regions: (images,), how many merged regions each has.
        compared: the IoU, caption and references of each prediction that METEOR judged.
    """

    images: NDArray[np.intp]
    taken: NDArray[np.intp]
    overlaps: Floats
    meteors: Floats
    regions: NDArray[np.intp]
    compared: Sequence[tuple[float, Pair]]

    def scores(self, repeats: NDArray[np.intp] | None = None) -> DenseScores:
        """Return the mAP and its parts.

        Args:
            repeats: (images,), how often each image counts. By default once.
        """
        repeats = np.ones_like(self.regions) if repeats is None else repeats
        weights, regions = repeats[self.images], int(self.regions @ repeats)
        ranks = weights.cumsum()

        # Precision peaks at hits, so what can never be one needs no point on the curve.
        took = np.flatnonzero(self.overlaps >= IOU_THRESHOLDS[0])
        weights, ranks = weights[took], ranks[took]

        def average_precision(hits: NDArray[np.bool_]) -> float:
            recalled = weights[hits].cumsum()
            precision = np.append(recalled / ranks[hits].clip(min=1), 0.0)
            best = np.maximum.accumulate(precision[::-1])[::-1]
            return 100 * float(
                best[np.searchsorted(recalled / max(regions, 1), RECALL_LEVELS)].mean()
            )

        placed = [self.overlaps[took] >= threshold for threshold in IOU_THRESHOLDS]
        worded = [self.meteors[took] > threshold for threshold in METEOR_THRESHOLDS]
        table = [[average_precision(box & words) for words in worded] for box in placed]
        detection = np.mean([average_precision(box) for box in placed])
        return DenseScores(float(np.mean(table)), float(detection), regions, table)


def require_protocol(protocol: str) -> None:
    """Refuse a name that is no protocol's."""
    if protocol not in PROTOCOLS:
        raise InputError(f'The protocol is "{protocol}", and must be one of {PROTOCOLS}.')


def match_predictions(
    truth: Iterable[TrueImage],
    predictions: Sequence[Prediction],
    meteor: Callable[[Sequence[Pair]], Sequence[float]],
    protocol: str = "standard",
    vocabulary: Container[str] | None = None,
) -> Matches:
    """Match once, before any threshold. Predictions for images outside `truth` are left out.

    Args:
        vocabulary: the words that are not rare, which the protocol "published" alone needs.
    """
    require_protocol(protocol)
    plain = cache(lambda text: " ".join(reference_tokens(text)))
    if protocol == "published":
        if vocabulary is None:
            raise InputError('The protocol "published" needs a vocabulary.')
        plain = cache(partial(published_text, vocabulary=vocabulary))
        truth = _without_long_phrases(truth)
    ranked = sorted(predictions, key=lambda prediction: -prediction.score)
    ranks_of = defaultdict(list)
    for rank, prediction in enumerate(ranked):
        ranks_of[prediction.image_id].append(rank)

    images, taken = np.full((2, len(ranked)), -1)
    overlaps, meteors = np.zeros((2, len(ranked)))
    regions = []
    questions: dict[int, Pair] = {}
    for place, image in enumerate(truth):
        groups = merge_regions(image.boxes)
        regions.append(len(groups))
        ranks = ranks_of.get(image.image_id, [])
        images[ranks] = place
        if not (ranks and groups):
            continue
        merged = image.boxes[[group[0] for group in groups]].astype(np.float64)
        for region, group in enumerate(groups):
            if len(group) > 1:
                merged[region] = image.boxes[group].sum(0) / len(group)
        boxes = np.array([ranked[rank].box for rank in ranks], dtype=np.float64)
        for row, region, overlap in _take_regions(iou(boxes, merged), protocol):
            taken[ranks[row]], overlaps[ranks[row]] = region, overlap
            if overlap >= IOU_THRESHOLDS[0]:
                references = tuple(plain(image.phrases[index]) for index in groups[region].tolist())
                questions[ranks[row]] = plain(ranked[ranks[row]].caption), references
    if not any(regions):
        raise InputError("The truth has no region, so there is nothing to score against.")
    meteors[list(questions)] = meteor(list(questions.values()))
    known = images >= 0
    compared = [(overlaps[rank], pair) for rank, pair in questions.items()]
    return Matches(
        images[known], taken[known], overlaps[known], meteors[known], np.array(regions), compared
    )


def _without_long_phrases(truth: Iterable[TrueImage]) -> Iterator[TrueImage]:
    """Drop each region with a long phrase, and then each image with no region."""
    for image_id, boxes, phrases in truth:
        kept = [row for row, text in enumerate(phrases) if len(published_tokens(text)) <= MAX_WORDS]
        if kept:
            yield TrueImage(image_id, boxes[kept], [phrases[row] for row in kept])


def _take_regions(overlaps: Floats, protocol: str) -> Iterable[tuple[int, int, float]]:
    """Return (prediction, region, IoU) for the first prediction to pick each region."""
    picks, best = overlaps.argmax(1), overlaps.max(1)
    # The original's indexing slip: a prediction that overlaps nothing uses up the last region.
    picks[best == 0] = -1 if protocol == "standard" else overlaps.shape[1] - 1
    regions, first = np.unique(picks, return_index=True)
    taken = zip(first.tolist(), regions.tolist(), best[first].tolist(), strict=True)
    return [match for match in taken if match[1] >= 0]
