import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor
from PIL import Image
from torch.nn import functional as F

from densecap_d2 import CaptionMapper, CaptionPredictor, add_densecap_config
from densecap_d2.cli import main
from densecap_d2.data import read_image
from densecap_d2.data.datasets.scenes import generate_scene
from densecap_d2.modeling import ImageCaptioner
from densecap_d2.visualization.canvas import PALETTE

from ..helpers import ACN, tiny_arguments


@pytest.fixture
def run(demo_run):
    return demo_run


def test_training_learns_prints_the_held_out_map_and_draws_pictures(run):
    folder, done = run
    figures = dict(line.strip().split(": ") for line in done.stdout.splitlines()[1:])
    assert float(figures["mAP"]) > 10
    assert "Traceback" not in done.stderr
    assert "iter: 299" in done.stderr
    assert len(list((folder / "scenes_regions_val").glob("sample_*.png"))) == 8
    assert (folder / "model_best.pth").exists()


def predictor_of(folder, tmp_path, *options):
    for name in ("config.yaml", "model_final.pth"):
        shutil.copy(folder / name, tmp_path)
    cfg = get_cfg()
    add_densecap_config(cfg)
    cfg.merge_from_file(tmp_path / "config.yaml")
    cfg.merge_from_list(["MODEL.WEIGHTS", str(tmp_path / "model_final.pth"), *options])
    return DefaultPredictor(cfg)


@pytest.mark.parametrize(
    ("options", "count"),
    [
        (["MODEL.ROI_HEADS.SCORE_THRESH_TEST", 1.0], 0),
        (["TEST.DETECTIONS_PER_IMAGE", 1], 1),
        (["TEST.DETECTIONS_PER_IMAGE", 1, "TEST.BEAM_SIZE", 3], 1),
        (["TEST.DETECTIONS_PER_IMAGE", 9], 9),
    ],
)
def test_default_predictor_needs_only_the_config_and_the_weights(run, tmp_path, options, count):
    pixels = generate_scene(99, 0).pixels[:, :, ::-1]
    found = predictor_of(run[0], tmp_path, *options)(pixels)["instances"]
    assert len(found) == len(found.pred_captions) == count
    assert all(caption.split()[0] in ("small", "large") for caption in found.pred_captions)
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("shape", [(1, 1), (30, 700)])
def test_default_predictor_takes_blank_images_of_odd_sizes(run, tmp_path, shape):
    found = predictor_of(run[0], tmp_path)(np.zeros((*shape, 3), np.uint8))["instances"]
    assert found.image_size == shape
    assert found.scores.isfinite().all()


def test_eval_only_and_resuming_a_finished_run_repeat_its_scores(run, warm_meteor, capsys):
    folder, done = run
    config = ["--config-file", str(folder / "config.yaml")]
    weights = ["MODEL.WEIGHTS", str(folder / "model_final.pth")]
    for arguments in (["--eval-only", *config, *weights], ["--resume", *config]):
        assert main(["train", *arguments]) == 0
        assert capsys.readouterr().out == done.stdout


def test_explain_draws_each_words_own_attention(run, tmp_path, capsys):
    pixels = generate_scene(99, 0).pixels
    Image.fromarray(pixels).save(tmp_path / "scene.png")
    arguments = ["explain", str(tmp_path / "scene.png"), "--model", str(run[0])]
    assert main([*arguments, "--output", str(tmp_path / "tcm.png"), "--region", "2"]) == 0
    predictor = CaptionPredictor(run[0])
    region = predictor(pixels)[1]
    assert capsys.readouterr().out == region["caption"] + "\n"

    # The first panel outlines that region in white, and the neighbour that it read most in colour.
    mapped = CaptionMapper(predictor.cfg, is_train=False).map_pixels({}, pixels)
    instances, attention = predictor.model.explain(mapped)
    torch.testing.assert_close(attention.sum(2), torch.ones(attention.shape[:2]))
    read_most = attention[0, 1].index_fill(0, torch.tensor(1), -1).argmax()
    panel = read_image(tmp_path / "tcm.png")[50:390, 12:352]
    for index, colour in ((1, (255, 255, 255)), (int(read_most), PALETTE[0])):
        left, top, right, bottom = (instances.pred_boxes.tensor[index] * 340 / 128).int().tolist()
        edges = [panel[top, left:right], panel[top:bottom, left]]
        assert max((edge == colour).all(1).mean() for edge in edges) > 0.5
    assert main([*arguments, "--output", str(tmp_path / "tcm.png"), "--region", "999"]) == 2


