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
    """Both model kinds, one image a rank, on data in which every other image has no phrase."""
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
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DENSECAP_CACHE", str(folder / "cache"))
        torchrun(ROOT / "tests" / "engine" / "one_rank.py", json.dumps(commands))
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


def test_ranks_share_the_filling_of_a_store(tiny_scenes, tmp_path, monkeypatch):
    data = str(tiny_scenes / "regions.json")
    options = detectron2_detector(tmp_path) | {
        "DATASETS.TRAIN": (data,),
        "MODEL.DVFH.ENABLED": True,
    }
    done = torchrun("-m", "densecap_d2", "context", *tiny_arguments(options))
    assert "this process has 6 images" in done.stderr
    shared = StorePlan(tiny_config(options), data).open()
    monkeypatch.setenv("DENSECAP_CACHE", str(tmp_path / "alone"))
    plan = StorePlan(tiny_config(options), data)
    plan.fill()
    for row in range(12):
        torch.testing.assert_close(shared[row].boxes, plan.open()[row].boxes, atol=1e-3, rtol=0)
