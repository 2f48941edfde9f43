"""The shipped configs."""

import pytest
import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_model

from densecap_d2 import (
    CaptionTrainer,
    DenseCapError,
    add_densecap_config,
    get_config,
    prepare_for_training,
)
from densecap_d2.config import default_config, leaves
from densecap_d2.data import CaptionMapper, load_dataset
from densecap_d2.modeling import DenseCaptioner
from densecap_d2.modeling.etdc.frequency_rules import LiteralRule

from .helpers import ROOT, as_list, random_input, random_objects, tiny_config

NAMES = sorted(p.relative_to(ROOT / "configs").as_posix() for p in ROOT.glob("configs/*/**/*.yaml"))
PAPER = [
    name for name in NAMES if name.startswith(("visual_genome/etdc_r101", "visual_genome/etdc_vgg"))
]
OTHER_DATA = [name for name in PAPER if "vg1.2" not in name]


def flat(cfg):
    return {key: value for top in cfg for key, value in leaves(cfg, top)}


def differences(first, second):
    first, second = flat(get_config(first)), flat(get_config(second))
    return {key for key in first if first[key] != second[key]} - {"OUTPUT_DIR"}


def switches(cfg):
    """The five additions to the papers: TCM's two, and ACN's three shortcuts."""
    keys = ["TCM.HIDE_OVERLAPPING", "TCM.ZERO_INIT", "ACN.DEFORMABLE.SHORTCUTS"]
    keys += ["ACN.FUSION.SHORTCUT", "ACN.FUSION.COARSE_SHORTCUT"]
    return [flat(cfg)[f"MODEL.{key}"] for key in keys]


def bare(options):
    cfg = default_config()
    cfg.merge_from_list(as_list({"MODEL.DEVICE": "cpu"} | options))
    return cfg


def untrained(cfg):
    """Without the frozen norms of its checkpoint, a deep ResNet would overflow."""
    cfg.MODEL.TIMM.WEIGHTS = ""
    cfg.MODEL.PIXEL_STD = [57.0] * 3
    model = build_model(cfg)
    for key, scale in model.named_buffers():
        if key.endswith("conv3.norm.weight"):
            scale.mul_(0.1)
    return model


def test_every_config_loads_and_writes_into_a_folder_of_its_own():
    assert len({get_config(name).OUTPUT_DIR for name in NAMES}) == len(NAMES)


def test_our_options_change_none_of_detectron2s_and_the_docs_list_them_all():
    stock, cfg = flat(get_cfg()), get_cfg()
    add_densecap_config(cfg)
    assert flat(cfg).items() >= stock.items()
    page = (ROOT / "docs" / "config.md").read_text(encoding="utf-8")
    assert [key for key in flat(cfg) if key not in stock and f"`{key}`" not in page] == []


@pytest.mark.parametrize(
    ("row", "changed"),
    [
        ("tcm", {"MODEL.TCM.ENABLED"}),
        ("dvfh", {"MODEL.DVFH.ENABLED"}),
        ("both", {"MODEL.TCM.ENABLED", "MODEL.DVFH.ENABLED"}),
        ("svfh_tcm", {"MODEL.TCM.ENABLED", "MODEL.DVFH.ENABLED", "MODEL.DVFH.STATIC"}),
        ("no_context", {"MODEL.TCM.ENABLED", "MODEL.OBJECTS.IN_ENCODER"}),
    ],
)
def test_a_row_of_the_ablation_differs_from_the_first_in_its_switches_alone(row, changed):
    if row in ("tcm", "dvfh", "both"):
        longer = (f"everyday/ablation/{name}.yaml" for name in ("neither", row))
        assert differences(*longer) == changed
    assert differences("flickr8k/ablation/neither.yaml", f"flickr8k/ablation/{row}.yaml") == changed


def test_the_resnet18_configs_differ_in_the_backbone_alone():
    changed = differences("flickr8k/resnet18/plain.yaml", "flickr8k/resnet18/acn.yaml")
    assert {key for key in changed if ".ACN." not in key} == {"MODEL.BACKBONE.NAME"}


def test_the_row_without_context_is_the_main_flickr8k_config():
    assert not differences("flickr8k/etdc.yaml", "flickr8k/ablation/no_context.yaml")


@pytest.mark.parametrize("name", ["flickr8k/etdc.yaml", "visual_genome/etdc.yaml"])
def test_a_recommended_config_shows_tcm_no_neighbour_that_inference_lacks(name):
    tcm = get_config(name).MODEL.TCM
    assert (tcm.ENABLED, tcm.HIDE_OVERLAPPING, tcm.ZERO_INIT) == (True, True, True)


