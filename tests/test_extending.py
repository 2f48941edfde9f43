"""The parts in a user's own detectron2 code, beginning with the examples of docs/extending.md."""

import contextlib
import json
import re
import shlex
import shutil
import subprocess
import sys

import matplotlib.cbook
import pytest
import timm
import torch
from detectron2 import model_zoo
from detectron2.data import DatasetCatalog, MetadataCatalog, build_detection_train_loader
from detectron2.engine import DefaultTrainer
from detectron2.modeling import build_model

from densecap_d2 import (
    CaptionMapper,
    CaptionPredictor,
    DenseCapError,
    prepare_for_training,
)
from densecap_d2.cli import main
from densecap_d2.config import loading
from densecap_d2.data import read_image
from densecap_d2.engine.inference.onnx.runtime import OnnxCaptioner
from densecap_d2.structures.boxes import to_corners

from .helpers import ACN, ROOT, random_input, tiny_config, tiny_model

HAT = [165, 20, 215, 160]
DVFH = {"MODEL.DVFH.ENABLED": True, "MODEL.DVFH.WARMUP_ITERS": 0, "MODEL.DVFH.QUANTILE": 0.3}


def untrained_zoo_config(name, trained=False, original=model_zoo.get_config):
    """The zoo's weights need not download for a test, so its detector runs on random ones."""
    cfg = original(name)
    if trained:
        cfg.merge_from_list(["MODEL.WEIGHTS", "", "INPUT.MIN_SIZE_TEST", 96])
        cfg.merge_from_list(
            ["MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0.0, "MODEL.PIXEL_STD", [1e4] * 3]
        )
        cfg.merge_from_list(["TEST.DETECTIONS_PER_IMAGE", 3, "MODEL.RPN.POST_NMS_TOPK_TEST", 20])
    return cfg


@pytest.fixture(scope="module")
def examples(tmp_path_factory, starter_trunk):
    """The folder that the page's examples ran in, and the variables that they left."""
    folder, names = tmp_path_factory.mktemp("examples"), {}
    shutil.copy(matplotlib.cbook.get_sample_data("grace_hopper.jpg", False), folder / "photo.jpg")
    page = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
    with pytest.MonkeyPatch.context() as patch, contextlib.chdir(folder):
        patch.setenv("DENSECAP_CACHE", str(folder / "cache"))
        patch.setattr(model_zoo, "get_config", untrained_zoo_config)
        torch.manual_seed(0)
        patch.setattr(sys, "path", list(sys.path))
        patch.setattr(loading, "_OWN_KEYS", [])
        for language, text in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
            if file := re.match(r"# (\w+\.\w+)\n", text):
                (folder / file[1]).write_text(text)
            elif language == "csv":
                (folder / "labels.csv").write_text(text)
            elif language == "sh":
                assert {main(shlex.split(line)[1:]) for line in text.splitlines()} == {0}
            else:
                exec(text, names)
    for name in ("mine", "uniforms"):
        DatasetCatalog.remove(name)
        MetadataCatalog.remove(name)
    return folder, names


def test_the_stock_trainer_teaches_the_starter_a_new_word_and_logs_a_validation_loss(examples):
    run = examples[0] / "output" / "mine"
    cfg = CaptionPredictor("starter").cfg
    cfg.MODEL.WEIGHTS = str(run / "model_final.pth")
    assert CaptionPredictor(cfg)(examples[0] / "photo.jpg", [HAT])[0]["caption"] == "a shako"
    last = json.loads((run / "metrics.json").read_text().splitlines()[-1])
    assert (last["iteration"], 0 < last["validation/caption"] < 0.5) == (30, True)


def test_a_stock_model_loads_the_pretrained_trunk_at_its_first_use(examples):
    model = examples[1]["faster_rcnn"].eval()
    public = timm.create_model("resnet18.a1_in1k", pretrained=True).conv1.weight
    assert not model.backbone.trunk.network.conv1.weight.equal(public)
    model([random_input()])
    assert model.backbone.trunk.network.conv1.weight.equal(public)


def test_mask_rcnns_instances_gain_captions_and_keep_their_masks(examples):
    instances = examples[1]["instances"]
    assert instances.pred_masks.shape == (3, 600, 512)
    assert all(instances.pred_captions)
    assert {"predicted.png", "labelled.png"} <= {path.name for path in examples[0].iterdir()}


def test_a_head_of_ones_own_trains_predicts_and_is_searched(examples):
    folder, names = examples
    regions = CaptionPredictor(folder / "output" / "word")(folder / "photo.jpg", [HAT])
    assert regions[0]["caption"] == "shako"
    assert names["hits"][0]["caption"] == "shako"
    assert names["hits"][0]["bbox"] == pytest.approx(HAT, abs=40)


def test_a_head_of_ones_own_captions_in_onnx(examples):
    captioner = OnnxCaptioner(examples[0] / "word_model" / "model.onnx")
    pixels, predictor = (
        read_image(examples[0] / "photo.jpg"),
        CaptionPredictor(examples[0] / "word_model"),
    )
    for boxes in (None, [HAT, [10, 320, 500, 280]]):
        ours, theirs = captioner(pixels, boxes and to_corners(boxes)), predictor(pixels, boxes)
        assert [x["caption"] for x in ours] == [x["caption"] for x in theirs]
        assert [x["score"] for x in ours] == pytest.approx([x["score"] for x in theirs], abs=1e-3)


def test_a_new_process_needs_the_import_and_then_gives_the_same_regions(examples, tmp_path):
    command = [sys.executable, "-m", "densecap_command", "predict", "photo.jpg"]
    command += ["--model", "word_model", "--output", tmp_path]
    refused = subprocess.run(command, cwd=examples[0], capture_output=True, text=True)
    assert (refused.returncode, "--import MODULE" in refused.stderr) == (2, True)
    subprocess.run([*command, "--import", "last_word"], cwd=examples[0], check=True)
    found, expected = (
        [region["caption"] for region in json.loads((folder / "predictions.json").read_text())]
        for folder in (tmp_path, examples[0] / "words")
    )
    assert found == expected
    assert "shako" in found


def test_a_model_of_lazyconfig_takes_a_step(examples):
    model, losses = examples[1]["model"], examples[1]["losses"]
    assert {"loss_caption", "loss_box_reg", "loss_rpn_cls"} <= losses.keys()
    assert [name for name, weight in model.named_parameters() if not weight.grad.any()] == []


def test_a_service_gets_the_results_before_a_bad_image_and_then_its_place(examples):
    regions, error = examples[1]["answers"]
    assert regions[0]["caption"] == "a man"
    assert error.startswith("images[1]: ")


class StockTrainer(DefaultTrainer):
    @classmethod
    def build_train_loader(cls, cfg):
        return build_detection_train_loader(cfg, mapper=CaptionMapper(cfg, is_train=True))


def prepared(cfg):
    trainer = StockTrainer(cfg)
    trainer.resume_or_load()
    prepare_for_training(trainer.model, cfg)
    return trainer


def test_the_stock_trainer_starts_from_scratch_with_dvfh_and_resumes_as_it_was(
    tiny_scenes, tmp_path
):
    cfg = tiny_config(DVFH | {"OUTPUT_DIR": str(tmp_path), "INPUT.RANDOM_FLIP": "horizontal"})
    first = prepared(cfg)
    first.train()
    assert "circle" in first.model.vocabulary.words
    steps, _, replaced = first.model.roi_heads.resampler.tally.tolist()
    assert (steps, replaced > 0) == (4, True)
    torch.testing.assert_close(prepared(cfg).model.state_dict(), first.model.state_dict())


def test_the_stock_trainer_trains_the_whole_image_captioner_by_reward(tiny_scenes, tmp_path):
    options = {"DATASETS.TRAIN": ("tiny_captions",), "MODEL.LSTM.SELF_CRITICAL": True}
    prepared(tiny_config(options | {"OUTPUT_DIR": str(tmp_path)}, ACN)).train()
    assert "sampled_CIDErD" in (tmp_path / "metrics.json").read_text()


def test_a_model_that_was_not_prepared_says_so(storage, caplog):
    model, batch = build_model(tiny_config()), [random_input(["a ring"])]
    with pytest.raises(DenseCapError, match="prepare_for_training"):
        model(batch)
    model.load_state_dict(tiny_model().state_dict())
    model(batch)
    model(batch)
    assert caplog.text.count("prepare_for_training") == 1
    batch[0]["instances"].remove("gt_captions")
    with pytest.raises(DenseCapError, match="CaptionMapper"):
        model(batch)
