"""What users have stored must open in every later release. fixtures/make.py made these."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from detectron2.engine import DefaultPredictor

from densecap_d2 import CaptionPredictor, DenseCapError, RegionIndex, get_config
from densecap_d2.config import default_config, defaults
from densecap_d2.data.context_store import ContextStore
from densecap_d2.data.datasets.scenes import generate_scene
from densecap_d2.engine.checkpoints import model_digest
from densecap_d2.engine.retrieval import records
from densecap_d2.storage.files import digest

from .helpers import ROOT, train

STORED = ROOT / "tests" / "fixtures" / "format1"
EXPECTED = json.loads((STORED / "expected.json").read_text())
ON_SCENES = json.loads((STORED.parent / "release1" / "stored_models_on_scenes.json").read_text())


@pytest.mark.parametrize("model", ["regions_run", "regions_export"])
def test_a_stored_dense_captioner_predicts_what_it_did(model):
    predictor = CaptionPredictor(STORED / model, device="cpu")
    # So small a model gives many boxes nearly one score, and rounding decides their order.
    best = predictor(STORED / "image.png")[0]
    assert best["score"] == pytest.approx(EXPECTED["regions"][0]["score"], abs=1e-3)
    # The captions' probabilities differ from box to box, even where their words do not.
    assert len({result["caption"] for results in ON_SCENES["regions"] for result in results}) > 1
    for index, results in enumerate(ON_SCENES["regions"]):
        now = predictor(generate_scene(7, index).pixels, [result["bbox"] for result in results])
        assert now == [r | {"score": pytest.approx(r["score"], abs=1e-4)} for r in results]


@pytest.mark.usefixtures("general_trunk")
def test_a_stored_model_with_a_phrase_memory_predicts_what_it_did():
    """It is of the first general model's kind, with evidence and repeats, and has no names."""
    folder = STORED.with_name("format2") / "memory_export"
    expected = json.loads((folder / "expected.json").read_text())
    predictor = CaptionPredictor(folder, device="cpu", top_k=6)
    assert (
        model_digest(predictor.cfg, dict(predictor.model.named_parameters())) == expected["index"]
    )
    for index, regions in enumerate(expected["regions"]):
        now = predictor(generate_scene(7, index).pixels)
        assert [x["caption"] for x in now] == [x["caption"] for x in regions]
        values = ([[*x["bbox"], 100 * x["score"]] for x in side] for side in (now, regions))
        np.testing.assert_allclose(*values, atol=0.02)


@pytest.mark.parametrize("has_later_keys", [False, True])
def test_a_record_of_differences_keeps_its_meaning_and_its_index(has_later_keys, monkeypatch):
    """This export has none of ACN's shortcuts, and its record says so by leaving them out."""

    def add_keys(cfg, add=defaults.add_densecap_config):
        add(cfg)
        cfg.MODEL.ETDC.INVENTED_LATER = cfg.TEST.INVENTED_LATER = False

    if has_later_keys:
        monkeypatch.setattr(defaults, "add_densecap_config", add_keys)
    folder = STORED / "differences_export"
    expected = json.loads((folder / "expected.json").read_text())
    predictor = CaptionPredictor(folder, device="cpu")
    results = predictor(STORED / "image.png", [r["bbox"] for r in expected["regions"]])
    for result, region in zip(results, expected["regions"], strict=True):
        assert result["caption"] == region["caption"]
        assert result["score"] == pytest.approx(region["score"], abs=1e-5)
    assert (
        model_digest(predictor.cfg, dict(predictor.model.named_parameters())) == expected["index"]
    )
    cfg = get_config(folder)
    cfg.MODEL.ACN.DEFORMABLE.SHORTCUTS = True
    with pytest.raises(DenseCapError, match="SHORTCUTS is False in the checkpoint and True in"):
        CaptionPredictor(cfg)


def test_a_config_that_is_older_than_the_shortcuts_serves_as_a_file_and_merged_by_hand():
    run, image = STORED / "regions_run", generate_scene(7, 0).pixels
    assert get_config(run / "config.yaml").MODEL.ACN == get_config(run).MODEL.ACN
    cfg = default_config()
    cfg.merge_from_file(run / "config.yaml")
    cfg.MODEL.WEIGHTS = str(run / "model_final.pth")
    merged, stored = (DefaultPredictor(c)(image)["instances"] for c in (cfg, get_config(run)))
    assert len(stored)
    assert merged.scores.equal(stored.scores)


def test_a_stored_whole_image_captioner_writes_and_attends_as_it_did():
    cfg = get_config(STORED / "captions_export")
    assert CaptionPredictor(cfg)(STORED / "image.png") == EXPECTED["captions"]
    cfg.TEST.ATTENTION_MAPS = True
    output = DefaultPredictor(cfg)(generate_scene(7, 1).pixels[:, :, ::-1])
    assert output["caption"] == ON_SCENES["captions"]["caption"]
    peaks = output["attention"].amax((1, 2)).tolist()
    assert peaks == pytest.approx(ON_SCENES["captions"]["attention"], rel=1e-4)


def test_a_stored_run_resumes(scenes_folder, tmp_path, caplog):
    cfg = get_config(shutil.copytree(STORED / "regions_run", tmp_path / "run"))
    cfg.merge_from_list(["OUTPUT_DIR", str(tmp_path / "run"), "SOLVER.MAX_ITER", 152])
    cfg.DATASETS.TRAIN = (str(scenes_folder / "regions.json"),)
    trainer = train(cfg, resume=True)
    assert trainer.start_iter == 150
    assert "Cannot find the hook" not in caplog.text
    assert {int(state["step"]) for state in trainer.optimizer.state.values()} == {152}
    assert trainer.model.roi_heads.resampler.tally[0] == 152


def test_a_stored_context_store_opens():
    store = ContextStore(STORED / "store")
    assert (store.missing_rows(), len(store[0]), store[1].names) == ([], 0, ("star", "ring"))
    for name, expected in EXPECTED["store"].items():
        torch.testing.assert_close(
            getattr(store[1], name), torch.tensor(expected), atol=2e-3, rtol=0
        )


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_stored_index_answers_without_running_the_model(version, tmp_path, monkeypatch):
    entry = STORED.with_name(f"format{version}") / "index_entry.safetensors"
    with safetensors.safe_open(entry, "pt") as opened:
        stamp = json.loads(opened.metadata()["stamp"])
    monkeypatch.setattr(records, "stamp", lambda _: stamp)
    (image := tmp_path / "emptied.png").touch()
    place = tmp_path / "b7b32eb6bb47f57b8f94789f21ef88f1" / f"{digest(str(image))}.safetensors"
    place.parent.mkdir()
    shutil.copy(entry, place)
    assert digest("/photos/gone.png") == "04c40f57619740cd"  # The first release named it so.
    hits = RegionIndex(image, STORED / "regions_run", folder=tmp_path).search("red", 3)
    np.testing.assert_allclose(
        [[*h["bbox"], h["score"]] for h in hits], EXPECTED["search"], atol=1e-3
    )
    assert {hit["caption"] for hit in hits} == {"small red circle"}

    safetensors.torch.save_file({}, place, {"format": "99", "stamp": "[]"})
    with pytest.raises(DenseCapError, match=r"format 99.*Upgrade"):
        RegionIndex(image, STORED / "regions_run", folder=tmp_path)
