"""Measures models with random weights, on the work that a trained one does on Visual Genome."""

import argparse
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage
from PIL import Image
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode
from torchvision.ops import deform_conv2d

from densecap_d2 import CaptionTrainer
from densecap_d2.cli.common import config_from
from densecap_d2.data import CaptionMapper
from densecap_d2.decoding import greedy_search
from densecap_d2.engine.devices import device_for, fit_to_machine, precision_of
from densecap_d2.errors import InputError
from densecap_d2.layers import DeformableConv, tune_for_cpu
from densecap_d2.modeling import Captioner, DenseCaptioner, ETDCCaptionHead, ImageCaptioner, Regions
from densecap_d2.modeling.etdc.decoder import Decoder, EncodedRegions
from densecap_d2.structures.boxes import to_corners
from densecap_d2.text import END, FIRST_WORD

from .measure import (
    Figures,
    in_new_process,
    matrix_product_rate,
    median_seconds,
    now,
    peak_mib,
    stage_shares,
)

HEIGHT, WIDTH = 480, 720
VOCABULARY, WORDS, REGIONS, CAPTIONS = 10_629, 16, 100, 32


def inference(args: argparse.Namespace) -> Figures:
    """Time one image, with every region decoded for 16 words."""
    cfg = _config(args)
    model = _model(cfg).eval()
    image = CaptionMapper(cfg, is_train=False).map_pixels({}, _photo(HEIGHT, WIDTH))
    device_for(args.runtime, args.device)

    def work() -> None:
        with torch.no_grad(), precision_of(model.device, args.precision)():
            model([image])

    if args.runtime == "onnx":
        figures = _inference_in_onnx(model, cfg, args)
    else:
        figures = {"seconds_per_image": median_seconds(work, args.repeats), "peak_mib": peak_mib()}
        figures |= _work_done(model, image) | stage_shares(work, _stages(model))
    if args.precision != "float32":
        return figures
    # The counter does not know oneDNN's own operators.
    with FlopCounterMode(display=False) as counter, torch.backends.mkldnn.flags(enabled=False):
        work()
    seconds = figures["seconds_per_image"]
    operations, rate = counter.get_total_flops(), matrix_product_rate(args.device, args.repeats)
    return figures | {
        "gflop": operations / 1e9,
        "matrix_product_gflops": rate / 1e9,
        "share_of_matrix_product_rate": operations / seconds / rate,
    }


@torch.no_grad()
def decoder(args: argparse.Namespace) -> Figures:
    """Time the decoder alone, with and without its key/value cache."""
    model = _dense(_model(_config(args)).eval())
    head, device = model.roi_heads.caption_head, model.device
    images, features = model.extract_features([{"image": torch.randint(256, (3, HEIGHT, WIDTH))}])
    assert isinstance(head, ETDCCaptionHead), "This job times ETDC's decoder."
    boxes = torch.from_numpy(to_corners(_boxes(REGIONS))).float().to(device)
    maps = [features[name] for name in model.roi_heads.in_features]
    regions = head.encode(Regions(maps, [boxes], images.image_sizes))

    def uncached() -> Tensor:
        return greedy_search(
            _Uncached(head.decoder, regions), REGIONS, max_words=WORDS, device=device
        ).tokens

    cached_seconds = median_seconds(lambda: head.search(regions), args.repeats)
    uncached_seconds = median_seconds(uncached, args.repeats)
    return {
        "cached_seconds": cached_seconds,
        "uncached_seconds": uncached_seconds,
        "ratio": uncached_seconds / cached_seconds,
        "same_captions": uncached().equal(head.search(regions).tokens),
    }


