"""Weights in the forms of detectron2's model zoo load, and run no code."""

import pickle
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.checkpoint import DetectionCheckpointer

from densecap_d2 import CaptionPredictor, DenseCapError
from densecap_d2.modeling.objects import ObjectExtractor
from densecap_d2.storage.checkpointer import SafeCheckpointer

from .detectors import detectron2_detector
from .helpers import tiny_config

ARRAY = np.arange(6, dtype=np.float32).reshape(2, 3)
FORMS = [
    {
        "model": OrderedDict(a=ARRAY, b=np.int64(3)),
        "__author__": "zoo",
        "matching_heuristics": True,
    },
    {"model": {"a": torch.from_numpy(ARRAY)}, "__author__": "a conversion script"},
    {"blobs": {"conv1_w": ARRAY.T, "conv1_w_momentum": ARRAY}, "cfg": "text"},
    {"conv1_w": ARRAY},
]


class Touch:
    """Makes a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("data", FORMS)
@pytest.mark.filterwarnings("ignore:numpy.core")
def test_a_pickle_of_weights_reads_as_in_detectron2(data, protocol, tmp_path):
    content = pickle.dumps(data, protocol)
    if protocol == 2:  # The zoo's files are from NumPy 1.
        content = content.replace(b"numpy._core", b"numpy.core")
    (path := tmp_path / "weights.pkl").write_bytes(content)
    ours, theirs = (
        kind(torch.nn.Identity())._load_file(str(path))
        for kind in (SafeCheckpointer, DetectionCheckpointer)
    )
    torch.testing.assert_close(ours.pop("model"), theirs.pop("model"))
    assert ours == theirs


@pytest.mark.parametrize("name", ["weights.pkl", "weights.pyth", "weights.pth"])
def test_neither_a_captioners_weights_nor_a_detectors_run_code(name, tmp_path):
    data, path = {"model": Touch(tmp_path / "ran"), "__author__": ""}, tmp_path / name
    if path.suffix == ".pkl":
        path.write_bytes(pickle.dumps(data))
    else:
        torch.save(data, path)
    with pytest.raises(DenseCapError, match=name):
        CaptionPredictor(tiny_config({"MODEL.WEIGHTS": str(path)}))
    options = detectron2_detector(tmp_path) | {"MODEL.OBJECTS.DETECTOR_WEIGHTS": str(path)}
    with pytest.raises(DenseCapError, match=name):
        ObjectExtractor.from_config(tiny_config(options))(torch.zeros(3, 32, 32))
    assert not (tmp_path / "ran").exists()
