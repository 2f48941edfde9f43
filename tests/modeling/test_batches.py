"""A batch of mixed shapes gives what each image gives alone, and in few operations."""

from collections import Counter

import pytest
import torch
from detectron2.modeling import build_model
from detectron2.modeling.proposal_generator import RPN
from detectron2.structures import Boxes, Instances
from torch.utils._python_dispatch import TorchDispatchMode

from densecap_d2 import CaptionPredictor

from ..helpers import (
    ACN,
    WORDS,
    random_boxes,
    random_input,
    random_objects,
    tiny_config,
    tiny_model,
)

SIZES = [(64, 96), (40, 70), (96, 50), (64, 96), (61, 90), (33, 33)]
FPN = "visual_genome/etdc_fpn.yaml"
SMALL_FPN = {"MODEL.RESNETS.RES2_OUT_CHANNELS": 8, "MODEL.RESNETS.WIDTH_PER_GROUP": 2}
SMALL_FPN |= {"MODEL.FPN.OUT_CHANNELS": 8, "MODEL.PIXEL_STD": [57.0] * 3}
KINDS = {
    "plain": ({}, "scenes/etdc.yaml"),
    "soft": ({"TEST.SOFT_NMS_SIGMA": 0.4, "TEST.REPEAT_OVERLAP": 0.7}, "scenes/etdc.yaml"),
    "objects": ({"MODEL.OBJECTS.IN_ENCODER": True, "MODEL.TRUNK.FROZEN": True}, "scenes/etdc.yaml"),
    "pyramid": (SMALL_FPN, FPN),
}


def mixed_inputs():
    return [
        random_input(size=size) | {"objects": random_objects(["ring"] * (n % 3)), "height": 100 + n}
        for n, size in enumerate(SIZES)
    ]


def assert_same(together, alone):
    assert len(together) == len(alone)
    for ours, own in zip(together, alone, strict=True):
        assert ours.get("caption") == own.get("caption")
        first, second = ours["instances"], own["instances"]
        assert (first.image_size, first.pred_captions) == (second.image_size, second.pred_captions)
        assert torch.allclose(first.pred_boxes.tensor, second.pred_boxes.tensor, atol=1e-3)
        assert torch.allclose(first.scores, second.scores, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_no_padding_reaches_the_regions_or_the_index(kind):
    model, inputs = tiny_model(*KINDS[kind]), mixed_inputs()
    together = model(inputs)
    assert all(len(x["instances"]) for x in together)
    assert_same(together, [model([x])[0] for x in inputs])
    for ours, x in zip(model.index(inputs), inputs, strict=True):
        (own,) = model.index([x])
        assert ours.captions == own.captions
        assert torch.allclose(ours.features, own.features, atol=1e-2)


def test_given_boxes_names_and_sentences_stay_with_their_images(named_run):
    model, inputs = CaptionPredictor(named_run).model, mixed_inputs()
    given = [Instances(x, pred_boxes=Boxes(random_boxes(n % 3))) for n, x in enumerate(SIZES)]
    for boxes in (None, given):
        alone = [
            model.inference([x], boxes and [boxes[n]], sentences=True)[0]
            for n, x in enumerate(inputs)
        ]
        assert_same(model.inference(inputs, boxes, sentences=True), alone)


def test_a_head_that_reads_no_blocks_gets_one_shape_at_a_time():
    model, inputs, seen = tiny_model(), mixed_inputs(), []
    expected, head = model(inputs), model.roi_heads.caption_head
    head.reads_blocks = False
    head.merge.register_forward_pre_hook(lambda _, given: seen.append(len(given[0].maps[0][:, 0])))
    assert_same(model(inputs), expected)
    assert seen == [*map(len, model.shape_groups(inputs))] != [len(inputs)]


@torch.no_grad()
def test_no_padding_reaches_a_whole_image_captioner():
    model, inputs = tiny_model({"MODEL.LSTM.IMAGE_SIZE": 0}, ACN), mixed_inputs()
    alone = torch.cat([model.encode([x]).mean for x in inputs])
    assert torch.allclose(model.encode(inputs).mean, alone, atol=1e-5)


@pytest.mark.parametrize("kind", ["plain", "pyramid"])
@torch.no_grad()
def test_the_proposals_are_those_of_detectron2(kind):
    options, name = KINDS[kind]
    options = options | {"MODEL.PROPOSAL_GENERATOR.MIN_SIZE": 9, "MODEL.RPN.PRE_NMS_TOPK_TEST": 90}
    model = build_model(tiny_config(options, name)).eval()
    model.add_words(WORDS)
    rpn, seen = model.proposal_generator, model.extract_features(mixed_inputs())
    rpn.rpn_head.anchor_deltas.bias[0] = float("nan")
    ours, _ = rpn(*seen)
    rpn.__class__ = RPN
    for first, second in zip(ours, rpn(*seen)[0], strict=True):
        assert len(first)
        assert first.objectness_logits.equal(second.objectness_logits)
        assert torch.allclose(first.proposal_boxes.tensor, second.proposal_boxes.tensor)


@pytest.mark.parametrize("name", ["scenes/etdc.yaml", ACN])
def test_running_out_of_memory_halves_the_batch_from_then_on(name, caplog):
    model, inputs = tiny_model(name=name), [random_input() for _ in range(7)]
    expected, tried, room = model(inputs), [], 3

    def allocate(_, given):
        tried.append(len(given[0]))
        if tried[-1] > room:
            torch.empty(2**60, dtype=torch.uint8)

    model.backbone.register_forward_pre_hook(allocate)
    for found in (model(inputs), model(inputs)):
        assert found == expected if name == ACN else assert_same(found, expected) is None
    assert tried == [7, 3, 3, 1, 3, 3, 1]
    assert "7 images do not fit in memory" in caplog.text
    with pytest.raises(RuntimeError, match="negative dimension"):
        model.batch_limit.run(lambda _: torch.empty(-1), 3)
    assert model.batch_limit.images == 3  # Another error says nothing about memory.
    room = 0
    with pytest.raises(RuntimeError, match="allocate"):
        model(inputs)


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.overloadpacket.__name__
        self.counts["all"] += not operation.is_view
        self.counts["waits"] += name in (
            "item",
            "_local_scalar_dense",
            "is_nonzero",
            "nonzero",
            "nms",
        )
        return operation(*args, **kwargs or {})


def test_one_more_image_in_a_batch_adds_few_operations_and_waits(named_run):
    model, image, counts = CaptionPredictor(named_run).model, random_input(), []
    for size in (2, 2, 6):
        with torch.inference_mode(), Operations() as operations:
            model([image] * size)
        counts.append(operations.counts)
    assert 0 < (counts[2]["all"] - counts[1]["all"]) / 4 <= 70
    assert 0 < (counts[2]["waits"] - counts[1]["waits"]) / 4 <= 4
