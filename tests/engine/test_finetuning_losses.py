import copy
from dataclasses import replace
from unittest import mock

import pytest
import torch
from detectron2.structures import Boxes, BoxMode, Instances, pairwise_iou

from densecap_d2 import Captions, get_config
from densecap_d2.engine.checkpoints import load_model
from densecap_d2.engine.training.finetuning import new_names
from densecap_d2.engine.training.finetuning.losses import (
    LearningWithoutForgetting,
    merge_with_labels,
)
from densecap_d2.modeling import CaptionHead

from ..helpers import random_input, tiny_model


@pytest.fixture
def lwf(storage):
    teacher = tiny_model({"TEST.DETECTIONS_PER_IMAGE": 10, "MODEL.TCM.ZERO_INIT": False})
    model = copy.deepcopy(teacher).train()
    model.add_words([])
    return LearningWithoutForgetting(model, teacher)


@pytest.fixture
def head(lwf):
    return lwf.model.roi_heads.caption_head


def test_distillation_is_zero_until_the_model_drifts_or_a_new_word_takes_probability(lwf):
    batch = [random_input(["a ring"]), random_input([])]
    assert lwf(batch)["loss_distillation"].item() == pytest.approx(0, abs=1e-4)
    assert lwf.model.training
    lwf.model.add_words(["widget"])
    losses = lwf(batch)
    assert losses["loss_distillation"].item() > 0.01
    losses["loss_distillation"].backward()
    assert lwf.model.embedding.weight.grad.any()
    assert all(weight.grad is None for weight in lwf.teacher.parameters())


def test_a_nat_of_distillation_weighs_as_much_as_16_of_the_labels(lwf, head):
    head.loss = lambda *_: {"loss_caption": torch.tensor(1.0)}
    head.distillation_loss = lambda *_: torch.tensor(1.0)
    losses = lwf([random_input(["a ring"])])
    assert losses["loss_distillation"] / losses["loss_caption"] == 16


def test_the_detector_learns_the_teachers_boxes_where_nothing_is_labelled(lwf):
    losses = lwf([random_input([])])
    assert losses["loss_rpn_loc"] > 0  # Without a true box, no box has a place to move to.
    assert losses["loss_box_reg"] > 0


def test_labels_and_distilled_regions_are_captioned_in_one_group_and_at_times_alone(lwf, head):
    head.distillation_loss = mock.Mock(wraps=head.distillation_loss)
    head.loss = mock.Mock(wraps=head.loss)
    batch, reads = [random_input(["a small crown"])], set()
    for _ in range(12):
        lwf(batch)
        taught, captions = head.loss.call_args.args
        _, distilled, same_captions = head.distillation_loss.call_args.args
        assert captions == same_captions
        assert taught.boxes[0].equal(distilled.boxes[0])
        assert taught.blocked_pairs[0].equal(distilled.blocked_pairs[0])
        assert taught.supervised.tolist() == [text == "a small crown" for text in captions]
        assert not (taught.supervised & distilled.supervised).any()
        visible = ~taught.blocked_pairs[0]
        for kind, regions, other in (("label", taught, distilled), ("own", distilled, taught)):
            for row in visible[regions.supervised]:
                reads.add((kind, "both" if row[other.supervised].any() else bool(row.any())))
    assert reads >= {("label", "both"), ("label", False), ("own", "both"), ("own", False)}


def test_each_step_moves_the_boxes_a_little(lwf, head):
    head.distillation_loss = mock.Mock(wraps=head.distillation_loss)
    mapped = random_input([])
    lwf([mapped])
    own = lwf.teacher([mapped])[0]["instances"].pred_boxes
    nearest = pairwise_iou(Boxes(head.distillation_loss.call_args.args[1].boxes[0]), own).amax(1)
    assert nearest.min() > 0.6
    assert nearest.mean() < 0.95


def test_a_region_that_is_only_a_neighbour_adds_no_loss_of_its_own(lwf, head):
    mapped = random_input(["a ring", "a red star"])
    boxes = [Instances((64, 64), pred_boxes=mapped["instances"].gt_boxes)]
    lwf.model.add_words(["widget"])
    together = replace(lwf.model.eval().regions_of([mapped], boxes), supervised=torch.arange(2) < 1)
    apart = replace(together, blocked_pairs=[torch.ones(2, 2, dtype=torch.bool)])
    for loss in (
        lambda *inputs: head.loss(*inputs)["loss_caption"],
        lambda *inputs: head.distillation_loss(lwf.teacher.roi_heads.caption_head, *inputs),
    ):
        pairs = [["a ring", "a red star"], ["a ring", "blue crown"]]
        assert torch.allclose(*(loss(apart, captions) for captions in pairs), atol=1e-6)
        assert not torch.allclose(*(loss(together, captions) for captions in pairs), atol=1e-6)


