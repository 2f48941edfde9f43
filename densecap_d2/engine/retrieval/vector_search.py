"""Ranks regions by how near their vectors lie to a phrase's or to another region's."""

import json
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numkong
import numpy as np

from ...errors import InputError
from ...storage.versions import VECTOR_INDEX_FORMAT
from ...structures.boxes import to_xywh
from .index_file import Arrays, read_index_file, write_index_file
from .records import BestHits, Entry, Floats, Hit, ImageKey, ImageNames

_IMAGES_A_SHARD = 256


class VectorSpace(NamedTuple):
    """Holds all that a search needs of a model with a phrase memory.

    Attributes:
        basis, mean_phrase: (F, K) and (F,), as in `PhraseMemory`.
        centre: (K,), the mean region along the memory's axes.
        weights: (4,), `TEST.SEARCH_WEIGHTS`.
    """

    basis: Floats
    mean_phrase: Floats
    centre: Floats
    weights: Floats


class VectorSearch:
    """Keeps the regions' vectors in shards, which docs/formats.md describes, and scans them.

    A shard is checked and read into memory when one of its images is first asked for.
    """

    def __init__(self, space: VectorSpace, embed: Callable[[str], Floats], folder: Path) -> None:
        """Read the list of each shard's images. `embed` gives the text tower's vector."""
        self._space = space
        self._embed = embed
        self._folder = folder
        self._paths: dict[ImageKey, Path] = {}
        self._shards: dict[Path, _Shard | None] = {}
        self._pending: dict[ImageKey, Entry] = {}
        for path in sorted(folder.glob("*.safetensors")):
            if stored := read_index_file(path, VECTOR_INDEX_FORMAT, arrays=False):
                self._paths |= dict.fromkeys(image_keys(stored.about.get("images", ())), path)

    def has(self, image: ImageKey) -> bool:
        """Return whether a sound shard holds this version of the image."""
        if (path := self._paths.get(image)) is None:
            return image in self._pending
        if path not in self._shards:
            stored = read_index_file(path, VECTOR_INDEX_FORMAT)
            self._shards[path] = stored and _Shard(
                stored.arrays, image_keys(stored.about["images"]), self._space
            )
        return self._shards[path] is not None

    def add(self, image: ImageKey, entry: Entry) -> None:
        """Store an image's regions with the next shard. They can be searched at once."""
        self._pending[image] = entry
        if len(self._pending) == _IMAGES_A_SHARD:
            self.flush()

    def flush(self) -> None:
        """Write the images that have been added into a new shard."""
        if shard := self._pending_shard():
            path = self._folder / f"{uuid.uuid4().hex}.safetensors"
            images = [[image.path, *image.stamp] for image in self._pending]
            write_index_file(path, VECTOR_INDEX_FORMAT, shard.arrays, images=images)
            self._shards[path] = shard
            self._paths |= dict.fromkeys(self._pending, path)
            self._pending = {}

    def best(self, query: str, images: ImageNames, count: int) -> list[Hit]:
        """Return the `count` regions that most likely show `query`, with that chance as score."""
        if not any(map(str.isalnum, query)):
            raise InputError("The query has no word.")
        key = np.asarray(
            (self._embed(query) - self._space.mean_phrase) @ self._space.basis, np.float32
        )
        best = BestHits(count)
        for shard in self._searched():
            best.add(shard.ranked(key, *shard.logit_terms, images, best.floor))
        return [hit._replace(score=1 / (1 + math.exp(-hit.score))) for hit in best.hits]

    def most_alike(self, example: Floats, images: ImageNames, count: int) -> list[Hit]:
        """Return the `count` regions nearest to `example` (K,), by the cosine about the centre."""
        centre, best = self._space.centre, BestHits(count)
        key = (example - centre) / np.linalg.norm(example - centre)
        for shard in self._searched():
            gains, offsets = shard.arrays["scales"] / shard.lengths, -(centre @ key) / shard.lengths
            best.add(shard.ranked(key, gains.astype(np.float32), offsets, images, best.floor))
        return best.hits

    def _searched(self) -> Iterator["_Shard"]:
        return filter(None, [*self._shards.values(), self._pending_shard()])

    def _pending_shard(self) -> "_Shard | None":
        if not (entries := list(self._pending.values())):
            return None
        keys = np.concatenate([x.features for x in entries])
        scales = np.abs(keys).max(1).clip(min=1e-9) / 127
        captions = json.dumps([text for x in entries for text in x.captions])
        counts = [len(x.boxes) for x in entries]
        arrays = {
            "image": np.arange(len(entries), dtype=np.int16).repeat(counts),
            "boxes": np.concatenate([x.boxes for x in entries]),
            "scores": np.concatenate([x.scores for x in entries]),
            "vectors": (keys / scales[:, None]).round().astype(np.int8),
            "scales": scales,
            "baselines": np.concatenate([np.asarray(x.baselines) for x in entries]),
            "captions": np.frombuffer(captions.encode(), np.uint8),
        }
        return _Shard(arrays, list(self._pending), self._space)


def image_keys(images: Sequence[Sequence]) -> list[ImageKey]:
    """Return the keys of the `images` in a shard's metadata."""
    return [ImageKey(image[0], tuple(image[1:])) for image in images]


class _Shard:
    def __init__(self, arrays: Arrays, images: list[ImageKey], space: VectorSpace) -> None:
        self.arrays = arrays
        self._images = images
        self._space = space

    @cached_property
    def logit_terms(self) -> tuple[Floats, Floats]:
        """Return the gains and offsets that make a phrase's products into the score's logits."""
        similarity, baseline, box_score, bias = self._space.weights
        offsets = baseline * self.arrays["baselines"] + box_score * np.log(self.arrays["scores"])
        return similarity * self.arrays["scales"], offsets + bias

    @cached_property
    def lengths(self) -> Floats:
        """Return each vector's distance from the centre."""
        vectors = self.arrays["vectors"] * self.arrays["scales"][:, None]
        return np.linalg.norm(vectors - self._space.centre, axis=1).clip(min=1e-9)

    def ranked(
        self, key: Floats, gains: Floats, offsets: Floats, images: ImageNames, floor: float
    ) -> Iterator[Hit]:
        """Yield the regions of `images` by falling gain * (vector @ key) + offset, down to `floor`.

        Products in int8 are several times faster. They give an upper bound of each score, and
        only the regions whose bound reaches `floor` are scored with the exact key.
        """
        vectors = self.arrays["vectors"]
        if not len(vectors):
            return
        step = np.abs(key).max().clip(min=1e-9) / 127
        rounded = (key / step).round()
        products = np.asarray(numkong.cdist(rounded.astype(np.int8)[None], vectors, metric="dot"))
        largest_error = 127 * np.abs(key - step * rounded).sum()
        rows = np.flatnonzero(gains * (step * products[0] + largest_error) + offsets >= floor)
        # Unlike a matrix product, this rounds a row alike whichever other rows there are.
        scores = gains[rows] * np.einsum("rk,k->r", vectors[rows], key) + offsets[rows]
        captions = None
        for place in np.argsort(-scores, kind="stable"):
            if scores[place] < floor:
                return
            row = rows[place]
            if name := images.get(self._images[self.arrays["image"][row]]):
                captions = captions or json.loads(self.arrays["captions"].tobytes())
                bbox = to_xywh(self.arrays["boxes"][row])[0].tolist()
                yield Hit(name, bbox, float(scores[place]), captions[row])
