"""The general model in the package, and the steps that made it, on real photographs."""

import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor
from detectron2.layers import ShapeSpec
from torch.nn import functional as F
from transformers import SiglipVisionModel

from densecap_d2 import CaptionPredictor, get_config
from densecap_d2.cli import main
from densecap_d2.config import leaves
from densecap_d2.data import load_dataset
from densecap_d2.modeling.general import RegionEmbedder

from .helpers import ROOT, train

pytestmark = pytest.mark.usefixtures("general_trunk")
FOLDER = ROOT / "densecap_d2" / "general"
SIGLIP = "google/siglip-base-patch16-224"
HAT = [165, 20, 215, 160]  # This box is in the portrait.


@pytest.fixture(scope="module")
def predictor(general_trunk):
    return CaptionPredictor(device="cpu")


def test_it_is_small_and_is_the_model_of_its_config():
    assert sum(path.stat().st_size for path in FOLDER.iterdir()) <= 40e6
    shipped, trained = (
        {key: value for top in ("MODEL", "INPUT", "TEST") for key, value in leaves(cfg, top)}
        for cfg in map(get_config, ("general", "everyday/general.yaml"))
    )
    changed = {key for key in shipped if shipped[key] != trained[key]}
    assert changed == {"MODEL.WEIGHTS", "MODEL.PHRASE_MEMORY.FILE"}


def test_both_predictors_describe_a_portrait_alike_in_one_pass_of_the_trunk(predictor, portrait):
    passes = []
    with predictor.model.backbone.trunk.trunk.register_forward_hook(lambda *_: passes.append(1)):
        ours = predictor(portrait)
    assert (len(passes), len(ours) >= 10) == (1, True)
    stock = DefaultPredictor(get_config("general"))(cv2.imread(str(portrait)))["instances"][:3]
    assert [region["caption"] for region in ours[:3]] == list(stock.pred_captions)
    assert {"hat", "cap"} & set(predictor(portrait, [HAT])[0]["caption"].split())


@torch.no_grad()
def test_the_trunk_and_the_region_vectors_equal_siglip_in_transformers(predictor):
    source, images = SiglipVisionModel.from_pretrained(SIGLIP).eval(), torch.rand(1, 3, 224, 224)
    patches = source(images).last_hidden_state
    maps = predictor.model.backbone.trunk(images)["stage11"]
    # timm's GELU is exact, where `transformers` approximates it.
    assert F.cosine_similarity(maps.flatten(2).mT, patches, dim=2).min() > 0.99

    # With no query, the head attends evenly. The box holds rows 2 to 5 of columns 3 to 8.
    source.head.attention.in_proj_weight[:768] = source.head.attention.in_proj_bias[:768] = 0
    grid = patches.view(1, 14, 14, 768)
    expected = F.normalize(source.head(grid[:, 2:6, 3:9].flatten(1, 2)))
    shape = ShapeSpec(channels=768, stride=16)
    embedder = RegionEmbedder(in_feature="last", shape=shape, name="", weights=SIGLIP)
    vectors = embedder({"last": grid.permute(0, 3, 1, 2)}, [16 * torch.tensor([[3.0, 2, 9, 6]])])
    torch.testing.assert_close(vectors, expected, atol=1e-3, rtol=0)


def test_it_is_fine_tuned_exported_and_explained(portrait, tmp_path):
    labels = portrait.with_name("labels.csv")
    labels.write_text("file_name,x,y,width,height,caption\nphoto.jpg,165,20,215,160,a shako\n")
    options = ["DATASETS.TRAIN", labels, "OUTPUT_DIR", tmp_path / "run", "SOLVER.MAX_ITER", 20]
    options += ["SOLVER.IMS_PER_BATCH", 1, "SOLVER.WARMUP_ITERS", 0]
    assert main(["train", "--config-file", "general", *map(str, options)]) == 0
    assert main(["export", str(tmp_path / "run"), str(tmp_path / "model"), "--small"]) == 0
    assert (tmp_path / "model" / "model.safetensors").stat().st_size <= 40e6
    assert CaptionPredictor(tmp_path / "model")(portrait, [HAT])[0]["caption"] == "a shako"
    shutil.rmtree(tmp_path / "run")
    picture = tmp_path / "attention.png"
    assert main(["explain", str(portrait), "--model", "general", "--output", str(picture)]) == 0
    assert picture.exists()


def test_it_is_the_default_even_beside_a_model_of_its_name(
    predictor, portrait, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "tests" / "fixtures" / "format1" / "regions_export", "general")
    assert not get_config("general").MODEL.PHRASE_MEMORY.ENABLED
    assert main(["predict", str(portrait), "--output", "out"]) == 0
    written = json.loads((tmp_path / "out" / "predictions.json").read_text())
    assert [r["caption"] for r in written] == [r["caption"] for r in predictor(portrait)]


def test_it_names_most_everyday_objects_that_it_has_not_seen(predictor, real_data):
    folder = real_data("everyday")
    records = load_dataset(str(folder / "objects_val.json"), str(folder / "images"))
    named = []
    for record in [record for record in records if "/voc_" in record["file_name"]][:16]:
        area = record["height"] * record["width"]
        large = [x for x in record["annotations"] if np.prod(x["bbox"][2:]) > 0.1 * area]
        things = [x for x in large if x["caption"] != "person"]
        results = predictor(record["file_name"], [x["bbox"] for x in things]) if things else []
        named += [x["caption"][-3:] in r["caption"] for x, r in zip(things, results, strict=True)]
    assert len(named) >= 10
    assert np.mean(named) > 0.6


def test_it_takes_a_step_on_visual_genome_with_its_trunk_learning(
    visual_genome, predictor, tmp_path
):
    cfg = get_config("visual_genome/general.yaml")
    cfg.merge_from_list(["OUTPUT_DIR", str(tmp_path), "DATASETS.TEST", (), "SOLVER.MAX_ITER", 1])
    cfg.merge_from_list(["SOLVER.IMS_PER_BATCH", 1, "SOLVER.WARMUP_ITERS", 0])
    cfg.merge_from_list(["INPUT.MIN_SIZE_TRAIN", (128,), "DATALOADER.NUM_WORKERS", 0])
    model = train(cfg).model
    pairs = (
        (model.backbone.trunk.network.vit, predictor.model.backbone.trunk.trunk.network.vit),
        (model.roi_heads.caption_head.decoder, predictor.model.roi_heads.caption_head.decoder),
    )
    for learned, shipped in pairs:
        assert 0 < (next(learned.parameters()) - next(shipped.parameters())).abs().max() < 1e-3
