"""That each job runs and does the work that it claims. No time is judged here."""

import contextlib
import importlib
import json
import sys

import pytest
import torch

from densecap_d2 import CaptionTrainer

from .helpers import ACN, ROOT, tiny_arguments


@pytest.fixture
def benchmark(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "tools")

    def run(job, *arguments, status=0):
        flags = ["--json", "--threads", str(torch.get_num_threads())]
        flags += ["--device", "cpu"] if job == "gpu-check" else ["--repeats", "1"]
        monkeypatch.setattr(sys, "argv", ["benchmark.py", job, *flags, *map(str, arguments)])
        assert importlib.import_module("benchmark").main() == status
        output = capsys.readouterr()
        sys.stderr.write(output.err)
        return json.loads(output.out)

    return run


def test_inference_decodes_100_regions_of_1000_proposals_for_16_words(benchmark):
    figures = benchmark("inference")
    assert [figures[key] for key in ("proposals", "regions", "words")] == [1000, 100, 1600]
    # ResNet-50 alone takes 57 GFLOP at this size, and the word scores 17.
    assert 105 < figures["gflop"] < 120
    stages = [figures[f"share_{name}"] for name in ("backbone", "rpn", "second_stage", "decoder")]
    assert min(stages) > 0.005
    assert 0.7 < sum(stages) <= 1


def test_the_time_is_the_median_of_the_runs_after_the_first(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    measure, clock, durations = importlib.import_module("benchmarks.measure"), [0], [50, 1, 9, 2]
    monkeypatch.setattr(measure, "now", lambda: sum(clock))
    assert measure.median_seconds(lambda: clock.append(durations.pop(0)), 3) == 2


def test_the_other_jobs_on_models_run(benchmark):
    tiny = {"MODEL.VOCABULARY.CAPACITY": 11000}
    assert benchmark("decoder", *tiny_arguments(tiny))["same_captions"]
    assert 0 < benchmark("training", *tiny_arguments(tiny))["share_waiting_for_data"] < 1
    assert benchmark("inference", *tiny_arguments(tiny, ACN))["words"] == 16


def test_an_exported_model_is_timed_and_compared_with_pytorch(
    benchmark, demo_run, scenes_folder, meteor, monkeypatch
):
    tiny = {"MODEL.VOCABULARY.CAPACITY": 11000, "TEST.BEAM_SIZE": 1}
    flags = ["--runtime", "onnx", "--precision", "int8"]
    assert benchmark("inference", *flags, *tiny_arguments(tiny, ACN))["words"] == 16
    monkeypatch.setattr("benchmarks.trained.Meteor", lambda: contextlib.nullcontext(meteor))
    flags = ["--model", demo_run[0], "--dataset", scenes_folder / "regions.json", "--images", 3]
    figures = benchmark("agreement", *flags, "--runtime", "torch", "--precision", "bfloat16")
    assert 0 < figures["percent_of_ten_best_that_agree"] < 100
    assert figures["mAP_in_pytorch"] > 0


def test_loading_reads_every_region_and_notices_the_change(benchmark, tmp_path):
    (tmp_path / "phrases.txt").write_text("a dog\na red kite\n")
    figures = benchmark("loading", "--images", 70, "--phrases", tmp_path / "phrases.txt")
    assert (figures["second_regions"], figures["second_words"]) == (3500, 4)
    assert figures["changed_phrase_1"] == "#" + figures["first_phrase_1"][1:]


def test_a_trained_model_is_timed_and_its_search_beats_its_best_box(
    benchmark, demo_run, scenes_folder
):
    flags = ["--model", demo_run[0], "--dataset", scenes_folder / "regions.json"]
    times = benchmark("predict", *flags)
    assert times["seconds_to_first_result"] > times["seconds_per_photograph"] > 0
    found = benchmark("search", *flags)
    assert found["images"] == 12
    assert 0 < found["percent_found_by_highest_score"] < found["percent_found_by_phrase"] <= 100


def test_scoring_scores_its_generated_predictions(benchmark, tmp_path):
    (tmp_path / "phrases.txt").write_text("a dog\nthe red kite\n")
    assert (
        0 < benchmark("scoring", "--images", 3, "--phrases", tmp_path / "phrases.txt")["mAP"] < 100
    )


def test_gpu_check_takes_both_kinds_of_model_through_every_stage_without_java(
    benchmark, monkeypatch
):
    monkeypatch.setenv("DENSECAP_JAVA", "absent")
    figures = benchmark("gpu-check", "--families", "paper-resnet", "self-critical")
    assert figures["failed"] == []
    assert figures["paper-resnet/train_mixed_regions_replaced"] > 0
    assert figures["self-critical/train_mixed_loss"] != 0
    for family in ("paper-resnet", "self-critical"):
        for stage in ("train_mixed", "train_float32", "predict_float32", "predict_bfloat16"):
            assert figures[f"{family}/{stage}_images_per_second"] > 0
            assert figures[f"{family}/{stage}_peak_mib"] > 0
        distances = [figures[f"{family}/{kind}_maps_ppm_from_cpu"] for kind in ("float32", "mixed")]
        assert distances[0] < 100 < distances[1]


def test_gpu_check_names_each_family_that_fails_and_goes_on(benchmark, monkeypatch, capsys):
    """No step changes a weight, as when every gradient overflows."""
    monkeypatch.setattr(CaptionTrainer, "run_step", lambda trainer: None)
    assert benchmark("gpu-check", "--families", "fpn", "acn", status=1)["failed"] == ["fpn", "acn"]
    said = capsys.readouterr().err
    assert said.count("Traceback") == said.count("AssertionError: None of 1 steps changed") == 2
