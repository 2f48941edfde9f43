"""Gives each family of configs generated data and random weights, so that it needs no download."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from PIL import Image
from torch.nn import functional as F

from densecap_d2 import get_config
from densecap_d2.config import default_config
from densecap_d2.data.datasets.scenes import generate_scene
from densecap_d2.modeling import captions_whole_images
from densecap_d2.modeling.general.phrase_memory import PhraseBank
from densecap_d2.modeling.general.region_embedder import siglip_width

FAMILIES = {
    "paper-resnet": "visual_genome/etdc_r101_vg1.2.yaml",
    "paper-vgg": "visual_genome/etdc_vgg16_vg1.2.yaml",
    "etdc": "visual_genome/etdc.yaml",
    "context": "visual_genome/etdc_context.yaml",
    "fpn": "visual_genome/etdc_fpn.yaml",
    "etdc-acn": "visual_genome/etdc_acn.yaml",
    "general": "visual_genome/general.yaml",
    "general-frozen": "everyday/general.yaml",
    "acn": "coco/acn.yaml",
    "self-critical": "coco/acn_self_critical.yaml",
}

# A picture is a mosaic of scenes, which gives it a photograph's shape and some forty regions.
_ROWS, _COLUMNS = 2, 3
_TRAINING_PICTURES, _TEST_PICTURES = 32, 4

SMALL_IMAGES = {"INPUT.MIN_SIZE_TRAIN": (96,), "INPUT.MAX_SIZE_TRAIN": 144}
_SMALL = SMALL_IMAGES | {
    "INPUT.MIN_SIZE_TEST": 96,
    "INPUT.MAX_SIZE_TEST": 144,
    "MODEL.RESNETS.DEPTH": 50,
    **{f"MODEL.RESNETS.{key}": 8 for key in ("STEM_OUT_CHANNELS", "RES2_OUT_CHANNELS")},
    "MODEL.RESNETS.WIDTH_PER_GROUP": 2,
    "MODEL.FPN.OUT_CHANNELS": 16,
    **{f"MODEL.{part}.WIDTH": 16 for part in ("FUSION", "SECOND_STAGE", "ETDC", "LSTM")},
    **{f"MODEL.ACN.{part}.WIDTH": 8 for part in ("DEFORMABLE", "CONTEXT", "CRISS_CROSS", "FUSION")},
    "MODEL.ETDC.FEEDFORWARD_WIDTH": 16,
    "MODEL.ETDC.HEADS": 2,
    "MODEL.LSTM.ATTENTION_WIDTH": 8,
    "MODEL.LSTM.GRID": 4,
    "MODEL.LSTM.IMAGE_SIZE": 0,
    "MODEL.PHRASE_MEMORY.CAPACITY": 100,
    "MODEL.VOCABULARY.CAPACITY": 200,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 20,
    "SOLVER.IMS_PER_BATCH": 2,
    "DATALOADER.NUM_WORKERS": 0,
}
_SMALL_CLASSIFIER = {
    "MODEL.OBJECTS.CLASSIFIER": "test_resnet",
    "MODEL.OBJECTS.CLASSIFIER_WIDTH": 96,
}
# It stands in for the frozen detector where a predictor is given an image alone.
_DETECTOR = {
    "MODEL.DEVICE": "cpu",
    "MODEL.PIXEL_STD": [57.0] * 3,
    "MODEL.BACKBONE.NAME": "build_small_resnet_backbone",
    "MODEL.RESNETS.NORM": "BN",
    "MODEL.RPN.POST_NMS_TOPK_TEST": 20,
    "MODEL.ROI_HEADS.NAME": "StandardROIHeads",
    "MODEL.ROI_BOX_HEAD.NAME": "FastRCNNConvFCHead",
    "MODEL.ROI_BOX_HEAD.NUM_FC": 1,
    "MODEL.ROI_BOX_HEAD.FC_DIM": 16,
    "DATASETS.TRAIN": ("coco_2017_train",),  # Only its classes' names are read.
    "INPUT.MIN_SIZE_TEST": 96,
}


def changed(cfg: CfgNode, options: dict[str, Any]) -> CfgNode:
    """Return a copy of `cfg` with these values of dotted keys."""
    cfg = cfg.clone()
    cfg.merge_from_list([part for pair in options.items() for part in pair])
    return cfg


def family_config(family: str, folder: Path, *, small: bool) -> CfgNode:
    """Write a family's inputs into `folder`, and return its config for a short run on them.

    Args:
        small: narrow the model and shrink the images, so that a CPU takes seconds.
    """
    cfg = get_config(FAMILIES[family])
    kind = "captions" if captions_whole_images(cfg) else "regions"
    phrases = _write_pictures(folder / "train", seed=1, count=4 if small else _TRAINING_PICTURES)
    _write_pictures(folder / "test", seed=2, count=1 if small else _TEST_PICTURES)
    options = {
        "OUTPUT_DIR": str(folder / "run"),
        "DATASETS.TRAIN": (str(folder / "train" / f"{kind}.json"),),
        "DATASETS.TEST": (str(folder / "test" / f"{kind}.json"),),
        "MODEL.WEIGHTS": "",
        "MODEL.TIMM.WEIGHTS": "",
        "MODEL.PIXEL_STD": [57.0] * 3,
        "MODEL.VOCABULARY.MIN_COUNT": 1,
        "MODEL.DVFH.WARMUP_ITERS": 0,
        "MODEL.OBJECTS.DETECTIONS": "{images}/objects.json",
        "MODEL.OBJECTS.CLASSIFIER_WEIGHTS": "",
        # The rate is constant, and as low as in the warm-up with which a real run starts.
        "SOLVER.BASE_LR": cfg.SOLVER.BASE_LR / 10,
        "SOLVER.LR_SCHEDULER_NAME": "WarmupMultiStepLR",
        "SOLVER.STEPS": (),
        "SOLVER.WARMUP_ITERS": 0,
        "SOLVER.PLATEAU.DECAY_AFTER": 0,
        "SOLVER.PLATEAU.STOP_AFTER": 0,
    }
    if cfg.MODEL.OBJECTS.IN_ENCODER:
        options |= _write_detector(folder)
    if cfg.MODEL.PHRASE_MEMORY.ENABLED:
        vectors = F.normalize(torch.randn(len(phrases), siglip_width(cfg.MODEL.TIMM.NAME)))
        bank = PhraseBank(phrases, vectors, vectors.mean(0))
        (folder / "phrases.safetensors").write_bytes(bank.to_bytes())
        options["MODEL.PHRASE_MEMORY.FILE"] = str(folder / "phrases.safetensors")
    if small:
        options |= _SMALL | (_SMALL_CLASSIFIER if cfg.MODEL.OBJECTS.CLASSIFIER else {})
    return changed(cfg, options)


def _write_pictures(folder: Path, *, seed: int, count: int) -> list[str]:
    """Write pictures with their regions, captions and objects, and return the distinct phrases."""
    folder.mkdir(parents=True)
    images, regions, captions, objects = [], [], [], []
    for image in range(count):
        scenes = [
            generate_scene(seed, image * _ROWS * _COLUMNS + n) for n in range(_ROWS * _COLUMNS)
        ]
        side = len(scenes[0].pixels)
        pixels = np.zeros((_ROWS * side, _COLUMNS * side, 3), np.uint8)
        for scene, (row, column) in zip(scenes, np.ndindex(_ROWS, _COLUMNS), strict=True):
            top, left = row * side, column * side
            pixels[top : top + side, left : left + side] = scene.pixels
            shift = np.array([left, top, 0, 0])
            regions += [
                {"image_id": image, "bbox": (shift + box).tolist(), "caption": phrase}
                for box, phrase in scene.regions
            ]
            objects += [
                {"image_id": image, "bbox": (shift + thing.box).tolist(), "score": 1.0}
                | {"category_name": thing.kind}
                for thing in scene.things
            ]
        captions += [{"image_id": image, "caption": scene.captions[0]} for scene in scenes[:5]]
        Image.fromarray(pixels).save(folder / f"{image}.jpg", quality=95)
        height, width, _ = pixels.shape
        images.append({"id": image, "file_name": f"{image}.jpg", "height": height, "width": width})
    (folder / "objects.json").write_text(json.dumps(objects))
    for name, annotations in (("regions.json", regions), ("captions.json", captions)):
        (folder / name).write_text(json.dumps({"images": images, "annotations": annotations}))
    return sorted({str(region["caption"]) for region in regions})


def _write_detector(folder: Path) -> dict[str, Any]:
    cfg = changed(default_config(), _DETECTOR)
    (folder / "detector.yaml").write_text(cfg.dump())
    torch.save({"model": build_model(cfg).state_dict()}, folder / "detector.pth")
    return {
        "MODEL.OBJECTS.DETECTOR": str(folder / "detector.yaml"),
        "MODEL.OBJECTS.DETECTOR_WEIGHTS": str(folder / "detector.pth"),
        "MODEL.OBJECTS.MIN_SCORE": 0.0,
    }