def training(args: argparse.Namespace) -> Figures:
    """Time one step on one image with 32 captions, fed by the real loader."""
    cfg, random = _config(args), np.random.RandomState(0)
    cfg.merge_from_list(["SOLVER.IMS_PER_BATCH", 1, "INPUT.MIN_SIZE_TRAIN", (HEIGHT,)])
    cfg.DATALOADER.NUM_WORKERS = 0  # nothing hides the time that reading takes
    model = _model(cfg).train()
    regions = [
        {
            "caption": " ".join(
                f"w{n}" for n in random.randint(VOCABULARY - FIRST_WORD, size=WORDS - 1)
            )
        }
        | ({"bbox": box} if isinstance(model, DenseCaptioner) else {})
        for box in _boxes(CAPTIONS).tolist()
    ]
    with tempfile.TemporaryDirectory() as folder, EventStorage():
        Image.fromarray(_photo(HEIGHT, WIDTH)).save(f"{folder}/1.jpg")
        Path(folder, "regions.json").write_text(json.dumps([{"id": 1, "regions": regions}]))
        cfg.DATASETS.TRAIN = (f"{folder}/regions.json",)
        batches = iter(CaptionTrainer.build_train_loader(cfg))
        optimizer, waits = CaptionTrainer.build_optimizer(cfg, model), []

        def step() -> None:
            start, batch = now(), next(batches)
            waits.append(now() - start)
            optimizer.zero_grad()
            sum(model(batch).values()).backward()
            optimizer.step()

        seconds = median_seconds(step, args.repeats)
    waiting = float(np.median(waits)) / seconds
    return {"seconds_per_step": seconds, "share_waiting_for_data": waiting, "peak_mib": peak_mib()}


def scaling(args: argparse.Namespace) -> Figures:
    """Time a file to its captions, for 10 to 1,000 regions and for 1 and 12 megapixels."""
    figures: Figures = {}
    with tempfile.TemporaryDirectory() as folder:
        for megapixels, regions in ((1, 10), (1, 100), (1, 1000), (12, 100)):
            height, path = round((megapixels * 1e6 / 1.5) ** 0.5), f"{folder}/{megapixels}.jpg"
            Image.fromarray(_photo(height, round(1.5 * height))).save(path)
            measured = in_new_process(_from_file, args, path, regions)
            figures |= {f"{megapixels}_mp_{regions}_regions_{k}": v for k, v in measured.items()}
    return figures


def deformable(args: argparse.Namespace) -> Figures:
    """Time one of ACN's deformable layers forward and backward, beside a plain convolution."""
    layer = DeformableConv(512, 512).to(args.device)
    nn.init.normal_(layer.offsets.weight, std=0.02)
    maps = torch.randn(2, 32, 32, 512, device=args.device).permute(0, 3, 1, 2).requires_grad_()
    kinds = {
        "plain": lambda: nn.Conv2d.forward(layer, maps),
        "ours": lambda: layer(maps),
        "torchvision": lambda: deform_conv2d(
            maps, layer.offsets(maps), layer.weight, padding=(1, 1)
        ),
    }
    upstream = torch.randn_like(maps)
    seconds = {}
    for name, forward in kinds.items():
        seconds[name] = median_seconds(lambda: forward().backward(upstream), args.repeats)  # noqa: B023
    ratios = {f"{name}_ratio": seconds[name] / seconds["plain"] for name in ("ours", "torchvision")}
    return {f"{name}_seconds": value for name, value in seconds.items()} | ratios


class _Uncached:
    """Reads the whole caption again for each word."""

    def __init__(self, decoder: Decoder, regions: EncodedRegions) -> None:
        self._decoder = decoder
        self._regions = regions
        self.state: Sequence[Tensor] = []

    def advance(self, tokens: Tensor) -> Tensor:
        self.state = [*self.state, tokens]
        return self._decoder(torch.stack(self.state, dim=1), self._regions)[:, -1]

    def logits(self, states: Tensor) -> Tensor:
        return self._decoder.embedding.logits(states)

    def reorder(self, parents: Tensor) -> None:
        self.state = [tokens[parents] for tokens in self.state]


def _inference_in_onnx(model: Captioner, cfg: CfgNode, args: argparse.Namespace) -> Figures:
    from densecap_d2.engine.inference.onnx.export import to_onnx

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(to_onnx(model, cfg, args.precision))
        return in_new_process(_run_onnx, path, args.threads, args.repeats)


def _run_onnx(path: Path, threads: int, repeats: int) -> Figures:
    """Time an exported model, whose work includes resizing, and count what it wrote."""
    from densecap_d2.engine.inference.onnx.runtime import OnnxCaptioner

    torch.set_num_threads(threads)
    captioner, pixels = OnnxCaptioner(path), _photo(HEIGHT, WIDTH)
    seconds = median_seconds(lambda: captioner(pixels), repeats)
    captions = [region["caption"] for region in captioner(pixels)]
    done = {"regions": len(captions), "words": len(" ".join(captions).split())}
    return {"seconds_per_image": seconds, "peak_mib": peak_mib()} | done


