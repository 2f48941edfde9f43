import json
import shutil

import cv2
import numpy as np
import pytest
from detectron2.engine import DefaultPredictor
from PIL import Image

from densecap_d2 import CaptionPredictor, DenseCapError, get_config
from densecap_d2.cli import main
from densecap_d2.data import read_image
from densecap_d2.engine.inference.onnx import quantization

from ..helpers import torchrun


@pytest.fixture
def photos(scenes_folder, tmp_path):
    (tmp_path / "photos" / "more").mkdir(parents=True)
    for number, name in enumerate(["0007.png", "dog.png", "more/dog.png", "more/é <b>.PNG"]):
        shutil.copy(scenes_folder / f"{number}.png", tmp_path / "photos" / name)
    (tmp_path / "photos" / "notes.txt").write_text("not an image")
    return tmp_path / "photos"


@pytest.fixture
def predict(demo_run, tmp_path):
    def predict(*arguments, status=0, model=demo_run[0], output=tmp_path / "out"):
        flags = ["--model", str(model), "--output", str(output)]
        assert main(["predict", *map(str, arguments), *flags]) == status
        return json.loads((output / "predictions.json").read_text()) if status != 2 else None

    return predict


@pytest.fixture
def images_run(monkeypatch):
    """The size of each batch that the model is given."""
    sizes, run = [], CaptionPredictor._run
    monkeypatch.setattr(
        CaptionPredictor, "_run", lambda self, batch: sizes.append(len(batch)) or run(self, batch)
    )
    return sizes


def ids_of(predictions):
    return list(dict.fromkeys(p["image_id"] for p in predictions))


def assert_same(predictions, expected):
    assert [r["caption"] for r in predictions] == [r["caption"] for r in expected]
    numbers = ([[*r["bbox"], r["score"]] for r in side] for side in (predictions, expected))
    np.testing.assert_allclose(*numbers, atol=1e-3)


def test_paths_arrays_and_pil_images_give_what_default_predictor_does(demo_run, scenes_folder):
    path, predictor = scenes_folder / "0.png", CaptionPredictor(demo_run[0])
    instances = DefaultPredictor(get_config(demo_run[0]))(cv2.imread(str(path)))["instances"]
    expected = predictor(path)
    assert [r["caption"] for r in expected] == list(instances.pred_captions)
    with Image.open(path) as opened:
        images = [read_image(path), np.zeros((9, 70), np.uint8), opened.convert("RGBA"), str(path)]
    first, _, *others = predictor.each(images)
    for results in (first, *others):
        assert_same(results, expected)
    assert_same(CaptionPredictor(demo_run[0], top_k=2)(path), expected[:2])
    assert_same(CaptionPredictor(demo_run[0], threshold=expected[2]["score"])(path), expected[:3])
    for image, boxes in ((np.zeros((3, 9, 9)), None), (path, [1, 2, 3, 4]), (path, [[1, "a"]])):
        with pytest.raises(DenseCapError):
            predictor(image, boxes)


@pytest.mark.parametrize("cheap", ["int8", "bfloat16"])
def test_less_precision_changes_the_results_a_little(cheap, demo_run, scenes_folder, monkeypatch):
    monkeypatch.setattr(quantization, "MIN_QUANTIZED_WEIGHTS", 1000)
    path, boxes = scenes_folder / "0.png", [[10 * n, 8 * n, 30, 30] for n in range(10)]
    scores = [
        [
            region["score"]
            for region in CaptionPredictor(demo_run[0], device="cpu", precision=name)(path, boxes)
        ]
        for name in ("float32", cheap)
    ]
    assert 0 < np.median(np.abs(np.subtract(*scores))) < 0.02
    with pytest.raises(DenseCapError, match="float16"):
        CaptionPredictor(demo_run[0], precision="float16")


def test_in_less_precision_results_do_not_depend_on_the_batch(demo_run, scenes_folder):
    paths = [scenes_folder / f"{index}.png" for index in range(4)]
    predictor = CaptionPredictor(demo_run[0], device="cpu", precision="bfloat16", batch_size=4)
    assert list(predictor.each(paths)) == list(map(predictor, paths))


def test_a_folder_gives_distinct_ids_and_a_bad_file_is_named_and_skipped(predict, photos, capsys):
    (photos / "broken.jpg").write_bytes(b"\xff\xd8")
    for _ in range(2):  # the second run finds the first one's pictures inside its input
        predictions = predict(photos, "--top-k", 3, "--pictures", status=1, output=photos / "out")
        assert ids_of(predictions) == [7, "dog.png", "more/dog.png", "é <b>"]
    assert len(predictions) == 12
    assert predictions[0].keys() == {"image_id", "file_name", "bbox", "score", "caption"}
    assert len(list((photos / "out" / "pictures").glob("*.jpg"))) == 4
    assert "broken.jpg" in capsys.readouterr().err


