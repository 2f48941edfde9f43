"""Gives ETDC's encoder the words of the known phrases that lie nearest to a region.

A few thousand photographs lack most things that have a name. Phrases alone teach the decoder to
write from these words, which reaches those things too (compare DeCap, Li et al. 2023).
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import InputError
from ...storage.files import require
from ...storage.versions import PHRASE_BANK_FORMAT, require_known_format
from ...text import PAD, Vocabulary
from .evidence import fit_directions

MEMORY_TOKENS = 3
# Taking this share of the mean region off each region marks down phrases that fit anything.
CENTRING = 0.5
_MAX_DISTRACTION = 0.7
_NOISE = 1.0
_GAP_NOISE = 1.5  # A region lies much farther from its phrase than a similar phrase does.
_NEARNESS_POWER = 3  # About half of the draws near a word are from the nearest tenth.
_REGIONS_AT_ONCE = 512


class PhraseBank(NamedTuple):
    """Holds phrases with their vectors (phrases, F), and the mean (F,) of the regions' vectors."""

    phrases: Sequence[str]
    vectors: Tensor
    mean_region: Tensor

    def to_bytes(self) -> bytes:
        """Return the bank's file, as docs/formats.md describes it."""
        tensors = {"vectors": self.vectors.half(), "mean_region": self.mean_region}
        about = {"format": str(PHRASE_BANK_FORMAT), "phrases": json.dumps(list(self.phrases))}
        return safetensors.torch.save(tensors, about)

    @classmethod
    def read(cls, path: Path) -> "PhraseBank":
        """Return the bank in the file that `densecap label` wrote."""
        require(path, "MODEL.PHRASE_MEMORY.FILE names it, and `densecap label` writes it.")
        try:
            with safetensors.safe_open(path, "pt") as opened:
                about = opened.metadata()
                require_known_format(path, int(about["format"]), PHRASE_BANK_FORMAT)
                vectors, mean = map(opened.get_tensor, ("vectors", "mean_region"))
                return cls(json.loads(about["phrases"]), vectors.float(), mean)
        except (KeyError, OSError, TypeError, safetensors.SafetensorError) as error:
            raise InputError(f"{path} is not a phrase bank of `densecap label`: {error}") from None


