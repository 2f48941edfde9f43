import json
import pickle
import shutil

import numpy as np
import pytest
import torch
from detectron2.engine import DefaultPredictor

from densecap_d2 import CaptionTrainer, DenseCapError, get_config, register_dense_captions
from densecap_d2.cli import main
from densecap_d2.data import read_image
from densecap_d2.data.context_store import ContextStore
from densecap_d2.engine.training import context
from densecap_d2.engine.training.context import StorePlan
from densecap_d2.modeling import ObjectExtractor

from ..detectors import classifier, detectron2_detector, hugging_face_detector
from ..helpers import random_input, tiny_arguments, tiny_config, tiny_model, train, write_json

pytestmark = pytest.mark.usefixtures("tiny_scenes")
CONTEXT = {"MODEL.OBJECTS.IN_ENCODER": True, "INPUT.MIN_SIZE_TEST": 96}


@pytest.mark.parametrize("detector", [detectron2_detector, hugging_face_detector])
def test_stored_context_equals_context_made_on_the_fly(tmp_path, detector):
    cfg = tiny_config(CONTEXT | detector(tmp_path) | classifier(tmp_path))
    assert StorePlan(cfg, "tiny").fill() == []
    extractor, objects = ObjectExtractor.from_config(cfg), 0
    for image in (x for batch in CaptionTrainer.build_test_loader(cfg, "tiny") for x in batch):
        stored, fresh = image["objects"], extractor(image["image"])
        objects += len(stored)
        assert stored.names == fresh.names
        assert "N/A" not in stored.names
        assert stored.scores.equal(fresh.scores.sort(descending=True).values)
        torch.testing.assert_close(stored.boxes, fresh.boxes, atol=1e-4, rtol=0)
        for name in ("features", "image_feature"):
            torch.testing.assert_close(
                getattr(stored, name), getattr(fresh, name), atol=1e-4, rtol=1e-3
            )
    assert objects > 12


def test_a_classifier_without_weights_is_the_same_in_every_process():
    options = {"MODEL.OBJECTS.CLASSIFIER": "test_resnet", "MODEL.OBJECTS.CLASSIFIER_WEIGHTS": ""}
    pixels, boxes = torch.rand(3, 20, 20), torch.tensor([[0.0, 0, 9, 9]])
    first, second = (ObjectExtractor.from_config(tiny_config(options)) for _ in range(2))
    assert first.classifier(pixels, boxes).equal(second.classifier(pixels, boxes))


def test_default_predictor_runs_the_detector_itself_and_no_checkpoint_holds_it(
    tmp_path, tiny_scenes
):
    options = CONTEXT | detectron2_detector(tmp_path) | {"OUTPUT_DIR": str(tmp_path / "run")}
    assert main(["context", *tiny_arguments(options)]) == 0
    model = train(tiny_config(options)).model.eval()
    stored, *_ = next(iter(CaptionTrainer.build_test_loader(tiny_config(options), "tiny")))
    shutil.rmtree(tmp_path / "cache")

    predictor = DefaultPredictor(get_config(tmp_path / "run"))
    assert "detector" not in vars(predictor.model.extractor)
    found = predictor(read_image(tiny_scenes / "0.png", "BGR"))["instances"]
    torch.testing.assert_close(found.scores, model([stored])[0]["instances"].scores)
    assert predictor.model.state_dict().keys() == tiny_model(CONTEXT).state_dict().keys()


def test_a_model_trained_with_context_never_runs_without():
    with pytest.raises(DenseCapError, match=r"MODEL\.OBJECTS\.DETECTOR names no detector"):
        tiny_model(CONTEXT)([random_input()])


def test_a_detector_without_weights_is_refused(tmp_path):
    options = CONTEXT | detectron2_detector(tmp_path) | {"MODEL.OBJECTS.DETECTOR_WEIGHTS": ""}
    with pytest.raises(DenseCapError, match="DETECTOR_WEIGHTS"):
        tiny_model(options)([random_input()])


