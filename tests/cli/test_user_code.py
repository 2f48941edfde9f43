"""`--import`, a user's own config keys, and packaged configs as bases."""

import json
import sys

import pytest
import torch
from detectron2.config import CfgNode

from densecap_d2 import CaptionPredictor, DenseCapError, get_config, register_config_keys
from densecap_d2.cli import main
from densecap_d2.config import loading
from densecap_d2.config.settings import encode_record

from ..helpers import tiny_arguments, tiny_config, train


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(loading, "_OWN_KEYS", [])


def test_a_file_registers_a_data_set_and_imports_its_neighbour(scenes_folder, tmp_path, capsys):
    (tmp_path / "code").mkdir()
    (tmp_path / "code" / "own_places.py").write_text(f"ROOT = {str(scenes_folder)!r}")
    (tmp_path / "code" / "own_sets.py").write_text(
        "import densecap_d2\nfrom own_places import ROOT\n"
        "densecap_d2.register_dense_captions('own', ROOT + '/regions.json', ROOT)"
    )
    assert main(["check", "own", "--json"]) == 2
    assert "--import MODULE" in capsys.readouterr().err
    assert main(["check", "own", "--json", *["--import", "code/own_sets.py"] * 2]) == 0
    assert json.loads(capsys.readouterr().out)["images"] == 12


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("absent.py", "absent.py does not exist"),
        ("absent.part", 'no module named "absent.part"'),
        ("./head", 'no module named "./head"'),
        ("json.py", "Rename the file"),
    ],
)
def test_what_cannot_be_imported_is_named(given, message, tmp_path, capsys):
    (tmp_path / "json.py").touch()
    assert main(["check", "any", "--import", given]) == 2
    assert message in capsys.readouterr().err


def test_a_library_that_the_module_lacks_is_not_taken_for_the_module(tmp_path):
    (tmp_path / "own_broken.py").write_text("import own_absent")
    with pytest.raises(ModuleNotFoundError, match="own_absent"):
        main(["check", "any", "--import", "own_broken"])


@pytest.mark.parametrize("key", ["META_ARCHITECTURE", "TRUNK.NAME", "CAPTION_HEAD.NAME"])
def test_a_part_that_is_not_registered_names_the_flag(key, tiny_scenes, capsys):
    assert main(["train", *tiny_arguments({f"MODEL.{key}": "Unheard"})]) == 2
    error = capsys.readouterr().err.splitlines()[-1]
    assert "Unheard" in error
    assert "--import MODULE" in error


def test_a_run_with_keys_added_by_hand_loads_and_exports(tiny_scenes, tmp_path, caplog):
    cfg = tiny_config({"OUTPUT_DIR": "run", "SOLVER.MAX_ITER": 1})
    cfg.MODEL.MYHEAD, cfg.TEST.MY_LIMIT = CfgNode({"WIDTH": 7}), 3
    train(cfg)
    assert get_config("run").MODEL.MYHEAD.WIDTH == 7
    assert "MODEL.MYHEAD.WIDTH, TEST.MY_LIMIT" in caplog.text
    assert main(["export", "run", "model"]) == 0
    exported = CaptionPredictor("model").cfg
    assert (exported.MODEL.MYHEAD.WIDTH, exported.TEST.MY_LIMIT) == (7, 3)

    # A later release's key is in the checkpoint's record too, and a user's is not.
    content = torch.load("run/model_final.pth")
    content["model"]["weight_check.record"] = encode_record({"MODEL.MYHEAD.WIDTH": 7})
    torch.save(content, "run/model_final.pth")
    with pytest.raises(DenseCapError, match=r"MYHEAD\.WIDTH.*Upgrade"):
        CaptionPredictor("run")


def test_a_written_config_takes_only_keys_that_are_registered(tmp_path):
    (tmp_path / "mine.yaml").write_text("MODEL: {MYHEAD: {WIDTH: 7}}")
    with pytest.raises(DenseCapError, match=r"MODEL\.MYHEAD.*--import"):
        get_config("mine.yaml")
    register_config_keys(lambda cfg: cfg.MODEL.update(MYHEAD=CfgNode({"WIDTH": 1, "DEPTH": 2})))
    assert get_config("mine.yaml").MODEL.MYHEAD == {"WIDTH": 7, "DEPTH": 2}


def test_a_base_is_a_file_beside_the_config_or_else_a_packaged_one(tmp_path):
    (tmp_path / "own" / "scenes").mkdir(parents=True)
    (tmp_path / "own" / "mine.yaml").write_text("_BASE_: scenes/acn.yaml\nSEED: 5")
    expected = get_config("scenes/acn.yaml")
    expected.SEED = 5
    assert get_config("own/mine.yaml") == expected
    (tmp_path / "own" / "scenes" / "acn.yaml").write_text("OUTPUT_DIR: beside")
    assert get_config("own/mine.yaml").OUTPUT_DIR == "beside"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("_BASE_: mine.yaml", "in a circle"),
        ("_BASE_: absent.yaml", "absent.yaml is no file"),
        ("_BASE_: 3", "not a usable config"),
        ("- a list", "not a usable config"),
    ],
)
def test_an_unusable_config_is_refused(text, message, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(DenseCapError, match=message):
        get_config("mine.yaml")
