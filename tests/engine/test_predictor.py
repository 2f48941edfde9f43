"""`CaptionPredictor` and `RegionIndex` as a service uses them."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances, RotatedBoxes
from PIL import Image

from densecap_d2 import CaptionPredictor, DenseCapError, RegionIndex

from ..helpers import ROOT

MODEL = ROOT / "tests" / "fixtures" / "format1" / "regions_export"


@pytest.fixture
def predictor():
    return CaptionPredictor(MODEL, batch_size=3)


def test_boxes_and_instances_hold_corners_and_an_array_holds_sizes(predictor, scenes_folder):
    image, corners = scenes_folder / "0.png", torch.tensor([[60.0, 10, 100, 44], [4, 70, 30, 90]])
    expected = predictor(image, [[60, 10, 40, 34], [4, 70, 26, 20]])
    assert predictor(image, Boxes(corners)) == expected
    assert predictor(image, Instances((128, 128), pred_boxes=Boxes(corners))) == expected
    assert (
        predictor(image, Instances((64, 256), gt_boxes=Boxes(corners * torch.tensor([2, 0.5] * 2))))
        == expected
    )
    assert predictor(image, Boxes(corners[:0])) == []
    for unusable in (Instances((128, 128)), RotatedBoxes(torch.ones(4, 5))):
        with pytest.raises(DenseCapError, match=r"(?i)boxes"):
            predictor(image, unusable)


def test_encoded_bytes_give_what_their_file_does(predictor, scenes_folder):
    image = scenes_folder / "0.png"
    assert (
        predictor(image.read_bytes())
        == predictor(bytearray(image.read_bytes()))
        == predictor(image)
    )


@pytest.mark.parametrize("kind", ["bytes", "path", "array", "truncated", "boxes"])
def test_a_bad_input_is_named_by_its_index_after_the_results_before_it(
    predictor, scenes_folder, tmp_path, kind
):
    good = [scenes_folder / f"{number}.png" for number in range(4)]
    (tmp_path / "cut.png").write_bytes(good[0].read_bytes()[:2000])
    with Image.open(tmp_path / "cut.png") as truncated:
        bad = {"bytes": b"text", "path": "absent.png", "array": np.ones(3), "truncated": truncated}
        boxes = [[[0, 0, 9, 9]]] * 4 if kind == "boxes" else None
        results = predictor.each([*good, bad.get(kind, good[0]), good[0]], boxes)
        for image in good:
            assert next(results)[0]["caption"] == predictor(image, boxes and boxes[0])[0]["caption"]
        with pytest.raises(DenseCapError, match=r"^images\[4\]: "):
            next(results)


def test_one_image_and_several_point_to_each_other(predictor):
    with pytest.raises(DenseCapError, match=r"predictor\.each"):
        predictor(["a.png", "b.png"])
    with pytest.raises(DenseCapError, match=r"predictor\(image\)"):
        next(predictor.each("a.png"))


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_threads_that_share_a_predictor_get_what_one_thread_does(scenes_folder, precision):
    predictor = CaptionPredictor(MODEL, precision=precision)
    images = [scenes_folder / f"{number}.png" for number in range(12)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(predictor, images)) == list(map(predictor, images))
        assert not any(pool.map(torch.is_autocast_enabled, ["cpu"] * 8))


def test_a_trunk_comes_from_a_folder(starter_trunk, tmp_path):
    predictor = CaptionPredictor("starter", trunk=starter_trunk)
    assert str(starter_trunk) == predictor.cfg.MODEL.TIMM.WEIGHTS
    with pytest.raises(DenseCapError, match=f"{tmp_path}.* cannot be loaded"):
        CaptionPredictor("starter", trunk=tmp_path)


def test_an_index_follows_its_folder_when_refreshed(scenes_folder, tmp_path):
    (photos := tmp_path / "photos").mkdir()
    shutil.copy(scenes_folder / "0.png", photos)
    index = RegionIndex(photos, MODEL)
    hits = index.search("red", top_k=50)
    assert list(hits[0]) == ["file_name", "bbox", "score", "caption"]
    assert index.search("red", threshold=hits[0]["score"]) == hits[:1] != hits
    (photos / "0.png").rename(photos / "moved.png")
    (photos / "empty.png").touch()
    index.refresh()
    assert index.search("red", 50) == [
        hit | {"file_name": str(photos / "moved.png")} for hit in hits
    ]
    assert index.failures == [str(photos / "empty.png")]
