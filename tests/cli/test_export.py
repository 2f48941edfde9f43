import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from detectron2.engine import DefaultPredictor

from densecap_d2 import CaptionPredictor, DenseCapError, get_config
from densecap_d2.cli import main
from densecap_d2.data import read_image
from densecap_d2.engine.inference.export import export_model
from densecap_d2.modeling.backbone import hub_weights
from densecap_d2.modeling.backbone.pretrained import PretrainedPart
from densecap_d2.storage.weights_file import (
    digest_tensors,
    read_weights,
    text_to_tensor,
    write_weights,
)

from ..detectors import classifier, detectron2_detector, hugging_face_detector
from ..helpers import ROOT, tiny_config, tiny_model, train, write_json

STORED = ROOT / "tests" / "fixtures" / "format1"


def export(*arguments):
    return main(["export", *map(str, arguments)])


@pytest.mark.parametrize("writable_cache", [True, False])
def test_an_export_is_two_files_that_predict_as_the_run_does(
    demo_run, scenes_folder, tmp_path, monkeypatch, writable_cache
):
    run, image = demo_run[0], scenes_folder / "0.png"
    assert export(run, tmp_path / "model") == 0
    files = sorted((tmp_path / "model").iterdir())
    assert [path.name for path in files] == ["config.yaml", "model.safetensors"]
    assert not any(str(run.parent).encode() in path.read_bytes() for path in files)
    assert files[1].stat().st_size < 0.4 * (run / "model_final.pth").stat().st_size
    if not writable_cache:
        monkeypatch.setenv("DENSECAP_CACHE", str(files[0]))
    expected = CaptionPredictor(run)(image)
    assert CaptionPredictor(tmp_path / "model")(image) == expected
    found = DefaultPredictor(get_config(tmp_path / "model"))(read_image(image, "BGR"))["instances"]
    assert list(found.pred_captions) == [region["caption"] for region in expected]
    assert export(run, tmp_path / "model") == 2


def test_a_local_detector_and_classifier_travel_with_the_export(tiny_scenes, tmp_path):
    (tmp_path / "private").mkdir()
    options = detectron2_detector(tmp_path / "private") | classifier(tmp_path / "private")
    options |= {"MODEL.OBJECTS.IN_ENCODER": True, "OUTPUT_DIR": str(tmp_path / "private" / "run")}
    cfg = tiny_config(options)
    (tmp_path / "context.yaml").write_text(cfg.dump())
    assert main(["context", "--config-file", str(tmp_path / "context.yaml")]) == 0
    train(cfg)
    expected = CaptionPredictor(cfg.OUTPUT_DIR)(tiny_scenes / "0.png")
    assert export(cfg.OUTPUT_DIR, tmp_path / "model") == 0
    shutil.rmtree(tmp_path / "private")
    moved = (tmp_path / "model").rename(tmp_path / "moved")
    assert "private" not in (moved / "config.yaml").read_text()
    assert CaptionPredictor(moved)(tiny_scenes / "0.png") == expected


@pytest.fixture
def hub(monkeypatch):
    hub = {"makers/trunk": timm.create_model("resnet10t").state_dict()}
    monkeypatch.setattr(hub_weights, "read_hub_weights", lambda name: dict(hub[name]))
    return hub


@pytest.fixture
def small_export(hub, tiny_scenes, tmp_path):
    options = {
        "MODEL.TRUNK.NAME": "build_timm_backbone",
        "MODEL.TRUNK.FROZEN": True,
        "MODEL.TIMM.NAME": "resnet10t",
        "MODEL.TIMM.WEIGHTS": "makers/trunk",
        "OUTPUT_DIR": str(tmp_path / "run"),
    }
    trained = train(tiny_config(options)).model.state_dict()
    assert export(tmp_path / "run", tmp_path / "model", "--small") == 0
    return tmp_path / "model", trained


def test_a_small_export_names_its_public_trunk_and_notices_another(small_export, hub):
    folder, trained = small_export
    assert (folder / "model.safetensors").stat().st_size < 500_000
    loaded = CaptionPredictor(folder).model.state_dict()
    torch.testing.assert_close(loaded, trained, atol=1e-6, rtol=1e-3)
    hub["makers/trunk"] = timm.create_model("resnet10t").state_dict()
    with pytest.raises(DenseCapError, match="does not hold the trunk"):
        CaptionPredictor(folder)


