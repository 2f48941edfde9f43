import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from densecap_d2 import DenseCapError
from densecap_d2.metrics import (
    Prediction,
    TrueImage,
    match_predictions,
    paired_bootstrap,
    rare_word_recall,
)
from densecap_d2.metrics.boxes import merge_regions
from densecap_d2.metrics.dense import RECALL_LEVELS


def word_overlap(pairs):
    """A quick text similarity, for testing everything around METEOR."""
    return [
        max(len(set(caption.split()) & set(text.split())) for text in references) / 10
        for caption, references in pairs
    ]


def iou(a, b):
    width = min(a[0] + a[2], b[0] + b[2]) - max(a[0], b[0])
    height = min(a[1] + a[3], b[1] + b[3]) - max(a[1], b[1])
    shared = max(width, 0) * max(height, 0)
    return shared / (a[2] * a[3] + b[2] * b[3] - shared) if shared else 0


def literal_merge(image):
    left, merged = list(range(len(image.boxes))), []
    while left:
        near = [
            [j for j in left if i == j or iou(image.boxes[i], image.boxes[j]) >= 0.7] for i in left
        ]
        group = max(near, key=len)
        merged.append((sum(image.boxes[group]) / len(group), [image.phrases[j] for j in group]))
        left = [i for i in left if i not in group]
    return merged


def literal_table(truth, predictions, protocol):
    regions = {image.image_id: literal_merge(image) for image in truth}
    taken, outcomes = set(), []
    for p in sorted(predictions, key=lambda p: -p.score):
        overlaps = [iou(p.box, box) for box, _ in regions[p.image_id]]
        best = max(overlaps, default=0)
        pick = overlaps.index(best) if best else len(overlaps) - 1 if protocol == "lua" else None
        if best and (p.image_id, pick) not in taken:
            outcomes.append((best, *word_overlap([(p.caption, regions[p.image_id][pick][1])])))
        else:
            outcomes.append((0, 0))
        taken.add((p.image_id, pick))

    def average_precision(t, m):
        hits, curve = 0, []
        for rank, (overlap, similarity) in enumerate(outcomes, 1):
            hits += overlap >= t and similarity > m
            curve.append((hits / sum(map(len, regions.values())), hits / rank))
        level, total = 0, 0
        for _ in range(100):
            total += max((precision for recall, precision in curve if recall >= level), default=0)
            level += 0.01
        return total

    meteors = (0, 0.05, 0.1, 0.15, 0.2, 0.25)
    return [[average_precision(t, m) for m in meteors] for t in (0.3, 0.4, 0.5, 0.6, 0.7)]


BOXES = st.tuples(*[st.sampled_from([0, 1, 2, 30])] * 2, *[st.sampled_from([0, 8, 9, 10, 14])] * 2)
PHRASES = st.lists(st.sampled_from("abcd"), max_size=3).map(" ".join)
REGIONS = st.lists(st.tuples(BOXES, PHRASES), max_size=7)
PREDICTIONS = st.lists(
    st.builds(Prediction, st.integers(0, 2), BOXES, st.integers(0, 5), PHRASES), max_size=15
)


def image(image_id, regions):
    boxes = np.array([box for box, _ in regions], dtype=float).reshape(-1, 4)
    return TrueImage(image_id, boxes, [phrase for _, phrase in regions])


@given(
    st.tuples(REGIONS.filter(len), REGIONS, REGIONS),
    PREDICTIONS,
    st.sampled_from(["standard", "lua"]),
)
def test_scores_equal_the_protocol_followed_step_by_step(regions, predictions, protocol):
    truth = [image(*numbered) for numbered in enumerate(regions)]
    scores = match_predictions(truth, predictions, word_overlap, protocol).scores()
    np.testing.assert_allclose(scores.AP, literal_table(truth, predictions, protocol), atol=1e-9)
    assert scores.merged_regions == sum(len(literal_merge(one)) for one in truth)
    assert scores.mAP <= scores.detection_mAP + 1e-9


def test_neighbours_are_counted_anew_after_each_merge():
    chain = np.array([[x, 0, 100, 100] for x in (0, 15, 30, 45, 60)], dtype=float)
    assert [group.tolist() for group in merge_regions(chain)] == [[0, 1, 2], [3, 4]]


def test_the_last_recall_level_carries_the_originals_rounding():
    assert (len(RECALL_LEVELS), RECALL_LEVELS[-1]) == (100, 0.9900000000000007)


def test_a_truth_without_regions_is_refused():
    with pytest.raises(DenseCapError, match="no region"):
        match_predictions([image(1, [])], [], word_overlap)


BOX = (0, 0, 10, 10)


def one_region_each(correct):
    truth = [image(number, [(BOX, "a b c")]) for number in range(len(correct))]
    predictions = [
        Prediction(number, BOX, (number * 7) % 11, "a b c" if right else "d")
        for number, right in enumerate(correct)
    ]
    return match_predictions(truth, predictions, word_overlap)


def test_repeating_an_image_equals_listing_it_again():
    truth = [image(number, [(BOX, "a b c"), ((50, 0, 9, 9), "a")]) for number in range(4)]
    first, second, third = (Prediction(n, BOX, 9 - n, text) for n, text in enumerate("adb"))
    weighted = match_predictions(truth[:3], [first, second, third], word_overlap)
    listed = match_predictions(truth[1:], [second, third, third._replace(image_id=3)], word_overlap)
    np.testing.assert_allclose(weighted.scores(np.array([0, 1, 2])).AP, listed.scores().AP)


def test_the_bootstrap_is_paired_and_finds_a_real_difference():
    good = one_region_each([number % 5 > 0 for number in range(100)])
    bad = one_region_each([number % 5 > 1 for number in range(100)])
    first, _, nothing = paired_bootstrap(good, good, draws=100)
    assert first.low < first.value == good.scores().mAP < first.high
    assert nothing == (0, 0, 0)
    difference = paired_bootstrap(good, bad, draws=100)[2]
    assert 0 < difference.low < difference.value < difference.high


def test_rare_word_recall_needs_the_word_in_the_right_place():
    truth = [image(number, [(BOX, "a big dog")]) for number in range(20)]
    rare = ["yak", "kite", "ferry", "emu"]
    truth += [image(word, [(BOX, f"a {word}"), (BOX, "a dog")]) for word in rare]
    predictions = [
        Prediction("yak", BOX, 1, "A yak"),
        Prediction("kite", BOX, 1, "a yak"),
        Prediction("ferry", (0, 0, 10, 4), 1, "a ferry"),
        Prediction(0, BOX, 1, "a big dog"),
    ]
    assert rare_word_recall(truth, match_predictions(truth, predictions, word_overlap)) == 25