def test_an_interrupted_run_keeps_its_results_and_does_only_what_is_left_or_changed(
    predict, photos, tmp_path, monkeypatch, images_run
):
    expected, run = predict(photos, output=tmp_path / "whole"), CaptionPredictor._run
    assert images_run == [4]

    def interrupted(self, batch):
        if len(images_run) == 3:
            raise KeyboardInterrupt
        return run(self, batch)

    with monkeypatch.context() as patch:
        patch.setattr(CaptionPredictor, "_run", interrupted)
        assert ids_of(predict(photos, "--batch-size", 1, status=130)) == [7, "dog.png"]
    with next((tmp_path / "out" / ".progress").glob("*/*")).open("a") as journal:
        journal.write('{"key": "cut sho')
    assert_same(predict(photos), expected)
    shutil.copy(photos / "dog.png", photos / "0007.png")
    assert_same(predict(photos)[:1], [p for p in expected if p["image_id"] == "dog.png"][:1])
    assert len(predict(photos, "--top-k", 1)) == 4
    assert images_run == [4, 1, 1, 2, 1, 4]


def test_given_boxes_come_back_as_they_are_in_their_order(predict, photos, tmp_path, capsys):
    boxes = [[60.25, 60, 30, 30], [0, 0, 0, 0], [-5, 9, 1e6, 20], [60.25, 60, 30, 30]]
    rows = [f"more/dog.png,{','.join(map(str, box))}" for box in boxes] + ["absent.png,1,1,2,2"]
    (tmp_path / "boxes.csv").write_text("\n".join(["file_name,x,y,width,height", *rows]))
    predictions = predict(photos, "--boxes", tmp_path / "boxes.csv", "--top-k", 1)
    assert [p["bbox"] for p in predictions] == boxes
    assert {p["file_name"] for p in predictions} == {str(photos / "more" / "dog.png")}
    assert [bool(p["caption"]) for p in predictions] == [True, False, True, True]
    assert "1 images of" in capsys.readouterr().err


def test_a_video_is_captioned_at_intervals(predict, scenes_folder, tmp_path, capsys):
    path = tmp_path / "clip.avi"
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 4, (128, 128))
    for number in range(12):
        video.write(cv2.imread(str(scenes_folder / f"{number}.png")))
    video.release()
    predictions = predict(path, "--top-k", 1, "--every", 1.25)
    assert [(p["image_id"], p["time"]) for p in predictions] == [
        ("clip@0", 0),
        ("clip@5", 1.25),
        ("clip@10", 2.5),
    ]
    (tmp_path / "empty.mp4").touch()
    assert predict(tmp_path / "empty.mp4", status=1) == []
    assert "empty.mp4" in capsys.readouterr().err


def test_predictions_of_either_kind_can_be_scored(
    predict, acn_run, scenes_folder, tmp_path, warm_meteor, capsys
):
    for kind, model, figure in (("regions", {}, "mAP"), ("captions", {"model": acn_run}, "BLEU1")):
        truth = str(scenes_folder / f"{kind}.json")
        predict(scenes_folder, "--truth", truth, **model)
        assert '"truth":[[' in (tmp_path / "out" / "report.html").read_text()
        capsys.readouterr()
        flags = ["--predictions", str(tmp_path / "out" / "predictions.json"), "--json"]
        assert main(["score", "--truth", truth, *flags]) == 0
        assert json.loads(capsys.readouterr().out)[figure] > 10


def test_ranks_share_the_inputs(predict, demo_run, photos, tmp_path):
    flags = ["--model", demo_run[0], "--output", tmp_path / "ranks"]
    torchrun("-m", "densecap_d2", "predict", photos, *flags)
    journals = (tmp_path / "ranks" / ".progress").glob("*/*")
    assert [len(path.read_text().splitlines()) for path in journals] == [2, 2]
    assert_same(json.loads((tmp_path / "ranks" / "predictions.json").read_text()), predict(photos))


def test_unusable_arguments_end_with_status_2(predict, photos, tmp_path, capsys):
    (tmp_path / "nothing").mkdir()
    for arguments, options, message in [
        ([tmp_path / "absent"], {}, "absent does not exist"),
        ([tmp_path / "nothing"], {}, "holds no image"),
        ([photos, "--device", "cuda:99"], {}, "cuda:99"),
        ([photos], {"model": "scenes/etdc.yaml"}, "MODEL.WEIGHTS is empty"),
        ([photos], {"output": photos / "notes.txt"}, "cannot be written"),
    ]:
        predict(*arguments, status=2, **options)
        assert message in capsys.readouterr().err
