"""Labels photographs with boxes and phrases, in steps that each resume where they stopped."""

import json
import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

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
from ....modeling.etdc.phrase_memory import PhraseBank
from ....modeling.text_tower import TextTower
from ....progress import progress
from ....storage.files import cache_root, digest, write_atomically
from ....structures.boxes import to_corners
from .boxes import BoxFinder, NamedBox, find_backgrounds
from .captions import Teacher
from .evidence import Evidence, WordDirections, grid_cells
from .lookup import PhraseLookup
from .phrases import embed_phrases
from .usage import Usage

logger = logging.getLogger(__name__)

Pixels = NDArray[np.uint8]

_DEV_ONE_IN = 10
_SAMPLE = 400  # So many photographs are enough to find the mean region.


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
        phrases: all show how nouns are used, and the first also fill the model's memory.
    """
    if not cfg.MODEL.PHRASE_MEMORY.ENABLED:
        raise InputError("Labelling needs a config with MODEL.PHRASE_MEMORY, such as general's.")
    source, device = cfg.MODEL.PHRASE_MEMORY.TEXT_TOWER, cfg.MODEL.DEVICE
    tower = cache(lambda: TextTower(source, device))
    stored = phrases[: cfg.MODEL.PHRASE_MEMORY.CAPACITY]
    vectors = embed_phrases(stored, lambda batch: tower()(batch), folder / "phrase_vectors")
    words, usage = WordDirections(stored, vectors), Usage(phrases)
    finder, embedder = BoxFinder(folder / "boxes", detector=detector, device=device), _Embedder(cfg)
    failures: list[str] = []

    def boxed(paths: Sequence[str], step: str) -> Iterator[tuple[str, Pixels, list[NamedBox]]]:
        for path in progress(paths, description=step, unit="image"):
            try:
                pixels = read_image(path)
            except ImageError as error:
                if path not in failures:
                    logger.warning("Skipped %s", error)
                    failures.append(path)
            else:
                yield path, pixels, finder(path, pixels, photographs[path])

    paths = list(photographs)
    sample = [
        embedder.for_photograph(pixels)(to_corners([box.bbox for box in boxes]))
        for _, pixels, boxes in boxed(paths[:: 1 + len(paths) // _SAMPLE], "Mean region")
        if boxes
    ]
    if not sample:
        raise InputError("The photographs have no box, and the detector found none.")
    bank = PhraseBank(stored, vectors, torch.cat(sample).mean(0))
    lookup, records = PhraseLookup(bank), []
    for path, pixels, boxes in boxed(paths, "Photographs"):
        height, width = pixels.shape[:2]
        embed, cells = embedder.for_photograph(pixels), grid_cells(height, width)
        evidence = Evidence(words, pixels, embed(cells.reshape(-1, 4)).view(*cells.shape[:2], -1))
        if not (boxes := boxes + find_backgrounds(evidence, boxes)):
            continue
        teacher = Teacher(lookup, usage, evidence)
        captions = teacher(boxes, embed(to_corners([box.bbox for box in boxes])))
        labels = zip(boxes, captions, strict=True)
        regions = [{"bbox": box.bbox, "caption": text} for box, texts in labels for text in texts]
        is_dev = int(digest(os.path.basename(path)), 16) % _DEV_ONE_IN == 0
        image = {"file_name": os.path.abspath(path), "height": height, "width": width}
        records.append(image | {"split": "dev" if is_dev else "train", "regions": regions})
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
    def for_photograph(self, pixels: Pixels) -> Callable[[NDArray[Any]], Tensor]:
        """Run the trunk, and return a function from corners (R, 4) to vectors (R, F)."""
        images, features = self._model.extract_features([self._mapper.map_pixels({}, pixels)])
        scale = np.divide(images.image_sizes[0], pixels.shape[:2])[[1, 0, 1, 0]]
        embedder = self._model.roi_heads.region_embedder
        assert embedder is not None
        return lambda corners: embedder(
            features, [torch.from_numpy(corners * scale).to(images.tensor)]
        ).cpu()
