"""Labels photographs with boxes and phrases, in steps that each resume where they stopped."""

import json
import logging
import os
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.modeling import build_model
from numpy.typing import NDArray
from torch import Tensor

from ....data import CaptionMapper, read_image
from ....data.media.images import ImageError
from ....errors import InputError
from ....modeling import DenseCaptioner, FrozenTrunk
from ....modeling.general.phrase_memory import PhraseBank
from ....modeling.text_tower import TextTower
from ....progress import progress
from ....storage.files import cache_root, digest, write_atomically
from ....structures.boxes import to_corners
from .boxes import BoxFinder, NamedBox
from .lookup import LookupTeacher
from .phrases import embed_phrases

logger = logging.getLogger(__name__)

_PHRASES_A_BOX = 3
_DEV_ONE_IN = 10


def label_photographs(
    cfg: CfgNode,
    photographs: Mapping[str, Sequence[NamedBox]],
    phrases: Sequence[str],
    folder: Path,
    *,
    detector: str,
) -> list[str]:
    """Write `regions.json` and `phrases.safetensors`, and return the files that cannot be read.

    Args:
        cfg: of the model that is to learn the labels. Training reuses the trunk's features.
        photographs: each one's path, and its labelled boxes if it has any.
    """
    if not cfg.MODEL.PHRASE_MEMORY.ENABLED:
        raise InputError("Labelling needs a config with MODEL.PHRASE_MEMORY, such as general's.")
    source, device = cfg.MODEL.PHRASE_MEMORY.TEXT_TOWER, cfg.MODEL.DEVICE
    tower = cache(lambda: TextTower(source, device))
    vectors = embed_phrases(phrases, lambda batch: tower()(batch), folder / "phrase_vectors")
    finder, embedder = BoxFinder(folder / "boxes", detector=detector, device=device), _Embedder(cfg)
    regions, failures = {}, []
    for path in progress(photographs, description="Photographs", unit="image"):
        try:
            pixels = read_image(path)
        except ImageError as error:
            logger.warning("Skipped %s", error)
            failures.append(path)
            continue
        if boxes := finder(path, pixels, photographs[path]):
            regions[path] = pixels.shape[:2], boxes, embedder(pixels, boxes)
    if not regions:
        raise InputError("No photograph has a box, and the detector found none.")

    mean_region = torch.cat([of_boxes for *_, of_boxes in regions.values()]).mean(0)
    bank = PhraseBank(phrases, vectors, mean_region)
    teacher, records = LookupTeacher(bank), []
    for path in progress(regions, description="Captions", unit="image"):
        (height, width), boxes, of_boxes = regions[path]
        labels = zip(boxes, teacher(of_boxes, boxes, _PHRASES_A_BOX), strict=True)
        is_dev = int(digest(os.path.basename(path)), 16) % _DEV_ONE_IN == 0
        records.append(
            {"file_name": os.path.abspath(path), "height": height, "width": width}
            | {"split": "dev" if is_dev else "train"}
            | {
                "regions": [
                    {"bbox": x.bbox, "caption": text} for x, texts in labels for text in texts
                ]
            }
        )
    bank.write(folder / "phrases.safetensors")
    with write_atomically(folder / "regions.json") as stream:
        stream.write(("[\n" + ",\n".join(map(json.dumps, records)) + "\n]\n").encode())
    return failures


class _Embedder:
    """Gives a photograph's boxes the vectors that the model of a config will see."""

    def __init__(self, cfg: CfgNode) -> None:
        self._model: DenseCaptioner = build_model(cfg).eval()
        self._model.add_words(["region"])  # A model without words refuses to run.
        self._mapper = CaptionMapper(cfg, is_train=False)
        for trunk in self._model.parts(FrozenTrunk):
            trunk.cache_in(cache_root() / "features")

    @torch.no_grad()
    def __call__(self, pixels: NDArray[np.uint8], boxes: Sequence[NamedBox]) -> Tensor:
        images, features = self._model.extract_features([self._mapper.map_pixels({}, pixels)])
        scale = np.divide(images.image_sizes[0], pixels.shape[:2])[[1, 0, 1, 0]]
        corners = torch.from_numpy(to_corners([box.bbox for box in boxes]) * scale)
        embedder = self._model.roi_heads.region_embedder
        assert embedder is not None
        return embedder(features, [corners.to(images.tensor)]).cpu()
