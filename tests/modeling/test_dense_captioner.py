import pytest
import torch
from detectron2.layers import ShapeSpec
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances, pairwise_iou

from densecap_d2 import Captions, DenseCapError
from densecap_d2.modeling.etdc.region_features import RegionFeatures
from densecap_d2.modeling.etdc.sampling import sample_caption_regions

from ..helpers import WORDS, random_input, random_objects, tiny_config, tiny_model

CONTEXT = {"MODEL.OBJECTS.IN_ENCODER": True}
FPN = {
    "MODEL.BACKBONE.NAME": "build_resnet_fpn_backbone",
    "MODEL.BACKBONE.FREEZE_AT": 0,
    "MODEL.RESNETS.OUT_FEATURES": ["res2", "res3", "res4", "res5"],
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 16,
    "MODEL.RESNETS.STEM_OUT_CHANNELS": 16,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 16,
    "MODEL.FPN.IN_FEATURES": ["res2", "res3", "res4", "res5"],
    "MODEL.FPN.OUT_CHANNELS": 8,
    "MODEL.RPN.IN_FEATURES": ["p2", "p3", "p4", "p5"],
    "MODEL.ROI_HEADS.IN_FEATURES": ["p2", "p3", "p4", "p5"],
}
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
def test_given_boxes_get_the_same_captions_in_a_padded_batch(options):
    """A frozen trunk sees no padding. The RPN does put anchors on it, so the boxes are given."""
    model = tiny_model(options | {"MODEL.TRUNK.FROZEN": True})
    images = [image(["a"] * 3, size=(40, 72)), image(["a"] * 5, objects=(), size=(96, 64))]
    given = [Instances(x["image"].shape[1:], pred_boxes=x["instances"].gt_boxes) for x in images]
    for one, boxes, together in zip(images, given, model.inference(images, given), strict=True):
        alone, together = model.inference([one], [boxes])[0]["instances"], together["instances"]
        assert together.pred_captions == alone.pred_captions
        torch.testing.assert_close(together.scores, alone.scores)


@each_variant
def test_regions_do_not_depend_on_the_other_images_of_a_batch(options):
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
        FPN,
    ],
    ids=["detectron2 fused", "detectron2 alone", "timm", "fpn"],
)
def test_each_kind_of_trunk_trains_and_predicts_on_odd_sizes(options, storage):
    model = build_model(tiny_config(options | {"MODEL.TIMM.WEIGHTS": ""}))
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
    losses = stage.losses(
        [torch.randn(1, 8, 8, 8)], [sampled], [Instances((64, 64), gt_boxes=true)]
    )
    # The first lands on the true box, and the second overshoots to a GIoU of 15 / 25.
    assert losses["loss_box_reg"].item() == pytest.approx(2 * (0 + 0.4) / 2**0.5, abs=1e-5)
    assert losses["loss_box_score"].item() == pytest.approx(2 * 0.693147 / 2**0.5, abs=1e-5)


@pytest.mark.parametrize(("passes", "left"), [(1, 4), (2, 8), (3, 12)])
def test_each_pass_at_inference_refines_the_boxes_of_the_last(passes, left):
    stage = tiny_model({"MODEL.SECOND_STAGE.PASSES": passes}).roi_heads.second_stage
    stage.predictor.weight.data.zero_()
    stage.predictor.bias.data = torch.tensor([0, stage.transform.weights[0] / 4, 0, 0, 0])
    start = [torch.tensor([[0.0, 0, 16, 16]])]
    _, boxes = stage.refine([torch.randn(1, 8, 8, 8)], start, [(64, 64)])
    assert boxes.tolist() == [[left, 0, left + 16, 16]]


@pytest.mark.parametrize(("side", "level"), [(0, 0), (60, 0), (150, 1), (300, 2), (500, 3)])
def test_a_box_is_pooled_from_the_level_of_the_pyramid_that_fits_its_size(side, level):
    shapes = [ShapeSpec(channels=2, stride=stride) for stride in (4, 8, 16, 32)]
    maps = [torch.randn(1, 2, 512 // shape.stride, 512 // shape.stride) for shape in shapes]
    pyramid, single = (
        RegionFeatures(shapes=levels, resolution=3, width=8, geometry=True)
        for levels in (shapes, [shapes[level]])
    )
    single.load_state_dict(pyramid.state_dict())
    boxes = [torch.tensor([[5.0, 7, 5 + side, 7 + side]])], [(512, 512)]
    torch.testing.assert_close(
        pyramid(maps, *boxes), single([maps[level]], *boxes), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("names", [[], ["p9"], ["p2", "p4"], ["p3", "p2"]])
def test_maps_that_form_no_pyramid_are_refused(names):
    with pytest.raises(DenseCapError, match=r"IN_FEATURES is .*'p2', 'p3', 'p4', 'p5'"):
        build_model(tiny_config(FPN | {"MODEL.ROI_HEADS.IN_FEATURES": names}))


def test_a_region_is_marked_down_only_for_a_better_one_with_its_subject_in_its_place():
    rows = [
        ("a cat on a bed", [0, 0, 40, 40]),
        ("the black cat is asleep", [5, 5, 20, 20]),
        ("a bed under a cat", [0, 0, 40, 44]),
        ("a cat", [30, 0, 70, 40]),
        ("a cat", [0, 0, 90, 90]),
    ]
    captions, boxes = zip(*rows, strict=True)
    regions = Instances((99, 99), pred_boxes=Boxes(torch.tensor(boxes)))
    regions.pred_captions, regions.scores = (
        Captions(captions),
        torch.tensor([0.9, 0.8, 0.7, 0.6, 0.5]),
    )
    (ranked,) = tiny_model({"TEST.REPEAT_OVERLAP": 0.7}).roi_heads.rank([regions])
    assert ranked.scores.tolist() == pytest.approx([0.9, 0.7, 0.6, 0.08, 0.05])
    assert ranked.pred_captions == [captions[index] for index in (0, 2, 3, 1, 4)]
    assert tiny_model().roi_heads.rank([regions])[0].pred_captions == captions


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("distinct", [True, False])
def test_a_caption_can_be_kept_from_repeating_all_but_small_words(beams, distinct):
    model = tiny_model({"TEST.DISTINCT_WORDS": distinct, "TEST.BEAM_SIZE": beams})
    captions = model([image()])[0]["instances"].pred_captions
    nouns = [[word for word in text.split() if word not in ("a", "above")] for text in captions]
    assert all(len(set(words)) == len(words) for words in nouns) == distinct
