"""Ranks regions by how likely the caption head is to write a phrase for them."""

import logging
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from ...errors import InputError, MissingFileError
from ...modeling import CaptionHead, IndexedRegions
from ...modeling.etdc import ETDCCaptionHead
from ...storage.versions import INDEX_FORMAT
from ...structures.boxes import to_xywh
from ...text import tokenize
from .index_file import read_index_file, write_index_file
from .index_folder import entry_path
from .records import BestHits, Entry, Floats, Hit, ImageKey, ImageNames

logger = logging.getLogger(__name__)

_IMAGES_AT_ONCE = 16


class PhraseSearch:
    """Keeps one file for each image, as docs/formats.md describes, and scores phrases on them."""

    def __init__(self, head: CaptionHead, folder: Path) -> None:
        self._head = head
        self._folder = folder

    def has(self, image: ImageKey) -> bool:
        """Return whether this version of the image has a sound entry."""
        stored = read_index_file(entry_path(self._folder, image), INDEX_FORMAT)
        return stored is not None and stored.about.get("stamp") == list(image.stamp)

    def add(self, image: ImageKey, entry: Entry) -> None:
        """Store an image's regions in the place of any earlier ones."""
        arrays = {"boxes": entry.boxes, "scores": entry.scores, "tokens": entry.features}
        about = {"stamp": image.stamp, "captions": list(entry.captions)}
        write_index_file(entry_path(self._folder, image), INDEX_FORMAT, arrays, **about)

    def flush(self) -> None:
        """Do nothing, since `add` has written its entry."""

    def read(self, image: ImageKey) -> IndexedRegions:
        """Return an image's stored regions."""
        if not (stored := read_index_file(entry_path(self._folder, image), INDEX_FORMAT)):
            raise MissingFileError(f"The index has lost {image.path}. Refresh the index.")
        arrays, about = stored
        if about["format"] == 1 and self._head.vocabulary:  # It stored the words' ids.
            about["captions"] = [*map(self._head.vocabulary.decode, arrays["captions"].tolist())]
        boxes, scores, tokens = (torch.tensor(arrays[x]) for x in ("boxes", "scores", "tokens"))
        return IndexedRegions(boxes, scores, tokens, about["captions"])

    @torch.inference_mode()
    def best(self, query: str, images: ImageNames, count: int) -> list[Hit]:
        """Return the `count` best regions of the images, by log(s p(query | region) / p(query)).

        s is the region's score as a box, and p(query) the query's likelihood in general: its mean
        over all regions, weighted by s.
        """
        phrase, best = self._known_words(query), BestHits(count)
        evidence, weight = torch.tensor(-float("inf")), 0.0
        for batch in self._batches(images):
            prior = torch.cat([regions.scores for regions in batch.values()])
            joint = self._head.score_phrase(list(batch.values()), phrase).cpu() + prior.log()
            evidence, weight = evidence.logaddexp(joint.logsumexp(0)), weight + float(prior.sum())
            best.add(_ranked(batch, joint, best.floor))
        in_general = float(evidence - torch.tensor(weight).log())
        return [hit._replace(score=hit.score - in_general) for hit in best.hits]

    def most_alike(self, example: Floats, images: ImageNames, count: int) -> list[Hit]:
        """Return the `count` regions whose features have the largest cosine with `example`'s."""
        key, best = self._directions(torch.tensor(example)[None])[0], BestHits(count)
        for batch in self._batches(images):
            cosines = torch.cat([self._directions(x.features) @ key for x in batch.values()])
            best.add(_ranked(batch, cosines, best.floor))
        return best.hits

    def _batches(self, images: ImageNames) -> Iterator[dict[str, IndexedRegions]]:
        entries = ((images[key], x) for key in sorted(images) if len((x := self.read(key)).boxes))
        while batch := dict(islice(entries, _IMAGES_AT_ONCE)):
            yield batch

    def _directions(self, features: Tensor) -> Tensor:
        # ETDC's other tokens are of the whole image and of its objects.
        own = features[:, 1] if isinstance(self._head, ETDCCaptionHead) else features.flatten(1)
        return F.normalize(own.float(), dim=1)

    def _known_words(self, query: str) -> str:
        words, vocabulary = tokenize(query), self._head.vocabulary
        known = [word for word in words if vocabulary is None or vocabulary.known_ids(word)]
        unknown = ", ".join(f'"{word}"' for word in words if word not in known)
        if not known:
            raise InputError(f"The model knows no word of the query: {unknown or 'it has none'}.")
        if unknown:
            logger.warning("The model does not know, and leaves out: %s.", unknown)
        return " ".join(known)


def _ranked(batch: dict[str, IndexedRegions], scores: torch.Tensor, floor: float) -> Iterator[Hit]:
    """Yield the batch's regions by falling score, down to `floor`."""
    places = [(image, row) for image, regions in batch.items() for row in range(len(regions.boxes))]
    for index in scores.argsort(descending=True, stable=True).tolist():
        if scores[index] < floor:
            return
        image, row = places[index]
        bbox = to_xywh(batch[image].boxes[row].tolist())[0].tolist()
        yield Hit(image, bbox, float(scores[index]), batch[image].captions[row])
