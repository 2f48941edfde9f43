"""Ranks regions by how near their vectors lie to a phrase's, so any words can be searched for."""

import json
import math
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from ...errors import InputError
from ...modeling import IndexedRegions, PhraseMemory
from ...storage.files import write_atomically
from ...storage.versions import VECTOR_INDEX_FORMAT, require_known_format
from ...storage.weights_file import tensor_to_text, text_to_tensor
from ...structures.boxes import to_xywh
from .phrase_search import Hit, distinct_hits

_IMAGES_A_SHARD = 256
# docs/search.md says how these weights of the score's logit were fitted.
_SIMILARITY, _BASELINE, _BOX_SCORE, _BIAS = 70.0, -49.0, 2.1, -1.0


class VectorSearch:
    """Keeps the regions' vectors in shards, which docs/formats.md describes, and scans them."""

    def __init__(
        self, memory: PhraseMemory, embed: Callable[[Sequence[str]], Tensor], folder: Path
    ) -> None:
        """Read the list of each shard's images. `embed` is the text tower."""
        self._memory = memory
        self._embed = embed
        self._folder = folder
        self._shards: list[tuple[Path, int]] = []  # Each comes with its number of images.
        self._places: dict[tuple[str | int, ...], tuple[int, int]] = {}
        self._current: dict[str, tuple[int, int]] = {}
        self._pending: dict[tuple[str | int, ...], tuple[str, IndexedRegions]] = {}
        for path in sorted(folder.glob("*.safetensors")):
            # The images of a damaged shard are indexed again.
            with suppress(KeyError, OSError, SafetensorError, TypeError, json.JSONDecodeError):
                self._open(path)

    def is_current(self, image: str, stamp: list[int]) -> bool:
        """Return whether a shard has the image as it was with this stamp, and search that one."""
        if place := self._places.get((os.path.abspath(image), *stamp)):
            self._current[image] = place
        return place is not None

    def add(self, image: str, stamp: list[int], regions: IndexedRegions) -> None:
        """Store an image's regions with the next shard."""
        self._pending[os.path.abspath(image), *stamp] = image, regions
        if len(self._pending) == _IMAGES_A_SHARD:
            self.flush()

    def flush(self) -> None:
        """Write the images that have been added into a new shard."""
        if not self._pending:
            return
        entries = [regions for _, regions in self._pending.values()]
        vectors = torch.cat([x.features for x in entries]).to(self._memory.basis)
        keys = self._memory.project_regions(vectors)
        scales = keys.abs().amax(1).clamp(min=1e-9) / 127
        tensors = {
            "image": torch.repeat_interleave(torch.tensor([len(x.boxes) for x in entries])).short(),
            "boxes": torch.cat([x.boxes for x in entries]),
            "scores": torch.cat([x.scores for x in entries]),
            "vectors": (keys / scales[:, None]).round().to(torch.int8).cpu(),
            "scales": scales.cpu(),
            "baselines": self._memory.baselines(keys).cpu(),
            "captions": text_to_tensor(json.dumps([text for x in entries for text in x.captions])),
        }
        about = {"format": str(VECTOR_INDEX_FORMAT), "images": json.dumps(list(self._pending))}
        path = self._folder / f"{uuid.uuid4().hex}.safetensors"
        with write_atomically(path, sync=False) as stream:
            stream.write(safetensors.torch.save(tensors, about))
        self._open(path)
        self._current |= {image: self._places[key] for key, (image, _) in self._pending.items()}
        self._pending = {}

    def best(self, query: str, images: Sequence[str], count: int) -> list[Hit]:
        """Return the `count` regions that most likely show `query`, with that chance as score."""
        if not any(map(str.isalnum, query)):
            raise InputError("The query has no word.")
        key = self._memory.project_phrases(self._embed([query]))[0].cpu()
        names: list[list[str | None]] = [[None] * size for _, size in self._shards]
        for image in images:
            shard, row = self._current[image]
            names[shard][row] = image
        best: list[Hit] = []
        for (path, _), wanted in zip(self._shards, names, strict=True):
            if any(wanted):
                floor = best[-1].score if len(best) == count else -math.inf
                best += islice(distinct_hits(_ranked(path, key, wanted, floor)), count)
                best = sorted(best, key=lambda hit: -hit.score)[:count]
        return [hit._replace(score=1 / (1 + math.exp(-hit.score))) for hit in best]

    def _open(self, path: Path) -> None:
        with safetensors.safe_open(path, "pt") as shard:
            about = shard.metadata()
        require_known_format(path, int(about["format"]), VECTOR_INDEX_FORMAT)
        images = json.loads(about["images"])
        self._places |= {tuple(key): (len(self._shards), row) for row, key in enumerate(images)}
        self._shards.append((path, len(images)))


def _ranked(path: Path, key: Tensor, names: Sequence[str | None], floor: float) -> Iterator[Hit]:
    """Yield a shard's regions by falling logit down to `floor`, but none of a nameless image."""
    with safetensors.safe_open(path, "pt") as shard:
        read = shard.get_tensor
        similarities = read("vectors").float() @ key * read("scales")
        logits = _SIMILARITY * similarities + _BASELINE * read("baselines")
        logits += _BOX_SCORE * read("scores").log() + _BIAS
        rows = (logits >= floor).nonzero()[:, 0]
        captions = cache(lambda: json.loads(tensor_to_text(read("captions"))))
        for row in rows[logits[rows].argsort(descending=True, stable=True)].tolist():
            if name := names[int(read("image")[row])]:
                bbox = to_xywh(read("boxes")[row].tolist())[0].tolist()
                yield Hit(name, bbox, float(logits[row]), captions()[row])
