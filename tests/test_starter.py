"""The model in the package, on real photographs."""

import json
import os
import shutil
import subprocess
import sys

import cv2
import numpy as np
import pytest
from detectron2.engine import DefaultPredictor
from PIL import Image

from densecap_d2 import CaptionPredictor, DenseCapError, get_config
from densecap_d2.cli import main
from densecap_d2.config import leaves
from densecap_d2.data import load_dataset
from densecap_d2.metrics.boxes import iou

from .helpers import ROOT, write_json

pytestmark = pytest.mark.usefixtures("starter_trunk")
FOLDER = ROOT / "densecap_d2" / "starter"
MODEL = ["--model", "starter"]
HAT = [165, 20, 215, 160]  # in the portrait


def test_it_is_small_and_is_the_model_of_its_config():
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) <= 25e6
    shipped, trained = get_config("starter"), get_config("flickr8k/starter.yaml")
    changed = {
        key
        for top in ("MODEL", "INPUT", "SOLVER", "TEST")
        for (key, value), (_, other) in zip(leaves(shipped, top), leaves(trained, top), strict=True)
        if value != other and ".ACN." not in key  # It has no such backbone.
    }
    assert changed - {"SOLVER.AMP.ENABLED"} == {
        "MODEL.WEIGHTS",
        "MODEL.DVFH.ENABLED",
        "MODEL.OBJECTS.DETECTIONS",
        "MODEL.OBJECTS.DETECTOR",
    }


def test_a_folder_of_the_same_name_does_not_take_its_place(tmp_path, monkeypatch):
    (tmp_path / "starter").mkdir()
    monkeypatch.chdir(tmp_path)
    assert get_config("starter").MODEL.WEIGHTS
    with pytest.raises(DenseCapError, match=r"model_final\.pth"):
        get_config("./starter")


def test_both_predictors_give_the_same_captions(portrait):
    ours = CaptionPredictor("starter")(portrait)[:5]
    stock = DefaultPredictor(get_config("starter"))(cv2.imread(str(portrait)))["instances"][:5]
    assert [region["caption"] for region in ours] == list(stock.pred_captions)
    assert [region["score"] for region in ours] == pytest.approx(stock.scores.tolist(), abs=0.01)
    assert "hat" in CaptionPredictor("starter")(portrait, boxes=[HAT])[0]["caption"]


def test_it_finds_the_regions_that_it_did_in_the_first_release(portrait):
    expected = json.loads((ROOT / "tests/fixtures/release1/starter_regions.json").read_text())
    whole, park = (np.asarray(Image.open(path)) for path in (portrait, ROOT / "docs/starter.jpg"))
    predictor = CaptionPredictor("starter", device="cpu", top_k=8)
    for name, pixels in {"portrait": whole, "uniform": whole[280:], "park": park[:, :640]}.items():
        regions = predictor(pixels)
        assert [r["caption"] for r in regions] == [r["caption"] for r in expected[name]]
        for key, tolerance in (("bbox", 0.05), ("score", 1e-3)):
            values = [[region[key] for region in side] for side in (regions, expected[name])]
            np.testing.assert_allclose(*values, atol=tolerance)


def test_search_finds_the_hat(portrait, capsys):
    assert main(["search", "a hat", str(portrait.parent), "--json", *MODEL]) == 0
    best, *others = (hit["bbox"] for hit in json.loads(capsys.readouterr().out))
    assert others
    assert iou(np.array([best]), np.array(others)).max() < 0.5  # the hat is given once
    assert iou(*map(np.array, ([best], [HAT])))[0, 0] >= 0.5


def test_a_reader_that_leaves_early_causes_no_traceback(portrait):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "densecap_d2", "search", "a hat", portrait, *MODEL]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writing)
    assert done.returncode == 141
    assert "Error" not in done.stderr


def test_without_the_hub_it_asks_for_a_folder_and_takes_one(portrait, starter_trunk, tmp_path):
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    command = [sys.executable, "-m", "densecap_d2", "predict", portrait, "--output", tmp_path / "o"]
    for unnamed in (command, [*command[:3], "search", "a hat", portrait]):
        refused = subprocess.run(unnamed, env=offline, capture_output=True, text=True, check=False)
        assert refused.returncode == 2
        assert "--trunk" in refused.stderr
        assert "--model starter" in refused.stderr
    subprocess.run([*command, *MODEL, "--trunk", starter_trunk], env=offline, check=True)
    assert json.loads((tmp_path / "o" / "predictions.json").read_text())


@pytest.mark.usefixtures("general_trunk")
def test_make_demo_takes_any_folder_name(portrait, tmp_path):
    folder = portrait.parent.rename(tmp_path / '-Ann\'s $(error x) `false` "#1"')
    shutil.copy(ROOT / "Makefile", tmp_path)
    flags = [f"IMAGES={folder.name}", f"BIN={os.path.dirname(sys.executable)}", "PYTHON=true"]
    subprocess.run(["make", "demo", *flags], cwd=tmp_path, check=True)
    assert len(list((tmp_path / "output" / "photos" / "pictures").glob("*.jpg"))) == 1


def test_fine_tuning_teaches_it_a_new_word(portrait, tmp_path):
    labels = portrait.with_name("labels.csv")
    labels.write_text("file_name,x,y,width,height,caption\nphoto.jpg,165,20,215,160,a shako\n")
    options = ["DATASETS.TRAIN", labels, "OUTPUT_DIR", tmp_path / "run", "SOLVER.MAX_ITER", 30]
    options += ["SOLVER.IMS_PER_BATCH", 1, "SOLVER.WARMUP_ITERS", 0]
    options += ["MODEL.VOCABULARY.MIN_COUNT", 1]
    assert main(["train", "--config-file", "starter", *map(str, options)]) == 0
    assert CaptionPredictor(tmp_path / "run")(portrait, boxes=[HAT])[0]["caption"] == "a shako"


@pytest.mark.usefixtures("warm_meteor")
def test_it_scores_on_photographs_that_it_has_not_seen(real_data, tmp_path, capsys):
    real_data("flickr8k")
    records = load_dataset("flickr8k_regions_val")
    some = [records[index] for index in range(40)]
    paths = [record["file_name"] for record in some]
    assert main(["predict", *paths, *MODEL, "--output", str(tmp_path)]) == 0
    truth = [{"id": r["image_id"], "regions": r["annotations"]} for r in some]
    files = ["--truth", write_json(tmp_path / "truth.json", truth)]
    files += ["--predictions", tmp_path / "predictions.json"]
    capsys.readouterr()
    assert main(["score", *map(str, files), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mAP"] > 26
