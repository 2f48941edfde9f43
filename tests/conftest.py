import contextlib
import logging
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib.cbook
import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.utils.events import EventStorage
from filelock import FileLock
from hypothesis import HealthCheck, settings

from densecap_d2 import register_dense_captions, register_image_captions
from densecap_d2.data.datasets.scenes import write_scenes
from densecap_d2.metrics import Meteor
from densecap_d2.storage.hub import find_hub_file

from .browser import browser, visit  # noqa: F401 (These are fixtures.)
from .helpers import ACN, ROOT, tiny_config, tiny_named_config, train

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import ONNX Runtime before the package does.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """A seed, a cache of its own, and no data set or log handler left for the next test."""
    torch.manual_seed(0)
    monkeypatch.setenv("DENSECAP_CACHE", str(tmp_path / "cache"))
    before = set(DatasetCatalog.list())
    yield
    for name in set(DatasetCatalog.list()) - before:
        DatasetCatalog.remove(name)
        MetadataCatalog.pop(name, None)
    for name in ("densecap_d2", "detectron2", "fvcore"):
        logger = logging.getLogger(name)
        for handler in logger.handlers:
            handler.close()
        logger.handlers, logger.propagate = [], True


@pytest.fixture
def storage():
    with EventStorage() as events:
        yield events


@pytest.fixture(scope="session")
def meteor():
    with Meteor() as process:
        yield process


@pytest.fixture
def warm_meteor(meteor, monkeypatch):
    """Have the product ask the session's real METEOR, in place of starting Java anew."""
    for module in (
        "cli.score",
        "evaluation.evaluators",
        "engine.inference.batch_prediction",
        "engine.training.finetuning.pipeline",
    ):
        monkeypatch.setattr(f"densecap_d2.{module}.Meteor", lambda: contextlib.nullcontext(meteor))


def _beside_datasets(relative):
    path = Path(os.environ.get("DETECTRON2_DATASETS", "datasets"), relative)
    if not path.exists():
        pytest.skip(f"needs {relative} under DETECTRON2_DATASETS")
    return path


@pytest.fixture
def real_data():
    """Finds a path under DETECTRON2_DATASETS, or skips the test."""
    return _beside_datasets


@pytest.fixture(scope="session")
def scenes_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, seed=7, count=12)
    return folder


@pytest.fixture
def photos(scenes_folder, tmp_path):
    """A folder of four scenes, 0.png to 3.png, that a test may change."""
    (tmp_path / "photos").mkdir()
    for number in range(4):
        shutil.copy(scenes_folder / f"{number}.png", tmp_path / "photos")
    return tmp_path / "photos"


@pytest.fixture
def tiny_scenes(scenes_folder):
    """Registers twelve scenes as "tiny", and their whole-image captions as "tiny_captions"."""
    register_image_captions("tiny_captions", scenes_folder / "captions.json", scenes_folder)
    register_dense_captions("tiny", scenes_folder / "regions.json", scenes_folder)
    return scenes_folder


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory):
    """The demo's config, cut short, by the script itself. Its training data is then deleted."""
    base = tmp_path_factory.getbasetemp()
    # It takes a minute, so the workers of pytest-xdist share one.
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "demo"
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "done").exists():
            command = [sys.executable, ROOT / "tools" / "train_net.py"]
            command += ["--config-file", ROOT / "configs" / "scenes" / "etdc.yaml"]
            command += ["DATASETS.TRAIN", "scenes_regions_dev", "OUTPUT_DIR", folder / "run"]
            command += ["SOLVER.MAX_ITER", "300", "SOLVER.BASE_LR", "0.002"]
            there = {"cwd": folder, "env": os.environ | {"DENSECAP_CACHE": str(folder / "cache")}}
            done = subprocess.run(command, capture_output=True, text=True, check=False, **there)
            assert done.returncode == 0, done.stderr
            shutil.rmtree(folder / "cache")
            (folder / "done").write_bytes(pickle.dumps(done))
    return folder / "run", pickle.loads((folder / "done").read_bytes())


@pytest.fixture(scope="session")
def acn_run(tmp_path_factory, scenes_folder):
    """A small whole-image captioner that has learned twelve scenes' sentence pattern."""
    folder = tmp_path_factory.mktemp("acn")
    options = {"DATASETS.TRAIN": (str(scenes_folder / "captions.json"),), "OUTPUT_DIR": str(folder)}
    train(tiny_config(options | {"SOLVER.MAX_ITER": 80, "SOLVER.BASE_LR": 0.02}, ACN))
    return folder


@pytest.fixture(scope="session")
def named_run(tmp_path_factory, scenes_folder):
    """The run folder of a tiny model with names and a phrase memory, which knows the scenes."""
    folder = tmp_path_factory.mktemp("named")
    train(tiny_named_config(scenes_folder, folder))
    return folder


@pytest.fixture(scope="session")
def starter_trunk():
    """The folder of the starter's trunk, in the hub's cache."""
    return find_hub_file("facebook/dinov2-small", "model.safetensors").parent


@pytest.fixture(scope="session")
def general_trunk():
    """The same for the general model. Otherwise each test downloads it into its own cache."""
    return find_hub_file("google/siglip-base-patch16-224", "model.safetensors").parent


@pytest.fixture
def portrait(tmp_path):
    """A public-domain photograph of Grace Hopper, 512 x 600, as photos/photo.jpg."""
    (tmp_path / "photos").mkdir()
    sample = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    return Path(shutil.copy(sample, tmp_path / "photos" / "photo.jpg"))


@pytest.fixture
def visual_genome(real_data, tmp_path, monkeypatch):
    """The sample of Visual Genome, in the place of the whole."""
    sample = real_data("visual_genome_sample").resolve()
    (tmp_path / "datasets").mkdir()
    (tmp_path / "datasets" / "visual_genome").symlink_to(sample)
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path / "datasets"))
    return sample
