"""Small models and inputs."""

import json
import socket
import subprocess
import sys
from pathlib import Path

import torch
from detectron2.modeling import build_model
from detectron2.structures import Boxes, Instances

from densecap_d2 import Captions, CaptionTrainer, get_config
from densecap_d2.data import load_dataset
from densecap_d2.modeling.general import PhraseBank
from densecap_d2.structures import ObjectContext

ROOT = Path(__file__).parent.parent
WORDS = ["a", "red", "blue", "ring", "star", "above", "small", "large", "crown"]

TINY = {
    "MODEL.DEVICE": "cpu",
    "MODEL.SMALL_RESNET_WIDTHS": [8, 8, 12, 16, 20],
    "MODEL.FUSION.WIDTH": 8,
    **{f"MODEL.ACN.{part}.WIDTH": 8 for part in ("DEFORMABLE", "CONTEXT", "CRISS_CROSS", "FUSION")},
    "MODEL.LSTM.WIDTH": 16,
    "MODEL.LSTM.ATTENTION_WIDTH": 8,
    "MODEL.SECOND_STAGE.WIDTH": 16,
    "MODEL.ETDC.WIDTH": 16,
    "MODEL.ETDC.FEEDFORWARD_WIDTH": 24,
    "MODEL.ETDC.HEADS": 2,
    "MODEL.DVFH.ENABLED": False,
    "MODEL.RPN.POST_NMS_TOPK_TEST": 30,
    "DATASETS.TRAIN": ("tiny",),
    "DATASETS.TEST": (),
    "SOLVER.IMS_PER_BATCH": 2,
    "SOLVER.MAX_ITER": 4,
    "SOLVER.WARMUP_ITERS": 0,
}


ACN = "scenes/acn.yaml"


def as_list(options):
    return [part for pair in options.items() for part in pair]


def tiny_config(options=None, name="scenes/etdc.yaml"):
    cfg = get_config(name)
    cfg.merge_from_list(as_list(TINY | (options or {})))
    return cfg


def tiny_named_config(scenes, folder):
    """The general model's kind, on one block of a random trunk."""
    labels = str(scenes / "regions.json")
    phrases = sorted({x["caption"] for image in load_dataset(labels) for x in image["annotations"]})
    phrases = [" ".join(phrase.split()[:7]) for phrase in phrases]
    phrases = ["a picture of some shapes on a plain ground"] * 50 + phrases
    vectors = torch.randn(len(phrases), 768, generator=torch.Generator().manual_seed(0))
    bank = PhraseBank(phrases, vectors, torch.zeros(768))
    (folder.parent / f"{folder.name}.safetensors").write_bytes(bank.to_bytes())
    options = {"MODEL.WEIGHTS": "", "MODEL.TIMM.WEIGHTS": "", "MODEL.TIMM.OUT_INDICES": [0]}
    options |= {"MODEL.PHRASE_MEMORY.FILE": str(folder.parent / f"{folder.name}.safetensors")}
    options |= {"MODEL.PHRASE_MEMORY.CAPACITY": 200, "MODEL.PHRASE_MEMORY.WIDTH": 8}
    options |= {"MODEL.PHRASE_MEMORY.PHRASES_PER_IMAGE": 8, "MODEL.VOCABULARY.CAPACITY": 80}
    options |= {"MODEL.NAMES": True, "MODEL.TRUNK.CACHE": False, "TEST.WINDOW_MARGIN": 0.6}
    options |= {f"INPUT.{key}_SIZE_TEST": 64 for key in ("MIN", "MAX")}
    options |= {"INPUT.MIN_SIZE_TRAIN": [64], "INPUT.MAX_SIZE_TRAIN": 64}
    options |= {"MODEL.ANCHOR_GENERATOR.SIZES": [[12, 24]], "TEST.EVIDENCE_WEIGHT": 0.01}
    options |= {"DATASETS.TRAIN": (labels,), "OUTPUT_DIR": str(folder)}
    options |= {"SOLVER.MAX_ITER": 180, "SOLVER.BASE_LR": 0.006}
    return tiny_config(options, "everyday/general.yaml")


def tiny_arguments(options=None, name="scenes/etdc.yaml"):
    """The command line of `tiny_config`."""
    return ["--config-file", name, *map(str, as_list(TINY | (options or {})))]


def tiny_model(options=None, name="scenes/etdc.yaml"):
    model = build_model(tiny_config(options, name)).eval()
    model.embedding.extend(WORDS)
    # At their small starting size the sublayers would leave every caption the same.
    for key, weight in model.named_parameters():
        if "caption_head" in key and "attention" in key and weight.ndim == 2:
            weight.data *= 2
    return model


def train(cfg, resume=False):
    trainer = CaptionTrainer(cfg)
    trainer.resume_or_load(resume=resume)
    trainer.train()
    return trainer


def random_boxes(count, side=64):
    corner = torch.rand(count, 2) * side / 2
    return torch.cat([corner, corner + 4 + torch.rand(count, 2) * (side / 2 - 4)], dim=1)


def random_input(captions=(), size=(64, 64)):
    boxes = Boxes(random_boxes(len(captions), min(size)))
    return {
        "image": torch.randint(256, (3, *size), dtype=torch.uint8),
        "instances": Instances(size, gt_boxes=boxes, gt_captions=Captions(captions)),
    }


def random_objects(names, width=0):
    return ObjectContext(
        random_boxes(len(names)),
        torch.full((len(names),), 0.9),
        tuple(names),
        torch.randn(len(names), width) if width else None,
        torch.randn(width) if width else None,
    )


def write_json(path, value):
    path.write_text(json.dumps(value), encoding="utf-8")
    return path


def torchrun(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert done.returncode == 0, done.stderr
    return done