@pytest.mark.parametrize(
    ("row", "tcm", "dvfh", "changed"),
    [
        ("neither", False, False, {"MODEL.TCM.ENABLED", "MODEL.DVFH.ENABLED"}),
        ("tcm", True, False, {"MODEL.DVFH.ENABLED"}),
        ("dvfh", False, True, {"MODEL.TCM.ENABLED"}),
        ("svfh_tcm", True, True, {"MODEL.DVFH.STATIC"}),
    ],
)
def test_a_row_of_table_iii_is_the_papers_model_with_its_switches(row, tcm, dvfh, changed):
    name = f"visual_genome/ablation/{row}.yaml"
    assert differences("visual_genome/etdc_r101_vg_coco.yaml", name) == changed
    with torch.device("meta"):
        heads = DenseCaptioner(get_config(name)).roi_heads
    assert (heads.caption_head.decoder.has_tcm, heads.resampler is not None) == (tcm, dvfh)


@pytest.mark.parametrize("name", PAPER)
def test_a_paper_config_stays_literal_and_shows_eight_gpus_as_many_images(name):
    cfg = get_config(name)
    assert (cfg.TEST.PROTOCOL, switches(cfg)[:2]) == ("published", [False, False])
    one, eight = cfg.SOLVER, CaptionTrainer.auto_scale_workers(cfg, 8).SOLVER
    assert (eight.IMS_PER_BATCH, eight.BASE_LR) == (8, 8 * one.BASE_LR)
    assert [8 * step for step in (*eight.STEPS, eight.MAX_ITER)] == [*one.STEPS, one.MAX_ITER]


@pytest.mark.parametrize("name", PAPER)
def test_a_paper_config_builds_the_model_and_the_solver_of_section_iv_b(name):
    cfg = get_config(name)
    with torch.device("meta"):
        model = DenseCaptioner(cfg)
    heads, rpn = model.roi_heads, model.proposal_generator
    head, decoder = heads.caption_head, heads.caption_head.decoder
    assert (len(head.encoder.layers), len(decoder.layers), decoder.has_tcm) == (2, 2, True)
    assert (decoder.embedding.weight.shape[1], heads.captions_per_image) == (2048, 32)
    assert (head.merge.types, head.merge.region.geometry, head.max_neighbours) == (None, None, 0)
    assert head.merge.from_classifier
    assert (heads.resampler.rule, heads.resampler.prefer_phrases) == (LiteralRule, False)
    assert (heads.swap_features, heads.second_stage, heads.caption_score_power) == (True, None, 0)
    assert (rpn.smooth_l1_beta, rpn.nms_thresh, heads.nms_threshold) == (1, 0.7, 0.5)

    optimizer = CaptionTrainer.build_optimizer(cfg, model)
    assert isinstance(optimizer, torch.optim.SGD)
    group = max(optimizer.param_groups, key=lambda group: len(group["params"]))
    assert (group["momentum"], group["weight_decay"], cfg.SOLVER.IMS_PER_BATCH) == (0.9, 5e-4, 1)
    *falls, end = [480, 640, 800, 1000] if "coco" in name else [1200, 1500, 1800, 2000]
    assert 1000 * end == cfg.SOLVER.MAX_ITER
    scheduler, rates = CaptionTrainer.build_lr_scheduler(cfg, optimizer), []
    for step in [1000 * fall + side for fall in falls for side in (-9, 9)]:
        scheduler.last_epoch = step
        rates.append(scheduler.get_lr()[0])
    assert rates == pytest.approx([1e-3, 1e-4, 1e-4, 1e-5, 1e-5, 1e-6])


@pytest.mark.parametrize("name", OTHER_DATA)
def test_a_config_for_other_data_has_the_model_of_version_1_2(name):
    keys = differences(name, name.rsplit("_vg", 1)[0] + "_vg1.2.yaml")
    assert keys - {"SOLVER.STEPS", "SOLVER.MAX_ITER"} == {"DATASETS.TRAIN", "DATASETS.TEST"}


@pytest.mark.parametrize(
    "name", [x for x in NAMES if x.startswith("visual_genome/etdc") and x not in OTHER_DATA]
)
def test_a_visual_genome_config_trains_and_predicts_at_full_width(name, visual_genome, storage):
    """With random weights. The frozen detector and classifier have tests of their own."""
    cfg = get_config(name)
    cfg.merge_from_list(["TEST.DETECTIONS_PER_IMAGE", 3, "MODEL.DVFH.WARMUP_ITERS", 0])
    cfg.merge_from_list(["INPUT.MIN_SIZE_TRAIN", (128,), "INPUT.MIN_SIZE_TEST", 128])
    cfg.SOLVER.AMP.ENABLED = False
    record = load_dataset("vg_v1.2_train")[0]
    objects = {"objects": random_objects(["kite", "bus"], cfg.MODEL.OBJECTS.CLASSIFIER_WIDTH)}
    model = untrained(cfg)
    model.embedding.extend([*record["annotations"][0]["caption"].lower().split(), "kite", "bus"])
    losses = model([CaptionMapper(cfg, True)(record) | objects])
    assert sum(losses.values()).isfinite()
    losses["loss_caption"].backward()
    # The words alone must teach the backbone. Weight decay would move it whatever they did.
    learning = [weight for weight in model.backbone.parameters() if weight.requires_grad]
    assert learning[0].grad.any()
    before = learning[0].clone()
    cfg.SOLVER.WEIGHT_DECAY = 0.0
    CaptionTrainer.build_optimizer(cfg, model).step()
    assert ((learning[0] - before) * learning[0].grad).sum() < 0
    (output,) = model.eval()([CaptionMapper(cfg, False)(record) | objects])
    assert output["instances"].image_size == (record["height"], record["width"])
    assert len(output["instances"]) == sum(map(bool, output["instances"].pred_captions)) == 3


