"""Makes the phrase bank, from phrases and sentences that come without their photographs."""

import random
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ...data import CaptionMapper, load_dataset, read_image
from ...data.formats.text_file import read_text
from ...errors import InputError
from ...modeling import DenseCaptioner
from ...progress import progress
from ...storage.checksums import cached_tensors
from ...storage.files import digest
from ...structures.boxes import to_corners
from ...text.templates import MIN_STORED_SENTENCE
from .labelling import Record
from .wording import MAX_SENTENCE_WORDS, region_label, sentence_label

_PHRASES_A_FILE = 32
_PLAIN_WORDS = re.compile(r"[^\W\d_]+([ -][^\W\d_]+)*\.?")


def read_phrases(name: str) -> Iterator[str]:
    """Yield the lines of a `.txt` file, or the captions of any annotation file or data set."""
    if name.lower().endswith(".txt"):
        yield from read_text(Path(name)).splitlines()
        return
    for record in load_dataset(name):
        yield from record.get("captions") or (x["caption"] for x in record.get("annotations", ()))


def select_phrases(
    texts: Iterable[str], *, sentences: bool = False, min_count: int, limit: int
) -> list[str]:
    """Return up to `limit` distinct texts, in the labels' style. A higher limit only adds to them.

    Args:
        sentences: the texts are about whole photographs, and not about regions.
        min_count: a text is dropped if it has a rarer word, which is often a misspelling.
    """
    style, lengths = region_label, range(3, MIN_STORED_SENTENCE)
    if sentences:
        style, lengths = sentence_label, range(MIN_STORED_SENTENCE, MAX_SENTENCE_WORDS + 1)
    plain = {style(text) for text in texts if _PLAIN_WORDS.fullmatch(" ".join(text.split()))}
    counts = Counter(word for phrase in plain for word in phrase.split())
    kept = sorted(
        phrase
        for phrase in plain
        if len(phrase.split()) in lengths
        and min(map(counts.__getitem__, phrase.split())) >= min_count
    )
    if len(kept) < 2:
        raise InputError(
            f"Only {len(kept)} of the {'sentences' if sentences else 'phrases'} can be used. Each "
            f"needs {lengths[0]} to {lengths[-1]} plain words, and each word must be in "
            f"{min_count} of them. For a short list, lower --min-count."
        )
    random.Random(0).shuffle(kept)
    return kept[:limit]


def embed_phrases(
    phrases: Sequence[str], embed: Callable[[Sequence[str]], Tensor], folder: Path
) -> Tensor:
    """Return the phrases' vectors (phrases, F). Each batch is kept in `folder` for a rerun."""

    def vectors(batch: Sequence[str]) -> Tensor:
        path = folder / f"{digest(list(batch))}.safetensors"
        return cached_tensors(path, lambda: {"vectors": embed(batch).half().cpu()})["vectors"]

    starts = progress(range(0, len(phrases), _PHRASES_A_FILE), description="Phrases", unit="batch")
    parts = [vectors(phrases[start : start + _PHRASES_A_FILE]) for start in starts]
    return torch.cat(parts).float()


@torch.no_grad()
def mean_region(model: DenseCaptioner, mapper: CaptionMapper, records: Sequence[Record]) -> Tensor:
    """Return the mean (F,) of the vectors of the labelled boxes."""
    vectors = []
    for record in progress(records, description="Regions", unit="image"):
        mapped = mapper.map_pixels({}, read_image(record["file_name"]))
        size = mapped["image"].shape[1:]
        boxes = Boxes(torch.from_numpy(to_corners([x["bbox"] for x in record["regions"]])))
        boxes.scale(size[1] / record["width"], size[0] / record["height"])
        regions = model.regions_of([mapped], [Instances(size, pred_boxes=boxes).to(model.device)])
        vectors.append(model.roi_heads.caption_head.embed(regions).cpu())
    return torch.cat(vectors).mean(0)
