"""What users have stored must open in every later release. fixtures/make.py made these."""

import json
import shutil

import numpy as np
import pytest
import safetensors
import torch

from densecap_d2 import CaptionPredictor, get_config
from densecap_d2.data.context_store import ContextStore
from densecap_d2.engine.inference import region_index
from densecap_d2.engine.inference.retrieval import RegionSearch

from .helpers import ROOT, train

STORED = ROOT / "tests" / "fixtures" / "format1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.mark.parametrize("model", ["regions_run", "regions_export", "captions_export"])
def test_a_stored_model_predicts_what_it_did(model):
    predictor, image = CaptionPredictor(STORED / model, device="cpu"), STORED / "image.png"
    found, expected = predictor(image), EXPECTED[model.partition("_")[0]]
    if "bbox" in expected[0]:
        assert found[0]["score"] == pytest.approx(expected[0]["score"], abs=1e-3)
        # So small a model gives many boxes nearly one score, and rounding decides their order.
        found = predictor(image, [region["bbox"] for region in expected])
    assert [result["caption"] for result in found] == [result["caption"] for result in expected]


def test_a_stored_run_resumes(scenes_folder, tmp_path):
    cfg = get_config(shutil.copytree(STORED / "regions_run", tmp_path / "run"))
    cfg.merge_from_list(["OUTPUT_DIR", str(tmp_path / "run"), "SOLVER.MAX_ITER", 152])
    cfg.DATASETS.TRAIN = (str(scenes_folder / "regions.json"),)
    trainer = train(cfg, resume=True)
    assert trainer.start_iter == 150
    assert {int(state["step"]) for state in trainer.optimizer.state.values()} == {152}
    assert trainer.model.roi_heads.resampler.tally[0] == 152


def test_a_stored_context_store_opens():
    store = ContextStore(STORED / "store")
    assert (store.missing_rows(), len(store[0]), store[1].names) == ([], 0, ("star", "ring"))
    for name, expected in EXPECTED["store"].items():
        torch.testing.assert_close(
            getattr(store[1], name), torch.tensor(expected), atol=2e-3, rtol=0
        )


def test_a_stored_index_answers_without_its_image(tmp_path, monkeypatch):
    entry = STORED / "index_entry.safetensors"
    with safetensors.safe_open(entry, "pt") as opened:
        stamp = json.loads(opened.metadata()["stamp"])
    monkeypatch.setattr(region_index, "stamp", lambda _: stamp)
    place = tmp_path / "b7b32eb6bb47f57b8f94789f21ef88f1" / "04c40f57619740cd.safetensors"
    place.parent.mkdir()
    shutil.copy(entry, place)
    cfg = get_config(STORED / "regions_run")
    hits = RegionSearch(cfg, tmp_path).find("red", ["/photos/gone.png"], 3)
    np.testing.assert_allclose([[*h.bbox, h.score] for h in hits], EXPECTED["search"], atol=1e-3)
