"""Chooses the phrases that the teacher may use, and embeds them."""

import random
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from ...data import load_dataset
from ...data.formats.text_file import read_text
from ...errors import InputError
from ...progress import progress
from ...storage.files import digest, write_atomically
from ...text import normalize

_WORDS = range(3, MAX_PHRASE_WORDS + 1)
_PHRASES_A_FILE = 32
_PLAIN_WORDS = re.compile(r"[^\W\d_]+([ -][^\W\d_]+)*\.?")
# These phrases speak of the photograph or point at something, and do not describe a region.
_NO_DESCRIPTION = re.compile(
    r"^(this|these|that|there|here|it|he|she|they|part|edge|section|side|view)\b"
    r"|\b(photo|photograph|image|scene|taken|seen|visible|shown|color)\b|\bthe picture$"
)


def read_phrases(name: str) -> Iterator[str]:
    """Yield the lines of a `.txt` file, or the captions of any annotation file or data set."""
    if name.lower().endswith(".txt"):
        yield from read_text(Path(name)).splitlines()
        return
    for record in load_dataset(name):
        yield from record.get("captions") or (x["caption"] for x in record.get("annotations", ()))


def select_phrases(texts: Iterable[str], *, min_count: int, limit: int) -> list[str]:
    """Return up to `limit` distinct, well-formed phrases. A higher limit only adds to the list.

    Args:
        min_count: a phrase is dropped if it has a rarer word, which is often a misspelling.
    """
    plain = {normalize(text) for text in texts if _PLAIN_WORDS.fullmatch(" ".join(text.split()))}
    counts = Counter(word for phrase in plain for word in phrase.split())
    kept = sorted(
        phrase
        for phrase in plain
        if len(phrase.split()) in _WORDS
        and not _NO_DESCRIPTION.search(phrase)
        and min(counts[word] for word in phrase.split()) >= min_count
    )
    if len(kept) < 2:
        raise InputError(
            f"Only {len(kept)} of the phrases can be used. A phrase has {_WORDS[0]} to "
            f"{_WORDS[-1]} plain words, each of which is in {min_count} phrases. For a short list, "
            "lower --min-count."
        )
    random.Random(0).shuffle(kept)
    return kept[:limit]


def embed_phrases(
    phrases: Sequence[str], embed: Callable[[Sequence[str]], Tensor], folder: Path
) -> Tensor:
    """Return the phrases' vectors (phrases, F). Each batch is kept in `folder` for a rerun."""
    parts = []
    starts = range(0, len(phrases), _PHRASES_A_FILE)
    for start in progress(starts, description="Phrases", unit="batch"):
        batch = phrases[start : start + _PHRASES_A_FILE]
        path = folder / f"{digest(list(batch))}.safetensors"
        if not path.exists():
            with write_atomically(path) as stream:
                stream.write(safetensors.torch.save({"vectors": embed(batch).half().cpu()}))
        parts.append(safetensors.torch.load(path.read_bytes())["vectors"])
    return torch.cat(parts).float()