def test_the_coco_config_trains_and_predicts_at_full_width(real_data):
    sample, cfg = real_data("coco_sample"), get_config("coco/acn.yaml")
    (captions,) = (sample / "annotations").glob("captions*.json")
    record, model = load_dataset(str(captions), str(sample / "val2017"))[0], untrained(cfg)
    model.embedding.extend(["a", "the"])
    optimizer = CaptionTrainer.build_optimizer(cfg, model)
    assert sorted({round(group["lr"], 9) for group in optimizer.param_groups}) == [1e-4, 3e-4]
    sum(model([CaptionMapper(cfg, True)(record)]).values()).backward()
    optimizer.step()
    assert model.eval()([CaptionMapper(cfg, False)(record)])[0]["caption"]


def test_our_additions_are_on_unless_a_config_follows_a_paper():
    assert switches(default_config()) == switches(get_config("visual_genome/etdc_acn.yaml"))
    assert switches(default_config()) == [True] * 5
    for name in ("coco/acn.yaml", "coco/acn_self_critical.yaml"):
        assert switches(get_config(name))[2:] == [False] * 3


NARROW = {"MODEL.RESNETS.RES2_OUT_CHANNELS": 8, "MODEL.RESNETS.WIDTH_PER_GROUP": 2}
DENSE = NARROW | {"MODEL.META_ARCHITECTURE": "DenseCaptioner"}
HEADS = {"MODEL.ROI_HEADS.NAME": "ETDCROIHeads", "MODEL.ETDC.WIDTH": 16}


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        (DENSE, 'MODEL.ROI_HEADS.NAME to "ETDCROIHeads"'),
        (DENSE | {"MODEL.BACKBONE.NAME": "build_fused_backbone"}, "IN_FEATURES to one of .'fused"),
        (NARROW | {"MODEL.BACKBONE.NAME": "build_acn_backbone"}, "IN_FEATURES to one of .'fused"),
        (DENSE | {"MODEL.RESNETS.OUT_FEATURES": ["res3"]}, "IN_FEATURES to one of .'res3"),
    ],
)
def test_bare_defaults_name_the_key_to_set(options, cure):
    with pytest.raises(DenseCapError, match=cure):
        build_model(bare(options))


@pytest.mark.parametrize("kind", [DENSE | HEADS, {"MODEL.META_ARCHITECTURE": "ImageCaptioner"}])
def test_a_random_trunk_trains_only_if_its_norms_learn(kind, tiny_scenes, storage):
    name = "tiny" if "MODEL.ROI_HEADS.NAME" in kind else "tiny_captions"
    options = NARROW | kind | {"DATASETS.TRAIN": (name,), "MODEL.VOCABULARY.CAPACITY": 64}
    options |= {"MODEL.LSTM.WIDTH": 16, "MODEL.LSTM.GRID": 2}
    learning = {"MODEL.RESNETS.NORM": "BN", "MODEL.BACKBONE.FREEZE_AT": 0}
    on_trunk = {"MODEL.BACKBONE.NAME": "build_fused_backbone", "MODEL.TRUNK.FROZEN": True}
    on_trunk |= {f"MODEL.{part}.IN_FEATURES": ["fused"] for part in ("RPN", "ROI_HEADS")}
    for frozen in ({}, {"MODEL.RESNETS.NORM": "BN"}, learning | on_trunk):
        cfg = bare(options | frozen)
        with pytest.raises(DenseCapError, match=r"frozen norms.*MODEL\.WEIGHTS"):
            prepare_for_training(build_model(cfg), cfg)
    model = build_model(cfg := bare(options | learning))
    prepare_for_training(model, cfg)
    losses = model([random_input(["red ring"]) | {"captions": ["red ring"]}])
    assert sum(losses.values()).isfinite()

    model = build_model(cfg := bare(options))
    model.backbone.stem.conv1.norm.bias += 0.1  # This stands for a trunk that was loaded by hand.
    prepare_for_training(model, cfg)


def test_a_new_model_refuses_pixels_that_its_pretrained_trunk_never_saw(tiny_scenes):
    options = {"MODEL.TIMM.OUT_INDICES": [0], "MODEL.PIXEL_STD": [1.0] * 3}
    cfg = tiny_config(options, "flickr8k/etdc.yaml")
    with pytest.raises(DenseCapError, match=r"PIXEL_STD \[58.395, 57.12, 57.375\].* Set"):
        prepare_for_training(build_model(cfg), cfg)
