"""No command replaces an input or another's file, and none takes our pictures for photographs."""

import shutil
from pathlib import Path

import pytest

from densecap_d2 import CaptionTrainer, DenseCapError
from densecap_d2.cli import main
from densecap_d2.data.media.sources import find_sources
from densecap_d2.storage.outputs import locked

from ..data import label_files
from ..helpers import ROOT, tiny_arguments, tiny_config, train

MODEL = "--model export"


@pytest.fixture(autouse=True)
def home(scenes_folder, tmp_path, monkeypatch):
    """The working folder, with two photographs, their labels and an exported model."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "tests" / "fixtures" / "format1" / "regions_export", "export")
    for folder in ("photos", "mine", "mine/training"):
        Path(folder).mkdir()
    for name in ("a", "sample_2"):
        shutil.copy(scenes_folder / "0.png", f"photos/{name}.png")
    for name in ("config.yaml", "training/train.json"):
        Path("mine", name).write_text("SEED: 1 # mine")
    Path("labels.csv").write_text("file_name,x,y,width,height,caption\na.png,9,9,50,50,a ring")


def run(command):
    return main(command.split())


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    "command",
    [
        f"explain photos/a.png {MODEL} --output photos/a.png",
        f"explain photos/a.png {MODEL} --output photos/sample_2.png",
        f"search red photos {MODEL} --output photos/a.png",
        "convert labels.csv --output photos/a.png",
        "convert labels.csv --output export/config.yaml",
        "convert mine/training --output mine/training/train.json",
        "check labels.csv --images photos --draw photos",
        "score --truth labels.csv --predictions labels.csv --plot photos/a.png",
        "export export mine",
        f"finetune labels.csv --images photos {MODEL} --output mine --resume",
        "train --config-file scenes/etdc.yaml OUTPUT_DIR export",
        "train --resume --config-file scenes/etdc.yaml OUTPUT_DIR mine",
    ],
)
def test_a_command_refuses_and_changes_nothing(command, capsys, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("DENSECAP_CACHE", str(tmp_path_factory.mktemp("cache")))
    before = contents()
    assert run(command) == 2
    assert "another" in capsys.readouterr().err
    assert contents() == before


def test_convert_replaces_its_output_until_that_is_edited_or_read():
    assert run("convert labels.csv") == run("convert labels.csv") == 0
    assert run("convert labels.records.json --output labels.records.json") == 2
    output = Path("labels.records.json")
    output.write_text(edited := output.read_text().replace("a ring", "a halo"))
    assert (run("convert labels.csv"), output.read_text()) == (2, edited)

    label_files.draw_photos(Path("drawn"))
    label_files.save(Path("coco.json"), label_files.odvg(label_files.REGIONS))
    Path("tasks.config.xml").write_text("<View/>")
    assert run("convert coco.json --images drawn --to label-studio --output tasks.json") == 2
    assert not Path("tasks.json").exists()


def test_our_pictures_are_no_photographs_and_none_outlives_its_results(caplog):
    for _ in range(2):
        assert run(f"explain photos/a.png {MODEL} --output photos/why.jpg") == 0
        assert run(f"search red photos {MODEL} --output photos/hits.png") == 0
    Path("more.csv").write_text(Path("labels.csv").read_text() + "\nsample_2.png,9,9,5,5,a dot")
    assert run("check more.csv --images photos --draw photos/drawn") == 0
    assert len(list(Path("photos").rglob("*.??g"))) == 6
    assert [s.image_id for s in find_sources(["photos"], videos=False)] == ["a", "sample_2"]
    assert "passed over" not in caplog.text

    assert run(f"search red photos {MODEL} --output photos/hits.png --threshold 9") == 0
    assert run("check labels.csv --images photos --draw photos/drawn") == 0
    assert not Path("photos/hits.png").exists()
    assert [path.name for path in Path("photos/drawn").glob("*.png")] == ["sample_1.png"]


def test_a_second_run_cannot_train_in_a_busy_folder(tiny_scenes, capsys, monkeypatch):
    cfg, statuses = tiny_config({"OUTPUT_DIR": "run", "SOLVER.MAX_ITER": 1}), []
    with locked(Path("run")), pytest.raises(DenseCapError, match="Another run is writing"):
        train(cfg)
    second = ["train", *tiny_arguments({"OUTPUT_DIR": "run"})]
    monkeypatch.setattr(CaptionTrainer, "_run_steps", lambda _: statuses.append(main(second)))
    train(cfg)
    assert statuses == [2]
    assert "Another run is writing to run" in capsys.readouterr().err

    monkeypatch.setattr(CaptionTrainer, "_run_steps", lambda _: statuses.append(0))
    train(cfg)  # The first saved no checkpoint, and its config is not in the way.
    assert statuses == [2, 0]
