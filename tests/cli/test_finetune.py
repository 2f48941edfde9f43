"""The loop: predict, correct in Label Studio's format, fine-tune, and predict again."""

import json
import re
import shutil

import pytest
import torch

from densecap_d2 import CaptionPredictor, get_config
from densecap_d2.cli import main
from densecap_d2.engine.checkpoints import load_model
from densecap_d2.engine.training.finetuning import pipeline
from densecap_d2.engine.training.finetuning.scores import Scores

from ..helpers import tiny_config, train, write_json


@pytest.fixture(scope="module")
def model(scenes_folder, tmp_path_factory):
    """The run's folder of a small model of the scenes."""
    folder = tmp_path_factory.mktemp("model")
    options = {"DATASETS.TRAIN": (str(scenes_folder / "regions.json"),), "OUTPUT_DIR": str(folder)}
    train(
        tiny_config(
            options | {"SOLVER.MAX_ITER": 10, "SOLVER.IMS_PER_BATCH": 1, "SOLVER.BASE_LR": 0.002}
        )
    )
    return folder


@pytest.fixture
def finetune(model, scenes_folder, tmp_path, monkeypatch, warm_meteor):
    """Runs the command on photos/, with a model of the scenes, into mine/."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(scenes_folder, "photos")

    def run(labels, *flags):
        arguments = [labels, "--images", "photos", "--output", "mine", "--model", model]
        return main(["finetune", *map(str, [*arguments, *flags])])

    return run


def test_corrected_predictions_teach_a_new_word(finetune, model, tmp_path, capsys):
    flags = ["--model", str(model), "--top-k", "8", "--output", "draft"]
    assert main(["predict", "photos", *flags]) == 0
    assert main(["convert", "draft/predictions.json", "--to", "label-studio"]) == 0
    tasks = json.loads((tmp_path / "draft" / "predictions.label-studio.json").read_text())
    for task in tasks:
        task["annotations"] = task.pop("predictions")
        for result in task["annotations"][0]["result"][1::2]:
            result["value"]["text"] = ["widget"]
    capsys.readouterr()

    assert finetune(write_json(tmp_path / "export.json", tasks), "--steps", 40, "--forget") == 0
    out, err = capsys.readouterr()
    (map_before, words_before), (map_after, words_after) = (
        map(float, pair) for pair in re.findall(r"mAP ([\d.]+), words .* ([\d.]+)%", out)
    )
    assert sum(map(int, re.search(r"Trained on (\d+) .* on (\d+) others", out).groups())) == 12
    assert (words_before, words_after) == (0, 100)
    assert map_after > map_before
    assert "gained little" not in err
    assert "widget" in CaptionPredictor("mine")("photos/0.png")[0]["caption"]
    assert '"hit"' in (tmp_path / "mine-report" / "report.html").read_text()
    assert not list((tmp_path / "mine-report").rglob("*.pth"))
    assert "loss_distillation" not in (tmp_path / "mine-report/training/metrics.json").read_text()

    # The folder that is handed on tells nothing of this machine or of the photographs.
    files = sorted((tmp_path / "mine").iterdir())
    assert [path.name for path in files] == ["config.yaml", "model.safetensors"]
    assert not any(bytes(tmp_path.parent) in path.read_bytes() for path in files)

    assert finetune("export.json") == 2
    assert "holds a model already" in capsys.readouterr().err


def test_a_run_that_gains_nothing_resumes_stops_early_and_says_so(
    finetune, model, tmp_path, monkeypatch, capsys
):
    calls = []

    def score(*_, **__):
        calls.append(None)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return Scores(5, 5)

    def refusal(labels, *flags):
        assert finetune(labels, "--steps", 32, *flags) == 2
        return capsys.readouterr().err.splitlines()[-1]

    monkeypatch.setattr(pipeline, "score_model", score)
    records = [
        {"file_name": f"{n}.png", "bbox": [9, 9, 20, 20], "caption": "a widget", "split": split}
        for n, split in enumerate(["train"] * 4 + ["val", "test"])
    ]
    labels = write_json(tmp_path / "labels.json", records)
    assert finetune(labels, "--steps", 32) == 130
    assert "Go on with --resume" in refusal(labels)
    edited = write_json(tmp_path / "edited.json", [records[0] | {"caption": "a cog"}, *records[1:]])
    assert "The labels of 1 images, such as 0, are not those" in refusal(edited, "--resume")
    assert "differs in --forget" in refusal(labels, "--resume", "--forget")
    other = shutil.copytree(model, tmp_path / "other") / "model_final.pth"
    weights = torch.load(other)["model"]
    weights["roi_heads.caption_head.decoder.embedding.weight"] += 0.01
    torch.save({"model": weights}, other)
    assert "another --model" in refusal(labels, "--resume", "--model", other)

    # Version 0.1 left the run in the model's folder, from which it is moved.
    shutil.move("mine-report/training", "mine")
    assert finetune(write_json(labels, records[::-1]), "--steps", 32, "--resume") == 0
    out, err = capsys.readouterr()
    assert not (tmp_path / "mine" / "training").exists()
    assert "loss_distillation" in (tmp_path / "mine-report/training/metrics.json").read_text()
    assert "Starting training from iteration 16" in err
    assert "Trained on 4 images for 24 steps, and scored on 1 others" in out
    assert "gained little or nothing" in err

    # By default the maps and the known words stay as they were, but for the export's rounding.
    before, after = (load_model(get_config(name)) for name in (model, "mine"))
    known = len(before.vocabulary)
    pairs = [*zip(before.backbone.parameters(), after.backbone.parameters(), strict=True)]
    pairs.append((before.embedding.weight[:known], after.embedding.weight[:known]))
    assert all(old.half().equal(new.half()) for old, new in pairs)

    # The new name has stayed near its start, among the model's own names for those boxes.
    (widget,) = after.embedding.weight[after.vocabulary.encode("widget")]
    assert torch.cosine_similarity(widget, before.embedding.weight[:known]).max() > 0.9


def test_the_report_takes_neither_the_models_folder_nor_anyone_elses(finetune, tmp_path, capsys):
    assert finetune("photos/regions.json", "--report", "mine/report") == 2
    assert "The report shows your photographs" in capsys.readouterr().err
    assert finetune("photos/regions.json", "--report", "photos", "--resume") == 2
    assert "photos exists and is not an empty folder" in capsys.readouterr().err
    assert not (tmp_path / "mine").exists()


@pytest.mark.parametrize(
    ("box", "images", "message"),
    [([9, 9, 20, 20], 2, "3 with regions"), ([90, 90, 120, 120], 5, "--box-format xyxy")],
)
def test_labels_that_cannot_teach_are_refused_at_once(
    finetune, tmp_path, capsys, box, images, message
):
    records = [{"file_name": f"{n}.png", "bbox": box, "caption": "widget"} for n in range(images)]
    assert finetune(write_json(tmp_path / "labels.json", records)) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "mine").exists()