def test_a_killed_fill_is_refused_with_its_cure_and_then_goes_on(tmp_path, monkeypatch, capsys):
    options = CONTEXT | classifier(tmp_path) | {"OUTPUT_DIR": str(tmp_path / "run")}
    arguments, seen, extract = tiny_arguments(options), [], ObjectExtractor.__call__

    def counted(*given):
        seen.append(1)
        if len(seen) == 8:
            raise KeyboardInterrupt
        return extract(*given)

    monkeypatch.setattr(ObjectExtractor, "__call__", counted)
    monkeypatch.setattr(context, "_ROWS_A_WRITE", 5)
    with pytest.raises(KeyboardInterrupt):
        StorePlan(tiny_config(options), "tiny").fill()
    assert main(["train", *arguments]) == 2
    error = capsys.readouterr().err
    assert "7 of 12 images are still to do. Run: densecap context --config-file scenes/" in error
    assert main(["context", *arguments]) == 0
    assert len(seen) == 8 + 7
    assert main(["train", *arguments]) == 0


@pytest.mark.parametrize("change", ["weights", "image", "records"])
def test_a_stale_or_damaged_store_is_refused_until_it_is_made_again(tmp_path, tiny_scenes, change):
    folder = shutil.copytree(tiny_scenes, tmp_path / "scenes")
    register_dense_captions("copy", folder / "regions.json", folder)
    cfg = tiny_config(CONTEXT | classifier(tmp_path))
    StorePlan(cfg, "copy").fill()
    if change == "weights":
        classifier(tmp_path)
    elif change == "image":
        shutil.copy(folder / "1.png", folder / "0.png")
    else:
        (StorePlan(cfg, "copy").folder / "records").write_bytes(b"short")
    cause = {"weights": "CLASSIFIER_WEIGHTS changed", "image": "images changed"}.get(
        change, "short"
    )
    with pytest.raises(DenseCapError, match=f"{cause}.*densecap context"):
        StorePlan(cfg, "copy").open()
    StorePlan(cfg, "copy").fill()
    assert len(StorePlan(cfg, "copy").open()[0]) > 0


def test_an_unreadable_image_is_named_and_the_rest_are_stored(tmp_path, tiny_scenes, capsys):
    folder = shutil.copytree(tiny_scenes, tmp_path / "scenes")
    (folder / "3.png").write_bytes(b"")
    register_dense_captions("copy", folder / "regions.json", folder)
    options = CONTEXT | classifier(tmp_path) | {"DATASETS.TRAIN": ("copy",)}
    assert main(["context", *tiny_arguments(options)]) == 1
    assert "3.png" in capsys.readouterr().err
    store = StorePlan(tiny_config(options), "copy").open()
    assert (len(store[3]), len(store[4]) > 0) == (0, True)


def test_a_coco_results_file_gives_its_best_objects_by_name(tmp_path):
    found = [
        {"image_id": 1, "category_id": category, "bbox": [1, 2, 3, 4], "score": score}
        for category, score in [(1, 0.6), (90, 0.9), (18, 0.4), (13, 0.8)]
    ]
    path = write_json(tmp_path / "found.json", found)
    cfg = tiny_config({"MODEL.OBJECTS.DETECTIONS": str(path), "MODEL.OBJECTS.MAX_PER_IMAGE": 2})
    store = StorePlan(cfg, "tiny").open()
    assert store[1].names == ("toothbrush", "stop sign")
    assert store[1].boxes.tolist() == [[1, 2, 4, 6]] * 2
    assert (len(store[0]), len(store.names)) == (0, 80)
    assert isinstance(store._records, np.memmap)
    assert pickle.loads(pickle.dumps(store))._records is None

    write_json(path, [found[0] | {"category_id": 12}])
    with pytest.raises(
        DenseCapError, match=r"found\.json, detection 1: category_id 12 has no name"
    ):
        StorePlan(cfg, "tiny").fill()


def test_a_store_of_a_later_format_is_refused():
    folder = StorePlan(tiny_config(), "tiny").open().folder
    write_json(
        folder / "header.json", json.loads((folder / "header.json").read_text()) | {"format": 9}
    )
    with pytest.raises(DenseCapError, match=r"format 9.*Upgrade"):
        ContextStore(folder)
