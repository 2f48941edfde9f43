"""Captions images that are in memory or on disk."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat, zip_longest
from typing import Any, TypeAlias

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from ...config import STARTER
from ...data import CaptionMapper, read_image
from ...data.formats.predictions import output_records
from ...data.media.images import ImageError, to_pixels
from ...errors import InputError
from ...modeling import DenseCaptioner, captions_whole_images
from ...storage.files import StrPath
from ...structures.boxes import to_corners, to_xywh
from ..checkpoints import load_model, model_config, model_digest
from ..devices import device_for, set_precision

AnyImage = StrPath | bytes | NDArray[np.uint8] | Image.Image
AnyBoxes: TypeAlias = ArrayLike | Boxes | Instances
Results = list[dict[str, Any]]

_NONE_LEFT: Any = object()


class CaptionPredictor:
    """Runs either kind of model on paths, encoded bytes, PIL images, or RGB arrays of uint8.

    An image's results are a list of {"bbox": [x, y, width, height], "score", "caption"}, by falling
    score; from a whole-image captioner, one {"caption"}. Several threads may call one predictor.
    """

    def __init__(
        self,
        model: StrPath | CfgNode = STARTER,
        *,
        device: str | None = None,
        threshold: float = 0.0,
        top_k: int | None = None,
        batch_size: int = 4,
        precision: str = "float32",
        trunk: StrPath | None = None,
        runtime: str = "torch",
    ) -> None:
        """Load the model.

        Args:
            model: what `get_config` takes, or a `cfg`.
            device: by default the `cfg`'s, which from `get_config` is the best present.
            threshold, top_k: the lowest score and the most regions to keep. By default all that
                the model's config asks for, which is what scoring needs.
            precision: or "bfloat16", or on a CPU "int8". They change the results a little.
            trunk: a folder with the model's public trunk, in place of downloading it.
            runtime: or "onnx", which exports the model once and runs it with ONNX Runtime, on the
                CPU. There is then no `model` attribute, and no "bfloat16".
        """
        if batch_size < 1 or (top_k is not None and top_k < 1):
            raise InputError("batch_size and top_k must be at least 1.")
        self.cfg = cfg = model_config(model, device=device_for(runtime, device), trunk=trunk)
        # Never fewer: through TCM, the regions that are not kept still shape the others' captions.
        cfg.TEST.DETECTIONS_PER_IMAGE = max(cfg.TEST.DETECTIONS_PER_IMAGE, top_k or 0)
        self._onnx = None
        if runtime == "onnx":
            from .onnx.cache import cached_captioner, export_digest

            self._digest = export_digest(cfg, precision)
            self._onnx = cached_captioner(cfg, precision, self._digest)
        else:
            self.model = load_model(cfg)
            self._digest = model_digest(cfg, self.model)  # int8 is about to hide the weights.
            self._precision = set_precision(self.model, precision)
            self._mapper = CaptionMapper(cfg, is_train=False)
        # In less precision, a CPU's rounding would depend on the other images of a batch.
        if self._onnx or (precision != "float32" and self.model.device.type == "cpu"):
            batch_size = 1
        self._threshold = threshold
        self._top_k = top_k
        self._batch_size = batch_size

    def __call__(self, image: AnyImage, boxes: AnyBoxes | None = None) -> Results:
        """Return the results of one image.

        Args:
            boxes: to caption, all of them, as they are and in their order. An array (R, 4) holds
                x, y, width, height. detectron2's `Boxes` and `Instances` hold corners.
        """
        if isinstance(image, list | tuple | Iterator):
            raise InputError("This takes one image. For several, use predictor.each(images).")
        return self._run_batch([self._prepare(image, boxes)])[0]

    def each(
        self, images: Iterable[AnyImage], boxes: Iterable[AnyBoxes] | None = None
    ) -> Iterator[Results]:
        """Yield the results of many images in their order, holding one batch at a time.

        An image that cannot be used raises an error with its index, after all results before it.
        """
        if isinstance(images, str | bytes | os.PathLike | Image.Image):
            raise InputError("This takes several images. For one, use predictor(image).")
        pairs: Iterable[Any] = zip(images, repeat(None))
        if boxes is not None:
            pairs = zip_longest(images, boxes, fillvalue=_NONE_LEFT)
        batch: list[dict[str, Any]] = []
        for index, (image, its_boxes) in enumerate(pairs):
            try:
                if image is _NONE_LEFT or its_boxes is _NONE_LEFT:
                    raise InputError("There are not as many lists of boxes as there are images.")
                batch.append(self._prepare(image, its_boxes))
            except InputError as error:
                yield from self._run_batch(batch)
                error.args = (f"images[{index}]: {error}",)
                raise
            if len(batch) == self._batch_size:
                yield from self._run_batch(batch)
                batch = []
        yield from self._run_batch(batch)

    def _prepare(self, image: AnyImage, boxes: AnyBoxes | None) -> dict[str, Any]:
        pixels = _as_pixels(image)
        mapped: dict[str, Any] = {"image": pixels, "height": len(pixels), "width": pixels.shape[1]}
        if not self._onnx:  # An exported model resizes for itself.
            mapped = self._mapper.map_pixels({}, pixels)
        if boxes is not None:
            if captions_whole_images(self.cfg):
                raise InputError("This model captions whole images, so it takes no boxes.")
            mapped["boxes"] = _as_xywh(boxes, mapped["height"], mapped["width"])
        return mapped

    @torch.inference_mode()
    def _run_batch(self, batch: Sequence[dict[str, Any]]) -> list[Results]:
        # Padding would make an image's captions depend on the others in its batch.
        alike = defaultdict(list)
        for place, mapped in enumerate(batch):
            alike[mapped["image"].shape, "boxes" in mapped].append(place)
        results: dict[int, Results] = {}
        for places in alike.values():
            results.update(zip(places, self._run([batch[place] for place in places]), strict=True))
        return [results[place] for place in range(len(batch))]

    def _run(self, batch: Sequence[dict[str, Any]]) -> list[Results]:
        """Return the results of images that all come with boxes, or all without."""
        corners = [_corners(x) for x in batch if "boxes" in x]
        if self._onnx:
            outputs = [self._onnx(batch[0]["image"], *corners)]
        else:
            outputs = self._run_model(batch, corners)
        if corners:
            return [
                [r | {"bbox": box} for r, box in zip(records, x["boxes"].tolist(), strict=True)]
                for records, x in zip(outputs, batch, strict=True)
            ]
        return [
            [r for r in records if r.get("score", np.inf) >= self._threshold][: self._top_k]
            for records in outputs
        ]

    def _run_model(
        self, batch: Sequence[dict[str, Any]], corners: Sequence[NDArray[np.float64]]
    ) -> list[Results]:
        with self._precision():
            if not corners:
                return list(map(output_records, self.model(batch)))
            assert isinstance(self.model, DenseCaptioner)
            given = [
                Instances((x["height"], x["width"]), pred_boxes=Boxes(torch.from_numpy(boxes)))
                for x, boxes in zip(batch, corners, strict=True)
            ]
            return list(map(output_records, self.model.inference(batch, given)))


def _corners(mapped: dict[str, Any]) -> NDArray[np.float64]:
    # What lies far outside shows nothing, and pooling takes time by the box's size.
    sides = np.array([mapped["width"], mapped["height"]] * 2)
    return to_corners(mapped["boxes"]).clip(-sides, 2 * sides)


def _as_pixels(image: AnyImage) -> NDArray[np.uint8]:
    if isinstance(image, bytearray | memoryview):
        image = bytes(image)
    if isinstance(image, str | os.PathLike | bytes):
        return read_image(image)
    if isinstance(image, Image.Image):
        try:
            return to_pixels(image)
        except (OSError, ValueError) as error:  # Pillow decodes a file only now.
            raise ImageError(f"The PIL image cannot be read ({error}).") from None
    pixels = np.asarray(image, dtype=object if isinstance(image, list | tuple) else None)
    channels = pixels.shape[2:]
    is_image = pixels.dtype == np.uint8 and pixels.ndim >= 2 and channels in ((), (3,), (4,))
    if not (is_image and pixels.size):
        raise InputError(
            "An image is a path, encoded bytes, a PIL image, or an array (height, width, 3) of "
            f"uint8. This one is {pixels.shape} of {pixels.dtype}."
        )
    return pixels if channels == (3,) else to_pixels(Image.fromarray(pixels))


def _as_xywh(boxes: AnyBoxes, height: int, width: int) -> NDArray[np.float64]:
    """Return (R, 4) in the pixels of an image of this size."""
    if isinstance(boxes, Instances):
        names = [name for name in ("pred_boxes", "gt_boxes", "proposal_boxes") if boxes.has(name)]
        if not names:
            raise InputError("The Instances have no pred_boxes, gt_boxes or proposal_boxes.")
        scale = [width / boxes.image_size[1], height / boxes.image_size[0]] * 2
        return _as_xywh(boxes.get(names[0]), height, width) * scale
    if isinstance(boxes, Boxes) and boxes.tensor.shape[1] == 4:
        boxes = to_xywh(boxes.tensor.tolist())
    try:
        given = np.asarray(boxes, dtype=np.float64)
    except (NotImplementedError, TypeError, ValueError):
        given = np.full(1, np.nan)
    if given.size and (given.shape[1:] != (4,) or not np.isfinite(given).all()):
        raise InputError(
            "Boxes are a list of [x, y, width, height] in the image's pixels, or detectron2's "
            "Boxes or Instances."
        )
    return given.reshape(-1, 4)
