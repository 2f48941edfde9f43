import json

import pytest
import torch

from densecap_d2 import CaptionTrainer, get_config
from densecap_d2.engine.checkpoints import load_model
from densecap_d2.engine.training.context import StorePlan

from ..detectors import detectron2_detector
from ..helpers import ACN, ROOT, tiny_arguments, tiny_config, torchrun, write_json


@pytest.fixture(scope="module")
def runs(tmp_path_factory, scenes_folder):
    """Both model kinds, one image a rank, on data in which every other image has no phrase.

    Then `context` and `predict`, in which one rank ends after the group's time limit has passed.
    """
    folder, commands = tmp_path_factory.mktemp("ranks"), []
    dvfh = {"MODEL.DVFH.ENABLED": True, "MODEL.DVFH.WARMUP_ITERS": 1, "MODEL.DVFH.QUANTILE": 0.5}
    for kind, name, extra in (("regions", "scenes/etdc.yaml", dvfh), ("captions", ACN, {})):
        content = json.loads((scenes_folder / f"{kind}.json").read_text())
        content["annotations"] = [a for a in content["annotations"] if a["image_id"] % 2]
        options = extra | {
            "DATASETS.TRAIN": write_json(folder / f"{kind}.json", content),
            "DATASETS.TEST": scenes_folder / f"{kind}.json",
            "DATASETS.IMAGE_ROOT": scenes_folder,
            "SOLVER.MAX_ITER": 12,
            "OUTPUT_DIR": folder / kind,
        }
        commands.append(["train", *tiny_arguments(options, name)])
    needs_objects = {"DATASETS.TRAIN": (str(scenes_folder / "regions.json"),)} | dvfh
    needs_objects |= detectron2_detector(folder)
    write_json(folder / "context.json", needs_objects)
    flags = ["--model", str(folder / "captions"), "--output", str(folder / "predicted")]
    late = [["context", *tiny_arguments(needs_objects)], ["predict", str(scenes_folder), *flags]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DENSECAP_CACHE", str(folder / "cache"))
        done = torchrun(ROOT / "tests" / "engine" / "one_rank.py", json.dumps([commands, late]))
    (folder / "stderr").write_text(done.stderr)
    return folder


@pytest.mark.parametrize("kind", ["regions", "captions"])
def test_two_ranks_end_with_one_model_and_evaluate_as_one_process_does(runs, kind, warm_meteor):
    (first, results), (second, _) = (
        torch.load(runs / kind / f"rank{rank}.pt", weights_only=True) for rank in (0, 1)
    )
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    (saved,) = (runs / kind).glob("*/predictions.json")
    together = [(p["image_id"], p["caption"]) for p in json.loads(saved.read_text())]
    cfg = get_config(runs / kind)
    ((task, alone),) = CaptionTrainer.test(cfg, load_model(cfg)).items()
    assert alone == pytest.approx(results[task])
    assert [(p["image_id"], p["caption"]) for p in json.loads(saved.read_text())] == together
    assert {image for image, _ in together} == set(range(12))


def test_the_histogram_counts_the_words_of_both_ranks(runs):
    state, _ = torch.load(runs / "regions" / "rank1.pt", weights_only=True)
    counts = {key.rpartition(".")[2]: value for key, value in state.items() if "resampler" in key}
    assert counts["before"].equal(2 * counts["in_training_set"])  # twelve steps are two epochs
    assert counts["tally"][2] > 0


def test_predict_waits_for_a_rank_that_ends_late(runs):
    predictions = json.loads((runs / "predicted" / "predictions.json").read_text())
    assert sorted(prediction["image_id"] for prediction in predictions) == list(range(12))


def test_ranks_share_the_filling_of_a_store_and_wait_for_the_last(runs, tmp_path, monkeypatch):
    options = json.loads((runs / "context.json").read_text())
    (data,) = options["DATASETS.TRAIN"]
    assert f"{data}: this process has 6 images" in (runs / "stderr").read_text()
    monkeypatch.setenv("DENSECAP_CACHE", str(runs / "cache"))
    shared = StorePlan(tiny_config(options), data).open()
    monkeypatch.setenv("DENSECAP_CACHE", str(tmp_path / "alone"))
    plan = StorePlan(tiny_config(options), data)
    plan.fill()
    for row in range(12):
        torch.testing.assert_close(shared[row].boxes, plan.open()[row].boxes, atol=1e-3, rtol=0)
