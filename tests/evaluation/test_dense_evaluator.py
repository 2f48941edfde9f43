import json

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.evaluation import COCOEvaluator, DatasetEvaluators, inference_on_dataset
from detectron2.structures import Boxes, BoxMode, Instances
from detectron2.utils.visualizer import Visualizer

from densecap_d2 import Captions, CaptionTrainer, DenseCapError, DenseCaptionEvaluator
from densecap_d2.data import load_dataset, read_image
from densecap_d2.evaluation import scoring_vocabulary
from densecap_d2.structures.boxes import annotation_boxes

from ..helpers import WORDS, tiny_config, tiny_model, train, write_json


def oracle(inputs):
    """A model that knows the truth."""
    outputs = []
    for x in inputs:
        regions = load_dataset("tiny")[x["image_id"]]["annotations"]
        found = Instances(
            (128, 128),
            pred_boxes=Boxes(torch.from_numpy(annotation_boxes(regions, BoxMode.XYXY_ABS))),
        )
        found.scores = torch.linspace(1, 0.5, len(regions))
        found.pred_classes = torch.zeros(len(regions), dtype=torch.long)
        found.pred_captions = Captions(region["caption"] for region in regions)
        outputs.append({"instances": found})
    return outputs


@pytest.fixture
def loader(tiny_scenes):
    return CaptionTrainer.build_test_loader(tiny_config(), "tiny")


def test_the_truth_scores_100_beside_detectron2s_coco_evaluator(loader, warm_meteor, tmp_path):
    both = DatasetEvaluators(
        [DenseCaptionEvaluator("tiny", tmp_path), COCOEvaluator("tiny", output_dir=str(tmp_path))]
    )
    results = inference_on_dataset(oracle, loader, both)
    assert results["bbox"]["AP"] == pytest.approx(100)
    for figure in ("mAP", "detection_mAP", "vocabulary_used", "rare_word_recall"):
        assert results["dense_captions"][figure] == pytest.approx(100)


def test_our_models_output_suits_the_evaluators_and_the_visualizer(loader, warm_meteor, tmp_path):
    model = tiny_model()
    evaluators = [
        DenseCaptionEvaluator("tiny", tmp_path),
        COCOEvaluator("tiny", output_dir=str(tmp_path)),
    ]
    results = inference_on_dataset(model, loader, evaluators)
    saved = json.loads((tmp_path / "predictions.json").read_text())
    assert list(saved[0]) == ["image_id", "file_name", "bbox", "score", "caption"]
    used = {word for record in saved for word in record["caption"].split()}
    assert results["dense_captions"]["vocabulary_used"] == 100 * len(used) / len(WORDS)
    assert 0 <= results["bbox"]["AP"] < 50

    inputs = next(iter(loader))
    pixels = read_image(inputs[0]["file_name"])
    visualizer = Visualizer(pixels, MetadataCatalog.get("tiny"))
    drawn = visualizer.draw_instance_predictions(model(inputs)[0]["instances"]).get_image()
    assert not np.array_equal(drawn, pixels)


def test_plain_dicts_with_corner_boxes_serve_as_the_truth(loader, warm_meteor):
    records = list(load_dataset("tiny"))
    for record in records:
        for region, box in zip(
            record["annotations"],
            annotation_boxes(record["annotations"], BoxMode.XYXY_ABS),
            strict=True,
        ):
            region.update(bbox=box.tolist(), bbox_mode=BoxMode.XYXY_ABS)
    DatasetCatalog.register("plain", lambda: records)
    results = inference_on_dataset(oracle, loader, DenseCaptionEvaluator("plain"))
    assert results["dense_captions"]["mAP"] == pytest.approx(100)


def test_predictions_outlive_a_missing_java(loader, tmp_path, monkeypatch):
    monkeypatch.setenv("DENSECAP_JAVA", str(tmp_path / "java"))
    with pytest.raises(DenseCapError, match=r"(?s)needs Java.*densecap score --truth tiny"):
        inference_on_dataset(oracle, loader, DenseCaptionEvaluator("tiny", tmp_path))
    saved = json.loads((tmp_path / "predictions.json").read_text())
    assert len(saved) == sum(len(record["annotations"]) for record in load_dataset("tiny"))


def test_the_config_chooses_the_protocol_and_where_words_are_counted(loader, warm_meteor, tmp_path):
    def mumbler(inputs):
        outputs = oracle(inputs)
        for output in outputs:
            output["instances"].pred_captions = Captions(["yak yak"] * len(output["instances"]))
        return outputs

    region = {"file_name": "1.jpg", "bbox": [0, 0, 9, 9], "caption": "bus " * 15}
    cfg = tiny_config({"OUTPUT_DIR": str(tmp_path)})
    cfg.TEST.VOCABULARY_FROM = [str(write_json(tmp_path / "train.json", [region]))]
    figures = {}
    for protocol in ("standard", "published"):
        cfg.TEST.PROTOCOL = protocol
        evaluator = CaptionTrainer.build_evaluator(cfg, "tiny")
        figures[protocol] = inference_on_dataset(mumbler, loader, evaluator)
    standard, published = (each["dense_captions"] for each in figures.values())
    assert standard["mAP"] == 0 < 50 < published["mAP"]


def test_a_misspelt_protocol_is_refused_before_any_training(tiny_scenes, tmp_path):
    options = {"TEST.PROTOCOL": "paper", "OUTPUT_DIR": str(tmp_path)}
    with pytest.raises(DenseCapError, match='protocol is "paper"'):
        train(tiny_config(options))
    assert not list(tmp_path.glob("*.pth"))


def test_a_built_in_set_has_its_words_counted_in_all_its_splits(visual_genome):
    splits = [f"vg_v1.2_{split}" for split in ("train", "val", "test")]
    vocabulary = scoring_vocabulary("published", "vg_v1.2_test", [])
    assert vocabulary == scoring_vocabulary("published", "", splits)
    assert MetadataCatalog.get("flickr8k_regions_dev").all_splits == [
        "flickr8k_regions_train",
        "flickr8k_regions_val",
    ]


def test_a_split_of_a_file_has_its_words_counted_in_the_whole_file(tmp_path):
    rows = [
        {"file_name": f"{split}.jpg", "bbox": [0, 0, 9, 9], "caption": text, "split": split}
        for split, text in (("train", "bus " * 14), ("val", "bus" + " yak" * 14))
    ]
    labels = write_json(tmp_path / "labels.json", rows)
    assert scoring_vocabulary("published", f"{labels}:val", []) == {"bus"}
