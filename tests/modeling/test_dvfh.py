import math
import statistics
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes
from hypothesis import given
from hypothesis import strategies as st

from densecap_d2 import Captions, get_config
from densecap_d2.data import load_dataset, survey
from densecap_d2.data.formats.detections import COCO_NAMES
from densecap_d2.modeling.etdc.dvfh import Resampler
from densecap_d2.modeling.etdc.frequency_rules import LiteralRule, QuantileRule
from densecap_d2.modeling.etdc.sampling import Sampled, loosen_replacements, same_caption_pairs
from densecap_d2.modeling.etdc.tcm import Neighbourhood
from densecap_d2.text import FIRST_WORD, Vocabulary, tokenize

from ..helpers import random_input, random_objects, tiny_model

COUNTS = {"a": 999, "dog": 99, "red": 15, "kite": 7, "ferry": 3, "yak": 0, "man": 63}
VOCABULARY = Vocabulary(COUNTS)


def test_the_literal_rule_on_values_worked_out_by_hand():
    rule = LiteralRule(np.array(list(COUNTS.values())))  # the median is 15: 1 + f must average 16
    assert rule.caption_is_infrequent(np.array([15, 15, 15]))
    assert rule.caption_is_infrequent(np.array([63, 3]))  # sqrt(64 * 4) = 16
    assert not rule.caption_is_infrequent(np.array([99, 3]))  # sqrt(100 * 4) = 20
    assert rule.object_is_infrequent(np.array([7]), 0.75)  # 16 ** 0.75 = 8
    assert not rule.object_is_infrequent(np.array([7]), 0.74)
    assert not rule.object_is_infrequent(np.array([99]), 1.0)


@given(
    st.lists(st.integers(1, 5000), min_size=3, max_size=9), st.integers(1, 3), st.floats(0.05, 1)
)
def test_the_literal_rule_equals_eq_8_and_9_as_printed(bank, length, confidence):
    f = [1 + count for count in bank]
    f_max, f_m = max(f), statistics.median(f)
    mean = sum(math.log(f_j) / math.log(f_max) for f_j in f[:length]) / length
    limit = math.log(f_m) / math.log(f_max) + 1e-9
    rule, words = LiteralRule(np.array(bank)), np.array(bank[:length])
    assert rule.caption_is_infrequent(words) == (mean <= limit)
    assert rule.object_is_infrequent(words, confidence) == (mean / confidence <= limit)


def resampler(**options):
    rule = partial(QuantileRule, quantile=0.01, min_confidence=0.8)  # kite, ferry and yak are rare
    made = Resampler(**{"capacity": 20, "rule": rule, "static": True, "max_share": 1.0} | options)
    made.start(VOCABULARY, COUNTS)
    return made


def step(module, captions, objects, truth=None):
    truth = truth or random_input(captions)["instances"]
    sampled = Sampled(truth.gt_boxes.tensor, list(captions), [-1] * len(captions))
    return module([sampled], [objects], [truth], VOCABULARY)[0]


def counted(buffer):
    counts = buffer[FIRST_WORD:].tolist()
    return {word: count for word, count in zip(COUNTS, counts, strict=False) if count}


def test_rare_confident_objects_replace_frequent_captions_once_each(storage):
    module, objects = resampler(), random_objects(["dog", "yak", "ferry"])
    objects.scores[2] = 0.5
    result = step(module, ["a red kite", "a dog", "A dog!", "zebra"], objects)
    assert sorted(result.objects) == [-1, -1, -1, 1]
    place = result.objects.index(1)
    assert place in (1, 2)
    assert result.captions[place] == "yak"
    assert result.boxes[place].equal(objects.boxes[1])
    assert counted(module.before) == {"a": 3, "dog": 2, "red": 1, "kite": 1}
    assert counted(module.after) == {"a": 2, "dog": 1, "red": 1, "kite": 1, "yak": 1}
    assert not module.after[:FIRST_WORD].any()
    assert storage.latest()["dvfh/replacement_rate"][0] == 0.25


def test_no_more_than_the_share_is_replaced(storage):
    result = step(resampler(max_share=0.25), ["a dog"] * 7, random_objects(["yak"] * 7))
    assert result.captions.count("yak") == 2


