"""Ranks regions by how likely the caption head is to write a phrase for them."""

import json
import logging
import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from safetensors import SafetensorError

from ...errors import InputError, LaterFormatError
from ...metrics.boxes import share_half
from ...modeling import CaptionHead, IndexedRegions
from ...storage.files import digest, write_atomically
from ...storage.versions import INDEX_FORMAT, require_known_format
from ...structures.boxes import to_xywh
from ...text import tokenize

logger = logging.getLogger(__name__)

_IMAGES_AT_ONCE = 16


class Hit(NamedTuple):
    """Holds a search's result. `bbox` is x, y, width, height, and `caption` is the model's own."""

    file_name: str
    bbox: list[float]
    score: float
    caption: str


def distinct_hits(ranked: Iterator[Hit]) -> Iterator[Hit]:
    """Yield the hits, which come best first, less those in much the same place as a better one."""
    taken: dict[str, list[list[float]]] = {}
    for hit in ranked:
        places = taken.setdefault(hit.file_name, [])
        if not any(share_half(hit.bbox, place) for place in places):
            places.append(hit.bbox)
            yield hit


class PhraseSearch:
    """Keeps one file for each image, as docs/formats.md describes, and scores phrases on them."""

    def __init__(self, head: CaptionHead, folder: Path) -> None:
        self._head = head
        self._folder = folder

    def is_current(self, image: str, stamp: list[int]) -> bool:
        """Return whether the image has a sound entry, made while its file had this stamp."""
        try:
            with safetensors.safe_open(self._path(image), "pt") as entry:
                about = entry.metadata()
            require_known_format(self._path(image), int(about["format"]), INDEX_FORMAT)
            return bool(json.loads(about["stamp"]) == stamp)
        except LaterFormatError:
            raise
        except (KeyError, OSError, SafetensorError, TypeError, ValueError):
            return False

    def add(self, image: str, stamp: list[int], regions: IndexedRegions) -> None:
        """Store an image's regions in the place of any earlier ones."""
        tensors = {"boxes": regions.boxes, "scores": regions.scores, "tokens": regions.features}
        about = {"format": INDEX_FORMAT, "stamp": stamp, "captions": list(regions.captions)}
        encoded = safetensors.torch.save(
            {name: tensor.contiguous() for name, tensor in tensors.items()},
            {name: json.dumps(value) for name, value in about.items()},
        )
        with write_atomically(self._path(image), sync=False) as stream:
            stream.write(encoded)

    def flush(self) -> None:
        """Do nothing, since `add` has written its entry."""

    def read(self, image: str) -> IndexedRegions:
        """Return an image's stored regions."""
        with safetensors.safe_open(self._path(image), "pt") as entry:
            about = entry.metadata()
            if about["format"] == "1" and self._head.vocabulary:  # It stored the words' ids.
                captions = [
                    *map(self._head.vocabulary.decode, entry.get_tensor("captions").tolist())
                ]
            else:
                captions = json.loads(about["captions"])
            boxes, scores, tokens = map(entry.get_tensor, ("boxes", "scores", "tokens"))
        return IndexedRegions(boxes, scores, tokens, captions)

    def best(self, query: str, images: Sequence[str], count: int) -> list[Hit]:
        """Return the `count` best regions of the images, by log(s p(query | region) / p(query)).

        s is the region's score as a box, and p(query) the query's likelihood in general: its mean
        over all regions, weighted by s.
        """
        phrase, best = self._known_words(query), list[Hit]()
        evidence, weight = torch.tensor(-float("inf")), 0.0
        entries = ((image, x) for image in images if len((x := self.read(image)).boxes))
        while batch := dict(islice(entries, _IMAGES_AT_ONCE)):
            prior = torch.cat([regions.scores for regions in batch.values()])
            joint = self._head.score_phrase(list(batch.values()), phrase).cpu() + prior.log()
            evidence, weight = evidence.logaddexp(joint.logsumexp(0)), weight + float(prior.sum())
            floor = best[-1].score if len(best) == count else -float("inf")
            best += islice(distinct_hits(_ranked(batch, joint, floor)), count)
            best = sorted(best, key=lambda hit: -hit.score)[:count]
        in_general = float(evidence - torch.tensor(weight).log())
        return [hit._replace(score=hit.score - in_general) for hit in best]

    def _known_words(self, query: str) -> str:
        words, vocabulary = tokenize(query), self._head.vocabulary
        known = [word for word in words if vocabulary is None or vocabulary.known_ids(word)]
        unknown = ", ".join(f'"{word}"' for word in words if word not in known)
        if not known:
            raise InputError(f"The model knows no word of the query: {unknown or 'it has none'}.")
        if unknown:
            logger.warning("The model does not know, and leaves out: %s.", unknown)
        return " ".join(known)

    def _path(self, image: str) -> Path:
        return self._folder / f"{digest(os.path.abspath(image))}.safetensors"


def _ranked(batch: dict[str, IndexedRegions], scores: torch.Tensor, floor: float) -> Iterator[Hit]:
    """Yield the batch's regions by falling score, down to `floor`."""
    places = [(image, row) for image, regions in batch.items() for row in range(len(regions.boxes))]
    for index in scores.argsort(descending=True, stable=True).tolist():
        if scores[index] < floor:
            return
        image, row = places[index]
        bbox = to_xywh(batch[image].boxes[row].tolist())[0].tolist()
        yield Hit(image, bbox, float(scores[index]), batch[image].captions[row])
