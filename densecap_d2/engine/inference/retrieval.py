"""Finding the regions that fit a phrase."""

import logging
import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from detectron2.config import CfgNode
from torch import Tensor
from tqdm import tqdm

from ...data import CaptionMapper
from ...data.media.images import ImageError
from ...errors import InputError
from ...metrics.boxes import share_half
from ...modeling import DenseCaptioner
from ...modeling.etdc.phrase_scores import IndexedRegions, phrase_log_likelihoods
from ...storage.files import stamp
from ...text import UNKNOWN, tokenize
from ..checkpoints import load_model, model_digest
from .region_index import RegionIndex

logger = logging.getLogger(__name__)

_IMAGES_AT_ONCE = 16


class Hit(NamedTuple):
    file_name: str
    bbox: list[float]  # x, y, width, height
    score: float
    caption: str  # what the model itself calls the region


class RegionSearch:
    """
    Attributes:
        failures: the count of images that could not be read.
    """

    def __init__(self, cfg: CfgNode, index_root: Path) -> None:
        model = load_model(cfg)
        if not isinstance(model, DenseCaptioner):
            raise InputError("This model captions whole images, and search needs regions.")
        self.failures = 0
        self._model = model
        self._mapper = CaptionMapper(cfg, is_train=False)
        self._index = RegionIndex(index_root / model_digest(cfg, model))

    @torch.inference_mode()
    def find(self, query: str, paths: Sequence[str], count: int) -> list[Hit]:
        """The `count` best regions of the images, by log(s p(query | region) / p(query)).

        s is the region's score as a box, and p(query) the query's likelihood in general: its mean
        over all regions, weighted by s.
        """
        phrase, head = self._known_words(query), self._model.roi_heads.caption_head
        best: list[Hit] = []
        evidence, weight = torch.tensor(-float("inf")), 0.0
        images = self.indexed(paths)
        while batch := list(islice(images, _IMAGES_AT_ONCE)):
            some = [regions for _, regions in batch]
            prior = torch.cat([regions.scores for regions in some])
            joint = phrase_log_likelihoods(head, some, phrase).cpu() + prior.log()
            evidence, weight = evidence.logaddexp(joint.logsumexp(0)), weight + float(prior.sum())
            floor = best[-1].score if len(best) == count else -float("inf")
            best += islice(self._distinct(batch, joint, floor), count)
            best = sorted(best, key=lambda hit: -hit.score)[:count]
        general = float(evidence - torch.tensor(weight).log())
        return [hit._replace(score=hit.score - general) for hit in best]

    def _distinct(
        self, batch: list[tuple[str, IndexedRegions]], scores: Tensor, floor: float
    ) -> Iterator[Hit]:
        """The regions down to the score `floor`, less those in the place of a better one."""
        places = [(path, some, row) for path, some in batch for row in range(len(some.boxes))]
        taken: dict[str, list[list[float]]] = {path: [] for path, _ in batch}
        for index in scores.argsort(descending=True, stable=True).tolist():
            if scores[index] < floor:
                return
            path, regions, row = places[index]
            x1, y1, x2, y2 = regions.boxes[row].tolist()
            bbox = [x1, y1, x2 - x1, y2 - y1]
            if not any(share_half(bbox, other) for other in taken[path]):
                taken[path].append(bbox)
                caption = self._model.embedding.vocabulary.decode(regions.captions[row].tolist())
                yield Hit(path, bbox, float(scores[index]), caption)

    def _known_words(self, query: str) -> list[int]:
        words, ids = tokenize(query), self._model.embedding.vocabulary.encode(query)
        unknown = ", ".join(
            f'"{word}"' for word, index in zip(words, ids, strict=True) if index == UNKNOWN
        )
        known = [index for index in ids if index != UNKNOWN]
        if not known:
            raise InputError(f"The model knows no word of the query: {unknown or 'it has none'}.")
        if len(known) > (limit := self._model.roi_heads.caption_head.max_words):
            raise InputError(f"The query has {len(known)} words, and this model reads {limit}.")
        if unknown:
            logger.warning("The model does not know, and leaves out: %s.", unknown)
        return known

    def indexed(self, paths: Sequence[str]) -> Iterator[tuple[str, IndexedRegions]]:
        """The images that have regions, from the index where it is current."""
        for path in tqdm(paths, unit="image", delay=2):
            if (regions := self._index.get(path)) is None:
                before = stamp(path) if os.path.exists(path) else []
                try:
                    regions = self._model.index(self._mapper({"file_name": path}))
                except ImageError as error:
                    logger.warning("Skipped %s", error)
                    self.failures += 1
                    continue
                self._index.put(path, regions, before)
            if len(regions.boxes):
                yield path, regions