def test_a_head_with_no_distillation_of_its_own_learns_the_teachers_captions(lwf, monkeypatch):
    head = type(lwf.model.roi_heads.caption_head)
    monkeypatch.setattr(head, "distillation_loss", CaptionHead.distillation_loss)
    assert lwf([random_input([])])["loss_distillation"].item() > 1


@pytest.mark.parametrize(
    ("box", "score", "caption", "roles"),
    [
        ([0, 0, 40, 30], 0.9, "a cat", {"is_labelled"}),
        ([0, 0, 40, 16], 0.9, "a blanket", set()),  # It may be the cat.
        ([0, 0, 10, 10], 0.9, "the ear of a cat", {"is_true_box"}),
        ([0, 0, 10, 10], 0.9, "a collar", {"is_distilled", "is_true_box"}),
        ([50, 50, 90, 90], 0.9, "a cat", {"is_distilled", "is_true_box"}),  # It is another cat.
        ([50, 50, 90, 90], 0.05, "a dog", {"is_distilled"}),
    ],
)
def test_what_a_region_of_the_teacher_teaches_beside_a_label(box, score, caption, roles):
    size, labelled = (99, 99), Boxes(torch.tensor([[0, 0, 40, 40]]))
    labels = Instances(size, gt_boxes=labelled, gt_captions=Captions(["A moggy"]))
    own = Instances(size, pred_boxes=Boxes(torch.tensor([box])), scores=torch.tensor([score]))
    own.pred_captions = Captions([caption])
    merged = merge_with_labels(own, labels, ["a black cat on a bed"], 0.5)
    masks = ("is_labelled", "is_distilled", "is_true_box")
    of_label, of_own = ({name for name in masks if merged.get(name)[row]} for row in (0, 1))
    assert (of_label, of_own) == ({"is_labelled", "is_true_box"}, roles)
    assert merged.gt_captions[1] == ("A moggy" if "is_labelled" in roles else caption)


def test_a_new_name_starts_at_the_mean_of_the_old_names_for_its_boxes(lwf, monkeypatch):
    said = {"A shiny Widget": "a red ring above", "a widget": "a star", "a crown": "a ring"}
    box = {"bbox": [1, 1, 9, 9], "bbox_mode": BoxMode.XYWH_ABS}
    record = {"annotations": [box | {"caption": caption} for caption in said]}
    monkeypatch.setattr(new_names, "caption_true_boxes", lambda *_: list(said.values()))
    lwf.model.add_words(["shiny", "widget"])
    old_names = new_names.find_old_names(lwf.teacher, dict, [record])
    new_names.initialise_new_names(lwf.model, lwf.teacher, old_names)
    ids, before = lwf.model.vocabulary.encode, lwf.teacher.embedding.weight
    after = lwf.model.embedding.weight
    assert (after != before).any(1).nonzero()[:, 0].tolist() == ids("widget")
    assert torch.allclose(after[ids("widget")], before[ids("ring star")].mean(0))


@pytest.fixture
def named_lwf(named_run, storage):
    model, teacher = (load_model(get_config(named_run)) for _ in range(2))
    return LearningWithoutForgetting(model.train(), teacher)


def test_stored_phrases_are_distilled_too(named_lwf):
    batch = [random_input(["a square"])]
    assert named_lwf(batch)["loss_rehearsal"].item() == pytest.approx(0, abs=1e-3)
    named_lwf.model.embedding.weight.data *= 1.5
    assert named_lwf(batch)["loss_rehearsal"].item() > 0.05


def test_a_head_with_names_learns_nothing_of_a_mere_neighbour(named_lwf):
    model, mapped = named_lwf.model.eval(), random_input(["a", "a"])
    regions = model.regions_of(
        [mapped], [Instances((64, 64), pred_boxes=mapped["instances"].gt_boxes)]
    )
    apart = [torch.ones(2, 2, dtype=torch.bool)]
    regions = replace(regions, supervised=torch.arange(2) < 1, blocked_pairs=apart)
    losses = (
        model.roi_heads.caption_head.loss(regions, ["a square", neighbour])
        for neighbour in ("a square", "a blue circle")
    )
    torch.testing.assert_close(*losses)