def _config(args: argparse.Namespace) -> CfgNode:
    cfg = config_from(args)
    cfg.merge_from_list(["MODEL.DEVICE", args.device, "MODEL.VOCABULARY.MAX_WORDS", WORDS])
    cfg.merge_from_list(["TEST.DETECTIONS_PER_IMAGE", REGIONS, "MODEL.DVFH.ENABLED", False])
    cfg.MODEL.TIMM.WEIGHTS = ""
    cfg.MODEL.PIXEL_STD = [57.0] * 3
    cfg.MODEL.OBJECTS.MIN_SCORE = 0.0  # a detector finds nothing in noise
    return fit_to_machine(cfg)


def _model(cfg: CfgNode) -> Captioner:
    model: Captioner = build_model(cfg)
    tune_for_cpu(model)
    model.add_words(f"w{number}" for number in range(VOCABULARY - FIRST_WORD))
    model.embedding.weight.data[END] = 0  # it is never the likeliest, so no caption ends early
    damp_residual_branches(model)
    return model


def damp_residual_branches(model: Captioner) -> None:
    """Keep a random ResNet's maps from overflowing, as a trained one's frozen norms do."""
    for name, scale in model.named_buffers():
        if name.endswith("conv3.norm.weight"):
            scale.mul_(0.1)


def _dense(model: Captioner) -> DenseCaptioner:
    if not isinstance(model, DenseCaptioner):
        raise InputError("This job needs the config of a dense captioner.")
    return model


def _stages(model: Captioner) -> dict[str, tuple[object, str]]:
    stages: dict[str, tuple[object, str]] = {"backbone": (model.backbone, "forward")}
    if hasattr(model.backbone, "trunk"):
        stages["trunk_alone"] = model.backbone, "run_trunk"
    if isinstance(model, DenseCaptioner):
        heads = model.roi_heads
        stages |= {
            "objects": (model, "_objects"),
            "rpn": (model.proposal_generator, "forward"),
            "second_stage": (heads, "detect"),
            "encoder": (heads.caption_head, "encode"),
            "decoder": (heads.caption_head, "search"),
        }
    elif isinstance(model, ImageCaptioner):
        stages |= {"lstms": (model.decoder, "step"), "word_scores": (model.embedding, "logits")}
    return stages


@torch.no_grad()
def _work_done(model: Captioner, image: dict[str, Any]) -> Figures:
    """Count the work, so that a figure cannot come from less than it claims."""
    if isinstance(model, ImageCaptioner):
        return {"words": len(model([image])[0]["caption"].split())}
    proposals, _ = _dense(model).proposal_generator(*model.extract_features([image]), None)
    captions = model([image])[0]["instances"].pred_captions
    words = sum(len(caption.split()) for caption in captions)
    done = {"proposals": len(proposals[0]), "regions": len(captions), "words": words}
    objects = _dense(model)._objects([image])
    return done if objects is None else done | {"objects": len(objects[0].boxes)}


def _from_file(args: argparse.Namespace, path: str, regions: int) -> Figures:
    torch.set_num_threads(args.threads)
    cfg = _config(args)
    cfg.merge_from_list(
        ["TEST.DETECTIONS_PER_IMAGE", regions, "MODEL.ROI_HEADS.NMS_THRESH_TEST", 1.0]
    )
    model, mapper = _dense(_model(cfg).eval()), CaptionMapper(cfg, is_train=False)
    seconds = median_seconds(lambda: model([mapper({"file_name": path})]), args.repeats)
    return {"seconds": seconds, "peak_mib": peak_mib()}


def _photo(height: int, width: int) -> np.ndarray:
    """Return smooth noise, which takes about as long to decode as a photograph."""
    noise = np.random.RandomState(0).randint(256, size=(height // 4, width // 4, 3), dtype=np.uint8)
    return np.asarray(Image.fromarray(noise).resize((width, height)))


def _boxes(count: int) -> np.ndarray:
    """Return random boxes as x, y, width, height."""
    return np.random.RandomState(0).uniform(20, [WIDTH / 2, HEIGHT / 2] * 2, size=(count, 4))
