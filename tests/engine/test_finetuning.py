import copy

import pytest
import torch
from detectron2.structures import Boxes, BoxMode

from densecap_d2.engine.training.finetuning_data import hold_out
from densecap_d2.engine.training.finetuning_losses import LossesThatKeep
from densecap_d2.modeling import CaptionHead

from ..helpers import random_input, tiny_model


def image(number, *captions):
    box = {"bbox": [1, 1, 9, 9], "bbox_mode": BoxMode.XYWH_ABS}
    return {"image_id": number, "annotations": [box | {"caption": text} for text in captions]}


def test_held_out_images_are_labelled_and_leave_each_word_most_of_its_examples():
    records = [image(n, f"word{n % 5}") for n in range(15)]
    records += [image(n, f"unique{n}") for n in range(15, 25)] + [image(n) for n in range(25, 60)]
    training, held_out = hold_out(records)
    assert sorted(r["annotations"][0]["caption"] for r in held_out) == [
        f"word{n}" for n in range(5)
    ]
    assert sorted(r["image_id"] for r in training + held_out) == list(range(60))


@pytest.fixture
def keeping(storage):
    teacher = tiny_model()
    model = copy.deepcopy(teacher).train()
    model.add_words([])
    return LossesThatKeep(model, teacher)


def test_distillation_is_zero_until_the_model_drifts_or_a_new_word_takes_probability(keeping):
    batch = [random_input(["a ring"]), random_input([])]
    assert keeping(batch)["loss_distillation"].item() == pytest.approx(0, abs=1e-4)
    assert keeping.model.training
    keeping.model.add_words(["widget"])
    losses = keeping(batch)
    assert losses["loss_distillation"].item() > 0.01
    losses["loss_distillation"].backward()
    assert keeping.model.embedding.weight.grad.any()
    assert all(weight.grad is None for weight in keeping.teacher.parameters())


def test_the_teacher_says_nothing_where_the_user_has_labelled(keeping):
    mapped = random_input(["a widget"])
    mapped["instances"].gt_boxes = Boxes(torch.tensor([[0.0, 0, 64, 64]]))
    assert "loss_distillation" not in keeping([mapped])


def test_a_head_with_no_distillation_of_its_own_learns_the_teachers_captions(keeping, monkeypatch):
    head = type(keeping.model.roi_heads.caption_head)
    monkeypatch.setattr(head, "distillation_loss", CaptionHead.distillation_loss)
    assert keeping([random_input([])])["loss_distillation"].item() > 1