def test_a_small_exports_results_are_kept_by_its_own_weights_and_its_trunk(small_export, hub):
    folder, _ = small_export
    first = CaptionPredictor(folder)
    assert CaptionPredictor(shutil.copytree(folder, folder.with_name("b")))._digest == first._digest
    stored = read_weights(folder / "model.safetensors")
    stored = {key: value.clone() for key, value in stored.items()}
    stored[next(key for key, p in first.model.named_parameters() if p.requires_grad)] += 1
    write_weights(folder / "model.safetensors", stored)
    other_head = CaptionPredictor(folder)._digest
    hub["makers/trunk"]["conv1.0.weight"] += 1
    trunk = next(m for m in first.model.modules() if isinstance(m, PretrainedPart))
    key = next(key for key in stored if key.endswith("left_out_digest"))
    stored[key] = text_to_tensor(digest_tensors("", trunk.pretrained_weights().values()))
    write_weights(folder / "model.safetensors", stored)
    assert len({first._digest, other_head, CaptionPredictor(folder)._digest}) == 3


def test_a_damaged_or_newer_export_is_refused(acn_run, tmp_path):
    assert export(acn_run, tmp_path / "model") == 0
    path = tmp_path / "model" / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(DenseCapError, match=r"model\.safetensors is damaged"):
        get_config(path.parent)
    safetensors.torch.save_file({"a": torch.zeros(1)}, path, {"densecap_d2_format": "99"})
    with pytest.raises(DenseCapError, match=r"format 99.*Upgrade"):
        get_config(path.parent)


def zero_a_block(path):
    """Leave the file as a power cut can: it still opens, and one tensor is all zeros."""
    weights = read_weights(STORED / "regions_export" / "model.safetensors")
    block = weights["roi_heads.second_stage.predictor.weight"].numpy().tobytes()
    path.write_bytes(path.read_bytes().replace(block, bytes(len(block))))


def test_a_damaged_copy_in_the_cache_is_made_again():
    copy = Path(get_config(STORED / "regions_export").MODEL.WEIGHTS)
    whole = torch.load(copy)
    zero_a_block(copy)
    assert not torch.load(copy)["model"]["roi_heads.second_stage.predictor.weight"].any()
    torch.testing.assert_close(
        torch.load(get_config(STORED / "regions_export").MODEL.WEIGHTS), whole
    )


def test_a_run_or_an_export_with_a_zeroed_block_is_refused(tmp_path):
    run = shutil.copytree(STORED / "regions_run", tmp_path / "run")
    assert export(run, tmp_path / "model") == 0
    for path in (run / "model_final.pth", tmp_path / "model" / "model.safetensors"):
        zero_a_block(path)
        with pytest.raises(DenseCapError, match=f"{path.name} is damaged.*checksum"):
            CaptionPredictor(path.parent)


@pytest.mark.parametrize("make_detector", [detectron2_detector, hugging_face_detector])
def test_no_file_of_an_export_names_a_folder_of_its_maker(make_detector, tmp_path):
    (private := tmp_path / "private").mkdir()
    options = make_detector(private) | {"MODEL.OBJECTS.IN_ENCODER": True}
    if make_detector is hugging_face_detector:
        about = private / "detector" / "config.json"
        write_json(about, json.loads(about.read_text()) | {"_name_or_path": str(private)})
        write_json(about.with_name("trainer_state.json"), {"best": f"{private}/checkpoint"})
    else:
        about = private / "detector.yaml"
        about.write_text(about.read_text().replace("{TRAIN:", f"{{TEST: [{private}], TRAIN:"))
    options |= {"TEST.VOCABULARY_FROM": ["private/train.json"], "OUTPUT_DIR": str(private)}
    options |= {
        f"MODEL.{key}": str(private) for key in ("TIMM.WEIGHTS", "PHRASE_MEMORY.TEXT_TOWER")
    }
    options |= {"MODEL.WEIGHTS": str(private / "model.pth"), "DATASETS.IMAGE_ROOT": str(private)}
    torch.save({"model": tiny_model(options).state_dict()}, private / "model.pth")
    cfg = tiny_config(options)
    expected = CaptionPredictor(cfg)(STORED / "image.png")
    export_model(cfg, tmp_path / "model")
    shutil.rmtree(private)
    files = [path for path in (tmp_path / "model").rglob("*") if path.is_file()]
    assert [path.name for path in files if b"private" in path.read_bytes()] == []
    assert CaptionPredictor(tmp_path / "model")(STORED / "image.png") == expected != []
    cfg.MODEL.WEIGHTS = str(tmp_path / "model" / "model.safetensors")
    with pytest.raises(DenseCapError, match=r"does not exist. MODEL\.OBJECTS\.DETECTOR"):
        export_model(cfg, tmp_path / "without_its_detector")
