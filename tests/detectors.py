"""Real detectors and classifiers of each kind, small and with random weights, saved to files."""

import pytest
import safetensors.torch
import timm
import torch
from detectron2.config import get_cfg
from detectron2.modeling import build_model

from densecap_d2 import add_densecap_config

FASTER_RCNN = """
MODEL:
  DEVICE: cpu
  BACKBONE: {NAME: build_small_resnet_backbone}
  RESNETS: {NORM: BN, OUT_FEATURES: [res4]}
  PIXEL_STD: [57.0, 57.0, 57.0]
  RPN: {POST_NMS_TOPK_TEST: 10}
  ROI_HEADS: {NAME: StandardROIHeads}
  ROI_BOX_HEAD: {NAME: FastRCNNConvFCHead, NUM_FC: 1, FC_DIM: 16, POOLER_RESOLUTION: 2}
DATASETS: {TRAIN: [coco_2017_train]}
INPUT: {MIN_SIZE_TEST: 96}
"""


def detectron2_detector(folder):
    (folder / "detector.yaml").write_text(FASTER_RCNN)
    cfg = get_cfg()
    add_densecap_config(cfg)
    cfg.merge_from_file(folder / "detector.yaml")
    torch.save({"model": build_model(cfg).state_dict()}, folder / "detector.pth")
    return {
        "MODEL.OBJECTS.DETECTOR": str(folder / "detector.yaml"),
        "MODEL.OBJECTS.DETECTOR_WEIGHTS": str(folder / "detector.pth"),
        "MODEL.OBJECTS.DETECTIONS": "",
        "MODEL.OBJECTS.MIN_SCORE": 0.0,
    }


def hugging_face_detector(folder):
    transformers = pytest.importorskip("transformers")
    shape = transformers.YolosConfig(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        image_size=[64, 64],
        num_detection_tokens=6,
        initializer_range=0.5,
        id2label={0: "N/A", 1: "teddy bear", 2: "kite"},
    )
    transformers.YolosForObjectDetection(shape).save_pretrained(folder / "detector")
    transformers.DetrImageProcessor(do_pad=False).save_pretrained(folder / "detector")
    return {
        "MODEL.OBJECTS.DETECTOR": str(folder / "detector"),
        "MODEL.OBJECTS.DETECTOR_SIZE": 64,
        "MODEL.OBJECTS.DETECTIONS": "",
        "MODEL.OBJECTS.MIN_SCORE": 0.0,
    }


def classifier(folder, name="test_resnet"):
    model = timm.create_model(name)
    safetensors.torch.save_model(model, folder / "classifier.safetensors")
    return {
        "MODEL.OBJECTS.CLASSIFIER": name,
        "MODEL.OBJECTS.CLASSIFIER_WEIGHTS": str(folder / "classifier.safetensors"),
        "MODEL.OBJECTS.CLASSIFIER_WIDTH": model.num_features,
    }
