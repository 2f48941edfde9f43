"""Captions for images in memory or on disk."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from ...config import STARTER, get_config
from ...data import CaptionMapper, read_image
from ...data.formats.predictions import output_records
from ...data.media.images import to_pixels
from ...errors import InputError
from ...modeling import DenseCaptioner
from ...storage.files import StrPath
from ..checkpoints import load_model, model_digest
from ..devices import set_precision

AnyImage = StrPath | NDArray[np.uint8] | Image.Image
Results = list[dict[str, Any]]


class CaptionPredictor:
    """Runs either kind of model on paths, PIL images, or RGB arrays (height, width, 3) of uint8.

    An image's results are a list of {"bbox": [x, y, width, height], "score", "caption"}, by falling
    score; from a whole-image captioner, one {"caption"}.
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
    ) -> None:
        """
        Args:
            model: what `get_config` takes, or a `cfg`.
            device: by default the `cfg`'s, which from `get_config` is the best present.
            threshold, top_k: the lowest score and the most regions to keep. By default all that
                the model's config asks for, which is what scoring needs.
            precision: or "bfloat16", or on a CPU "int8". They change the results a little.
        """
        if batch_size < 1 or (top_k is not None and top_k < 1):
            raise InputError("batch_size and top_k must be at least 1.")
        self.cfg = cfg = model.clone() if isinstance(model, CfgNode) else get_config(model)
        cfg.defrost()
        cfg.MODEL.DEVICE = usable_device(device or cfg.MODEL.DEVICE)
        # Never fewer: through TCM, the regions that are not kept still shape the others' captions.
        cfg.TEST.DETECTIONS_PER_IMAGE = max(cfg.TEST.DETECTIONS_PER_IMAGE, top_k or 0)
        self.model = load_model(cfg)
        self._digest = model_digest(cfg, self.model)  # before int8 hides the weights
        self._precision = set_precision(self.model, precision)
        self._mapper = CaptionMapper(cfg, is_train=False)
        self._threshold = threshold
        self._top_k = top_k
        self._batch_size = batch_size

    def __call__(self, image: AnyImage, boxes: ArrayLike | None = None) -> Results:
        """
        Args:
            boxes: (R, 4) as x, y, width, height. All are captioned, as they are and in their order.
        """
        return next(self.each([image], None if boxes is None else [boxes]))

    def each(
        self, images: Iterable[AnyImage], boxes: Iterable[ArrayLike] | None = None
    ) -> Iterator[Results]:
        """The results of many images, in their order. It holds one batch at a time."""
        pairs = zip(images, repeat(None) if boxes is None else boxes, strict=boxes is not None)
        prepared = (self._prepare(*pair) for pair in pairs)
        while batch := list(islice(prepared, self._batch_size)):
            # Padding would make an image's captions depend on the others in its batch.
            by_shape = defaultdict(list)
            for place, mapped in enumerate(batch):
                by_shape[mapped["image"].shape].append(place)
            results: dict[int, Results] = {}
            for places in by_shape.values():
                with self._precision:
                    results.update(zip(places, self._run([batch[p] for p in places]), strict=True))
            yield from (results[place] for place in range(len(batch)))

    def _prepare(self, image: AnyImage, boxes: ArrayLike | None) -> dict[str, Any]:
        mapped = self._mapper.map_pixels({}, _as_pixels(image))
        if boxes is not None:
            if not isinstance(self.model, DenseCaptioner):
                raise InputError("This model captions whole images, so it takes no boxes.")
            mapped["boxes"] = _as_boxes(boxes)
        return mapped

    @torch.inference_mode()
    def _run(self, batch: Sequence[dict[str, Any]]) -> list[Results]:
        if "boxes" not in batch[0]:
            return [
                [r for r in output_records(output) if r.get("score", np.inf) >= self._threshold][
                    : self._top_k
                ]
                for output in self.model(batch)
            ]
        assert isinstance(self.model, DenseCaptioner)
        given = []
        for x in batch:
            corners = np.hstack([x["boxes"][:, :2], x["boxes"][:, :2] + x["boxes"][:, 2:]])
            # What lies far outside shows nothing, and pooling takes time by the box's size.
            sides = np.array([x["width"], x["height"]] * 2)
            seen = Boxes(torch.from_numpy(corners.clip(-sides, 2 * sides)))
            given.append(Instances((x["height"], x["width"]), pred_boxes=seen))
        return [
            [
                r | {"bbox": box}
                for r, box in zip(output_records(output), x["boxes"].tolist(), strict=True)
            ]
            for output, x in zip(self.model.inference(batch, given), batch, strict=True)
        ]


def usable_device(device: str) -> str:
    try:
        torch.empty(0, device=device)
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InputError(
            f'The device "{device}" cannot be used: {str(error).splitlines()[0]}'
        ) from None
    return device


def _as_pixels(image: AnyImage) -> NDArray[np.uint8]:
    if isinstance(image, str | os.PathLike):
        return read_image(image)
    if isinstance(image, Image.Image):
        return to_pixels(image)
    pixels = np.asarray(image)
    channels = pixels.shape[2:]
    if (
        pixels.dtype != np.uint8
        or pixels.ndim < 2
        or not pixels.size
        or channels not in ((), (3,), (4,))
    ):
        raise InputError(
            "An image is a path, a PIL image, or an array (height, width, 3) of uint8. "
            f"This one is {pixels.shape} of {pixels.dtype}."
        )
    return pixels if channels == (3,) else to_pixels(Image.fromarray(pixels))


def _as_boxes(boxes: ArrayLike) -> NDArray[np.float64]:
    try:
        given = np.asarray(boxes, dtype=np.float64)
    except (TypeError, ValueError):
        given = np.full(1, np.nan)
    if given.size and (given.shape[1:] != (4,) or not np.isfinite(given).all()):
        raise InputError("Boxes are a list of [x, y, width, height], in the image's pixels.")
    return given.reshape(-1, 4)
