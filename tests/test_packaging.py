import importlib.util
import json
import os
import shutil
import subprocess
import sys

import pytest
import yaml

import densecap_d2

from .helpers import ROOT, tiny_arguments

OFFLINE = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
WHERE = "import importlib.util as u; print(u.find_spec('densecap_d2').origin)"
WATCHED_IMPORT = """
import sys
import detectron2.engine, detectron2.evaluation, matplotlib.figure, torch.utils.tensorboard
seen = []
def watch(event, arguments):
    if event in ("socket.connect", "subprocess.Popen"):
        seen.append(event)
    elif event == "open" and not str(arguments[0]).startswith((sys.prefix, sys.base_prefix)):
        seen.extend([arguments[0]] * (".py" not in str(arguments[0])))
sys.addaudithook(watch)
import densecap_d2
print(seen)
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_reads_no_file_and_no_network():
    assert run(sys.executable, "-c", WATCHED_IMPORT).strip() == "[]"


def test_the_citation_and_the_changelog_have_the_packages_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text())["version"] == densecap_d2.__version__
    assert (ROOT / "CHANGELOG.md").read_text().split("\n## ")[1].startswith(densecap_d2.__version__)


def as_wheel(source):
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", source / "dist", source)
    return next(source.glob("dist/*.whl"))


def as_git_url(source):
    shutil.copy(ROOT / ".gitignore", source)
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "all"]):
        run(*git, *words)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("packed", [as_wheel, as_git_url])
@pytest.mark.usefixtures("general_trunk")
def test_the_installed_package_trains_and_predicts_far_from_the_checkout(
    packed, scenes_folder, portrait, tmp_path
):
    source, site = tmp_path / "source", tmp_path / "site"
    for name in ("densecap_d2", "configs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE", "densecap_command.py"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "pip", "install", *OFFLINE, "--target", site, packed(source))
    shutil.rmtree(source)
    configs = [
        {p.relative_to(top) for p in top.glob("configs/**/*.yaml")}
        for top in (ROOT, site / "densecap_d2")
    ]
    assert configs[0] == configs[1]

    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert list(site.glob("*.dist-info/licenses/LICENSE"))
    if packed is as_wheel:  # pip makes the same wheel of a git URL.
        options = {"DATASETS.TRAIN": scenes_folder / "regions.json", "OUTPUT_DIR": "run"}
        (tmp_path / "mine.yaml").write_text("_BASE_: scenes/etdc.yaml")
        run(site / "bin" / "densecap", "train", *tiny_arguments(options, "mine.yaml"), **there)
        assert (tmp_path / "run" / "model_final.pth").exists()
    run(site / "bin" / "densecap", "predict", portrait, "--output", "out", "--top-k", 2, **there)
    assert (site / "densecap_d2" / "starter" / "model.safetensors").exists()
    assert len(json.loads((tmp_path / "out" / "predictions.json").read_text())) == 2
    # Or the checkout's package would have answered.
    assert str(site) in run(sys.executable, "-c", WHERE, **there)


def test_the_bootstrap_reads_the_environment_file_as_conda_does():
    spec = importlib.util.spec_from_file_location("make_env", ROOT / "tools" / "make_env.py")
    bootstrap = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(bootstrap)
    text = (ROOT / "environment.yml").read_text()
    *conda, pip = yaml.safe_load(text)["dependencies"]
    assert bootstrap.read_specs(text) == (conda, pip["pip"])