class PhraseMemory(nn.Module):
    """Turns a region's vector into three tokens: itself, and its neighbours' words in two parts.

    Attributes:
        basis: (F, K), the principal axes of the phrases' vectors.
        keys: (capacity, K), the phrases along those axes, less their mean.
        words: (capacity, L), each phrase's word ids. Rows that are not in use are all padding.
        directions: (tokens, K), what each word adds to a key. They follow from the other two.
    """

    words: Tensor
    directions: Tensor
    mean_phrase: Tensor
    mean_region: Tensor

    def __init__(
        self,
        *,
        capacity: int,
        vector_width: int,
        key_width: int,
        width: int,
        max_words: int = 9,
        neighbours: int = 48,
        rank_scale: float = 14.0,
        opening_words: int = 3,
    ) -> None:
        super().__init__()
        self.neighbours, self.rank_scale, self.opening_words = neighbours, rank_scale, opening_words
        # These two never learn. As parameters they are halved in a small export.
        self.basis = nn.Parameter(torch.zeros(vector_width, key_width), requires_grad=False)
        self.keys = nn.Parameter(torch.zeros(capacity, key_width), requires_grad=False)
        self.register_buffer("words", torch.full((capacity, max_words), PAD).int())
        self.register_buffer("mean_phrase", torch.zeros(vector_width))
        self.register_buffer("mean_region", torch.zeros(vector_width))
        self.register_buffer("directions", torch.zeros(0, key_width), persistent=False)
        self.register_load_state_dict_post_hook(_fit_directions)
        self.vector = nn.Sequential(nn.Linear(key_width, width), nn.LayerNorm(width))
        self.opening, self.rest = nn.LayerNorm(width), nn.LayerNorm(width)
        nn.init.normal_(self.opening.bias, std=0.3)  # It tells the two parts apart from the start.

    def __len__(self) -> int:
        return int((self.words[:, 0] != PAD).sum())

    @torch.no_grad()
    def fill(self, bank: PhraseBank, vocabulary: Vocabulary) -> None:
        """Store the first phrases that fit, of those whose words are all in the vocabulary."""
        max_words = self.words.shape[1]
        rows = [vocabulary.known_ids(phrase) for phrase in bank.phrases]
        usable = [
            index
            for index, phrase in enumerate(bank.phrases)
            if 0 < len(rows[index]) == len(phrase.split()) <= max_words
        ][: len(self.keys)]
        if len(usable) < 2 or bank.vectors.shape[1] != len(self.basis):
            raise InputError(
                f"The phrase bank has {len(usable)} usable phrases with vectors of "
                f"{bank.vectors.shape[1]}. This model needs at least two, of {len(self.basis)}."
            )
        centred = bank.vectors[usable] - bank.vectors[usable].mean(0)
        self.basis.copy_(torch.linalg.eigh(centred.T @ centred)[1].flip(1)[:, : self.keys.shape[1]])
        self.keys[: len(usable)] = centred.to(self.basis) @ self.basis
        padded = [rows[index] + [PAD] * (max_words - len(rows[index])) for index in usable]
        self.words[: len(usable)] = torch.tensor(padded)
        self.mean_phrase.copy_(bank.vectors[usable].mean(0))
        self.mean_region.copy_(bank.mean_region)
        _fit_directions(self)

    def forward(self, vectors: Tensor, word_vectors: Tensor) -> Tensor:
        """Return the tokens (N, 3, D) of regions' vectors (N, F), given the embedding (V, D)."""
        centred = (vectors - self.mean_region) @ self.basis
        similarities = self._similarities(self.project_regions(vectors))
        return self.tokens(centred, similarities, word_vectors)

    def project_regions(self, vectors: Tensor) -> Tensor:
        """Return regions' vectors (N, F) along the memory's axes, as (N, K)."""
        return (vectors - CENTRING * self.mean_region) @ self.basis

    def baselines(self, projected: Tensor) -> Tensor:
        """Return how similar each projected region (N, K) is to its nearest phrases, as (N,)."""
        count = min(self.neighbours, len(self))
        parts = projected.split(_REGIONS_AT_ONCE)
        return torch.cat([self._similarities(part).topk(count).values.mean(1) for part in parts])

    def rehearse(self, count: int, word_vectors: Tensor) -> tuple[Tensor, Tensor]:
        """Draw phrases, and return their ids (count, L) and tokens as of regions (count, 3, D)."""
        drawn = self.draw(count)
        return self.words[drawn], self.tokens(*self.imitate_regions(drawn), word_vectors)

    def draw(self, count: int, near: Sequence[int] = ()) -> Tensor:
        """Return random rows (count,). Those that resemble a word of `near` are likelier."""
        device, stored = self.keys.device, len(self)
        if not (near := [token for token in near if token < len(self.directions)]):
            return torch.randint(stored, (count,), device=device)
        order = F.linear(self.directions[near], self.keys[:stored]).argsort(1, descending=True)
        ranks = (stored * torch.rand(count, device=device) ** _NEARNESS_POWER).long()
        return order[torch.randint(len(near), (count,), device=device), ranks]

    def imitate_regions(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the first two arguments of `tokens`, as if regions showed the phrases of `rows`.

        A region's vector also holds its surroundings, so another phrase and noise are mixed in.
        The phrase is not among its own neighbours, or the decoder would learn to copy one out.
        """
        own, other = self.keys[rows], self.keys[self.draw(len(rows))]
        distraction = _MAX_DISTRACTION * torch.rand_like(other[:, :1])
        queries = own + distraction * other + _NOISE * own.std() * torch.randn_like(own)
        similarities = self._similarities(queries).scatter(1, rows[:, None], -float("inf"))
        return queries + _GAP_NOISE * own.std() * torch.randn_like(own), similarities

    def _similarities(self, queries: Tensor) -> Tensor:
        with torch.no_grad():
            similarities = F.linear(queries, self.keys).float()
            return similarities.masked_fill_(self.words[:, 0] == PAD, -float("inf"))

    def tokens(self, centred: Tensor, similarities: Tensor, word_vectors: Tensor) -> Tensor:
        """Return the tokens (N, 3, D) of vectors (N, K), given their similarities to the keys.

        Only direction and rank are used, which mean the same for a region and for a phrase.
        """
        nearest, rows = similarities.topk(min(self.neighbours, similarities.shape[1]))
        weights = (-torch.arange(rows.shape[1], device=rows.device) / self.rank_scale).exp()
        ids = self.words[rows].long()
        weights = (weights * nearest.isfinite())[..., None] * (ids != PAD)
        tokens = [
            norm(
                F.embedding_bag(
                    ids[..., part].flatten(1),
                    word_vectors,
                    mode="sum",
                    per_sample_weights=weights[..., part].flatten(1),
                )
            )
            for norm, part in (
                (self.opening, slice(self.opening_words)),
                (self.rest, slice(self.opening_words, None)),
            )
        ]
        direction = self.vector(F.normalize(centred, dim=1) * centred.shape[1] ** 0.5)
        return torch.stack([direction, *tokens], dim=1)


def _fit_directions(memory: PhraseMemory, _: object = None) -> None:
    if count := len(memory):
        words, keys = memory.words[:count].cpu(), memory.keys[:count].float().cpu()
        memory.directions = fit_directions(words, keys).to(memory.keys.device)