def test_a_true_phrase_that_names_the_object_is_preferred_to_its_bare_name(storage):
    truth = random_input(["a kite", "a kitesurfer", "a dog"])["instances"]
    objects = random_objects(["kite"])
    truth.gt_boxes = Boxes(objects.boxes.repeat(3, 1))
    for prefer, expected in ((True, "a kite"), (False, "kite")):
        result = step(resampler(prefer_phrases=prefer), ["a dog"] * 3, objects, truth)
        assert sorted(result.captions) == ["a dog", "a dog", expected]

    truth.gt_captions = Captions(["kite above a dog", "a kite", "kite beside a man"])
    truth.gt_boxes.tensor[[0, 2], 2] += 1
    for _ in range(5):
        assert "a kite" in step(resampler(prefer_phrases=True), ["a dog"], objects, truth).captions


@pytest.mark.parametrize("static", [False, True])
def test_dvfh_judges_by_what_was_trained_on_and_svfh_by_the_training_set(static, storage):
    """Eq. 8 and 9 against Eq. 11 and 12: "yak" is never in the training set, but is trained on."""
    module = resampler(rule=LiteralRule, static=static, warmup_steps=2)
    objects = random_objects(["yak"])
    fired = [step(module, ["a dog man red"] * 2, objects).objects != [-1, -1] for _ in range(3)]
    assert fired == [
        static,
        static,
        static,
    ]  # dynamic: the four words are the median, so "infrequent"
    fired = [step(module, ["a dog"] * 2, objects).objects != [-1, -1] for _ in range(12)]
    assert fired[1]
    assert fired[-1] == static
    assert counted(module.in_training_set) == {word: n for word, n in COUNTS.items() if n}


def test_nothing_is_replaced_during_the_warm_up(storage):
    module = resampler(static=False, warmup_steps=2)
    steps = [step(module, ["a dog"], random_objects(["yak"])).captions for _ in range(3)]
    assert steps == [["a dog"], ["a dog"], ["yak"]]


def test_a_model_with_dvfh_alone_predicts_without_objects_or_a_detector():
    model = tiny_model({"MODEL.DVFH.ENABLED": True})
    assert len(model([random_input()])[0]["instances"]) > 0


def default_rule_on(counts):
    cfg = get_config("base_etdc.yaml")
    class_words = [word for name in COCO_NAMES.values() for word in tokenize(name)]
    words = [*class_words, *Vocabulary.from_counts(counts, cfg.MODEL.VOCABULARY.MIN_COUNT).words]
    rule = Resampler(cfg).rule(np.array([counts[word] for word in Vocabulary(words).words]))

    def of(text):
        return np.array([counts[word] for word in tokenize(text)])

    return (
        rule,
        of,
        {name for name in COCO_NAMES.values() if rule.object_is_infrequent(of(name), 0.9)},
    )


def test_on_flickr8k_the_default_rule_picks_rare_classes_and_leaves_common_ones(real_data):
    real_data("flickr8k")
    *_, rare = default_rule_on(survey(load_dataset("flickr8k_regions_train"), 15).words)
    assert {"handbag", "umbrella", "giraffe", "fire hydrant"} <= rare
    assert not {"dog", "person"} & rare


def test_on_visual_genomes_phrases_the_default_rule_fires(real_data):
    phrases = real_data("visual_genome_sample/phrases.txt").read_text(encoding="utf-8").splitlines()
    rule, of, rare = default_rule_on(Counter(word for text in phrases for word in tokenize(text)))
    assert {"toaster", "snowboard", "microwave"} <= rare
    assert not {"person", "train"} & rare
    replaceable = [not rule.caption_is_infrequent(of(text)) for text in phrases if tokenize(text)]
    assert np.mean(replaceable) > 0.2


def test_the_counts_are_whole_numbers_in_the_checkpoint():
    weights = tiny_model({"MODEL.DVFH.ENABLED": True}).state_dict()
    assert weights["roi_heads.resampler.after"].dtype == torch.int64


def test_a_replacement_shows_neither_by_its_tight_box_nor_by_a_twin_in_tcm():
    boxes = torch.tensor([[0.0, 0, 10, 10]] * 4)
    sampled = Sampled(boxes, ["a kite", "a dog", "a kite", "a dog"], [-1, -1, 0, -1])
    visible = Neighbourhood.of(
        [boxes, boxes[:1]],
        blocked_pairs=[same_caption_pairs(sampled), same_caption_pairs(sampled)[:1, :1]],
    ).visible
    assert (~visible[0]).nonzero().tolist() == [[0, 2], [2, 0]]
    proposals = Boxes(torch.tensor([[1.0, 0, 10, 10], [50, 50, 60, 60]]))
    lefts = {
        tuple(loosen_replacements(sampled, proposals, min_iou=0.5).boxes[:, 0].tolist())
        for _ in range(20)
    }
    assert lefts == {(0, 0, 0, 0), (0, 0, 1, 0)}
