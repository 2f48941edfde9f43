import pytest
import torch
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances, pairwise_iou

from densecap_d2.modeling.etdc.sampling import sample_caption_regions

from ..helpers import WORDS, random_input, random_objects, tiny_config, tiny_model

CONTEXT = {"MODEL.OBJECTS.IN_ENCODER": True}
VARIANTS = {
    "default": {},
    "paper": {
        "MODEL.SECOND_STAGE.ENABLED": False,
        "MODEL.ETDC.SINE_POSITIONS": True,
        "MODEL.ETDC.BOX_GEOMETRY": False,
    },
    "beam": {"TEST.BEAM_SIZE": 3},
    "cascade": {"MODEL.SECOND_STAGE.TRAIN_PASSES": 2},
    "objects": CONTEXT | {"MODEL.DVFH.ENABLED": True, "MODEL.DVFH.WARMUP_ITERS": 0},
}
each_variant = pytest.mark.parametrize("options", VARIANTS.values(), ids=VARIANTS)


def image(captions=(), objects=("crown", "star"), **size):
    return random_input(captions, **size) | {"objects": random_objects(objects)}


@each_variant
def test_predictions_are_ranked_captioned_and_inside_the_original_image(options):
    found = tiny_model(options)([image() | {"height": 200, "width": 100}])[0]["instances"]
    assert found.image_size == (200, 100)
    assert 1 < len(found) <= 16
    assert found.scores.equal(found.scores.sort(descending=True).values)
    assert found.pred_classes.tolist() == [0] * len(found)
    assert found.pred_boxes.tensor[:, 3].max() > 100
    assert found.pred_boxes.inside_box((200, 100), boundary_threshold=1e-3).all()
    assert pairwise_iou(found.pred_boxes, found.pred_boxes).triu(1).max() <= 0.5 + 1e-5
    assert all(text and set(text.split()) <= set(WORDS) for text in found.pred_captions)


@each_variant
def test_captions_do_not_depend_on_the_other_images_of_a_batch(options):
    model = tiny_model(options)
    images = [image(), image(objects=()), image(objects=["ring"] * 5)]
    for one, together in zip(images, model(images), strict=True):
        alone, together = model([one])[0]["instances"], together["instances"]
        assert together.pred_captions == alone.pred_captions
        torch.testing.assert_close(together.scores, alone.scores)
        torch.testing.assert_close(together.pred_boxes.tensor, alone.pred_boxes.tensor)


@each_variant
@pytest.mark.parametrize("captions", [[[]], [[], ["a red ring"]]], ids=["alone", "in a batch"])
def test_a_step_on_an_image_with_no_regions_has_a_finite_loss(options, captions, storage):
    model = tiny_model(options).train()
    loss = sum(model([image(some, objects=()) for some in captions]).values())
    loss.backward()
    assert loss.isfinite()
    for name, weight in model.named_parameters():
        assert weight.grad is not None, name  # or distributed training would wait for ever
        assert weight.grad.isfinite().all(), name


@each_variant
def test_every_parameter_learns(options, storage):
    model = tiny_model(options).train()
    batch = [image(["a red ring", "a star"]), image(["blue star"] * 3, size=(48, 80))]
    sum(model(batch).values()).backward()
    assert [name for name, weight in model.named_parameters() if not weight.grad.any()] == []


def test_without_the_second_stage_the_loss_has_the_three_terms_of_eq_10(storage):
    losses = tiny_model(VARIANTS["paper"]).train()([image(["a ring"])])
    assert set(losses) == {"loss_rpn_cls", "loss_rpn_loc", "loss_caption"}


@each_variant
def test_training_and_prediction_run_under_autocast(options, storage):
    model = tiny_model(options)
    with torch.autocast("cpu", torch.bfloat16):
        loss = sum(model.train()([image(["a red ring", "a star"])]).values())
        found = model.eval()([image()])[0]["instances"]
    loss.backward()
    assert loss.isfinite()
    assert [name for name, weight in model.named_parameters() if weight.grad is None] == []
    assert found.scores.dtype == found.pred_boxes.tensor.dtype == torch.float32