def test_the_whole_image_captioner_predicts_explains_and_trains_on_by_reward(
    acn_run, tiny_scenes, tmp_path, warm_meteor, capsys
):
    output = predictor_of(acn_run, tmp_path)(generate_scene(99, 0).pixels[:, :, ::-1])
    assert output["caption"].split()[1:4] == ["shapes", "with", "a"]

    arguments = [str(tiny_scenes / "0.png"), "--model", str(acn_run), "--output"]
    assert main(["explain", *arguments, str(tmp_path / "maps.png")]) == 0
    assert capsys.readouterr().out == CaptionPredictor(acn_run)(arguments[0])[0]["caption"] + "\n"
    # The small model attends almost evenly, so each word is given a cell of its own to look at.
    inference = ImageCaptioner.inference

    def looking_along_the_top(model, inputs):
        (output,) = inference(model, inputs)
        return [output | {"attention": torch.eye(64)[: len(output["attention"])].view(-1, 8, 8)}]

    with mock.patch.object(ImageCaptioner, "inference", looking_along_the_top):
        assert main(["explain", *arguments, str(tmp_path / "maps.png")]) == 0
    capsys.readouterr()
    photo = np.asarray(Image.open(arguments[0]).resize((260, 260)), float).sum(2)
    for word in (1, 3):
        panel = read_image(tmp_path / "maps.png")[76:336, 12 + 272 * word :][:, :260].sum(2)
        assert F.adaptive_avg_pool2d(torch.from_numpy(panel / photo)[None], 8).argmax() == word

    options = {
        "MODEL.WEIGHTS": acn_run / "model_final.pth",
        "MODEL.LSTM.SELF_CRITICAL": True,
        "DATASETS.TRAIN": "tiny_captions",
        "DATASETS.TEST": "tiny_captions",
        "OUTPUT_DIR": tmp_path / "rewarded",
    }
    assert main(["train", *tiny_arguments(options, ACN)]) == 0
    out = capsys.readouterr().out
    assert "sampled_CIDErD" in (tmp_path / "rewarded" / "metrics.json").read_text()
    assert float(dict(line.split(": ", 1) for line in out.splitlines())["  BLEU1"]) > 40


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config-file", "absent.yaml"], "scenes/etdc.yaml"),
        ([*tiny_arguments(), "MODEL.NO_SUCH_KEY", "1"], "NO_SUCH_KEY"),
        (["--num-gpus", "64", *tiny_arguments()], "use torchrun"),
        ([*tiny_arguments(), "--resume"], "--resume must come before"),
        (tiny_arguments({"DATASETS.TEST": ("tinny",)}), "Similar names: tiny"),
        (tiny_arguments({"MODEL.WEIGHTS": "absent.pth"}), "absent.pth does not exist"),
        (tiny_arguments({"MODEL.WEIGHTS": __file__}), "not a checkpoint"),
        (tiny_arguments({"MODEL.VOCABULARY.MIN_COUNT": 999}), "MIN_COUNT"),
        (["--eval-only", *tiny_arguments({"DATASETS.TEST": ("tiny",)})], "MODEL.WEIGHTS"),
    ],
)
def test_unusable_arguments_end_with_status_2(
    tiny_scenes, tmp_path, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(tmp_path)
    assert main(["train", *arguments]) == 2
    error = capsys.readouterr().err
    assert message in error
    assert "Traceback" not in error