@each_variant
def test_given_boxes_are_captioned_as_they_are(options):
    model, one = tiny_model(options), image()
    twice, empty, outside = [9.3, 9, 40, 40], [5, 5, 5, 5], [-20, 30, 90, 99]
    boxes = torch.tensor([twice, empty, twice, outside])
    given = Instances((64, 64), pred_boxes=Boxes(boxes.clone()))
    found = model.inference([one], detected_instances=[given])[0]["instances"]
    assert found.pred_boxes.tensor.equal(boxes)
    assert len(found.pred_captions) == 4
    assert all(found.pred_captions)
    assert list(given.get_fields()) == ["pred_boxes"]

    # The same boxes in the pixels of an original that is twice as large, with their own scores.
    large = Instances((128, 128), pred_boxes=Boxes(2 * boxes), scores=torch.arange(4.0))
    again = model.inference([one | {"height": 128, "width": 128}], [large])[0]["instances"]
    assert again.pred_captions == found.pred_captions
    assert again.pred_boxes.tensor.equal(2 * boxes)
    assert again.scores.tolist() == [0, 1, 2, 3]

    assert len(model.inference([one], [given[:0]])[0]["instances"].pred_captions) == 0


def test_the_score_is_the_box_score_times_a_power_of_the_caption_probability():
    model, one = tiny_model(), image()
    scores = []
    for power in (0, 1):
        model.roi_heads.caption_score_power = power
        found = model([one])[0]["instances"]
        scores.append(found[found.pred_boxes.tensor.sum(1).argsort()])
    given = Instances((64, 64), pred_boxes=scores[0].pred_boxes)
    probability = model.inference([one], [given])[0]["instances"].scores
    torch.testing.assert_close(scores[1].scores, scores[0].scores * probability)


def test_every_phrase_of_a_shared_box_is_sampled_with_a_box_that_overlaps_it():
    truth = random_input(["one", "two", "three"])["instances"]
    truth.gt_boxes = Boxes(torch.tensor([[0.0, 0, 20, 20]] * 3))
    proposals = Boxes(torch.tensor([[0.0, 0, 20, 30], [0, 0, 20, 50], [30, 30, 60, 60]]))
    draws = [sample_caption_regions(truth, proposals, count=32, min_iou=0.5) for _ in range(20)]
    assert all(sorted(draw.captions) == ["one", "three", "two"] for draw in draws)
    assert {bottom for draw in draws for bottom in draw.boxes[:, 3].tolist()} == {20, 30}
    assert len(sample_caption_regions(truth, proposals, count=2, min_iou=0.5).boxes) == 2


@pytest.mark.parametrize(
    "options",
    [
        {
            "MODEL.TRUNK.NAME": "build_resnet_backbone",
            "MODEL.RESNETS.OUT_FEATURES": ["res4", "res5"],
        },
        {
            "MODEL.BACKBONE.NAME": "build_resnet_backbone",
            "MODEL.RESNETS.OUT_FEATURES": ["res4"],
            "MODEL.RPN.IN_FEATURES": ["res4"],
            "MODEL.ROI_HEADS.IN_FEATURES": ["res4"],
        },
        {"MODEL.TRUNK.NAME": "build_timm_backbone", "MODEL.TIMM.NAME": "resnet18"},
    ],
    ids=["detectron2 fused", "detectron2 alone", "timm"],
)
def test_each_kind_of_trunk_trains_and_predicts_on_odd_sizes(options, storage):
    model = build_model(tiny_config(options))
    model.embedding.extend(WORDS)
    batch = [image(["a ring"], size=(67, 45)), image(["a star"], size=(33, 99))]
    assert sum(model(batch).values()).isfinite()
    assert all(len(output["instances"]) for output in model.eval()(batch))


def test_a_later_training_pass_learns_on_the_boxes_that_the_last_has_refined():
    stage = tiny_model({"MODEL.SECOND_STAGE.TRAIN_PASSES": 2}).roi_heads.second_stage
    # Every pass moves a box to the right by a quarter of its width, and scores it 0.5.
    stage.predictor.weight.data.zero_()
    stage.predictor.bias.data = torch.tensor([0, stage.transform.weights[0] / 4, 0, 0, 0])
    start, true = Boxes(torch.tensor([[0.0, 0, 20, 20]])), Boxes(torch.tensor([[5.0, 0, 25, 20]]))
    sampled = Instances((64, 64), proposal_boxes=start, gt_boxes=true, gt_classes=torch.zeros(1))
    losses = stage.losses(torch.randn(1, 8, 8, 8), [sampled], [Instances((64, 64), gt_boxes=true)])
    # The first lands on the true box, and the second overshoots to a GIoU of 15 / 25.
    assert losses["loss_box_reg"].item() == pytest.approx(2 * (0 + 0.4) / 2**0.5, abs=1e-5)
    assert losses["loss_box_score"].item() == pytest.approx(2 * 0.693147 / 2**0.5, abs=1e-5)
