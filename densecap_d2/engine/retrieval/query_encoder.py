"""Runs SigLIP's text tower on one query with NumPy.

It gives what `modeling/text_tower.py` gives. That one needs PyTorch and `transformers`, whose
imports take thirty times as long as the tower takes to run.
"""

import json
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from ...errors import InputError, OutputError, WeightsError
from ...storage.files import cache_root, digest, stamp
from .index_file import read_index_file, write_index_file
from .records import Floats

TOWER_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_PREFIX = "text_model."
_TOKEN_TABLE = "embeddings.token_embedding.weight"


class QueryEncoder:
    """Embeds a query in the space of the regions' vectors."""

    def __init__(self, folder: Path) -> None:
        """Note the folder with the `TOWER_FILES`, which are read when first needed."""
        self._folder = folder
        self._tower: _Tower | None = None

    def load(self) -> "_Tower":
        """Read the tower, unless that is done."""
        try:
            self._tower = self._tower or _Tower(self._folder)
        except Exception as error:  # The loaders share no base class.
            raise unusable_tower(str(self._folder), error) from error
        return self._tower

    def __call__(self, query: str) -> Floats:
        """Return the query's vector (F,), of length 1.

        Loading the tower takes a second or more, so a query that it is loaded for is cached.
        """
        if self._tower:
            return self._tower.embed(query)
        path = cache_root() / "queries" / f"{digest([self._stamps, query])}.safetensors"
        if stored := read_index_file(path, 1):
            return stored.arrays["vector"]
        vector = self.load().embed(query)
        with suppress(OutputError):
            write_index_file(path, 1, {"vector": vector})
        return vector

    @cached_property
    def _stamps(self) -> list[list[int]]:
        return [stamp(self._folder / name) for name in TOWER_FILES]


def unusable_tower(source: str, cause: Exception) -> WeightsError:
    """Return the error for a text tower that could not be downloaded or read."""
    return WeightsError(
        f'The text tower of "{source}" cannot be loaded: {cause}\n'
        f"Without a network, give a folder with its {', '.join(TOWER_FILES)} as --trunk. "
        "If you have used the starter model before, --model starter needs no download."
    )


class _Tower:
    def __init__(self, folder: Path) -> None:
        from tokenizers import Tokenizer

        config = json.loads((folder / "config.json").read_bytes())["text_config"]
        self._heads = config.get("num_attention_heads", 12)
        self._epsilon = config.get("layer_norm_eps", 1e-6)
        self._layers = config.get("num_hidden_layers", 12)
        self._file: Any = safe_open(folder / "model.safetensors", "np")
        self._weights: dict[str, Floats] = {
            name.removeprefix(_PREFIX): self._file.get_tensor(name).astype(np.float32, copy=False)
            for name in self._file.offset_keys()
            if name.startswith(_PREFIX) and name != _PREFIX + _TOKEN_TABLE
        }
        self._positions = self._weights["embeddings.position_embedding.weight"]
        self._tokenizer = tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        # SigLIP 2's tokenizer names its padding. SigLIP reads its last position, so both the
        # padding's token and its length matter.
        pad = tokenizer.padding["pad_id"] if tokenizer.padding else tokenizer.token_to_id("</s>")
        tokenizer.no_truncation()
        tokenizer.enable_padding(pad_id=pad, length=len(self._positions))

    def embed(self, query: str) -> Floats:
        text = query.lower().encode(errors="replace").decode()  # An argument can hold any bytes.
        ids = self._tokenizer.encode(" ".join(text.split())).ids
        if len(ids) > len(self._positions):
            raise InputError(
                f"The query has {len(ids)} tokens, and the model reads {len(self._positions)}."
            )
        table = self._file.get_slice(_PREFIX + _TOKEN_TABLE)  # Only these rows are read.
        x = np.concatenate([table[token : token + 1] for token in ids]) + self._positions
        for index in range(self._layers):
            layer = f"encoder.layers.{index}"
            x = x + self._attend(f"{layer}.self_attn", self._norm(f"{layer}.layer_norm1", x))
            hidden = self._linear(f"{layer}.mlp.fc1", self._norm(f"{layer}.layer_norm2", x))
            x = x + self._linear(f"{layer}.mlp.fc2", _gelu(hidden))
        vector = self._linear("head", self._norm("final_layer_norm", x[-1]))
        return vector / np.linalg.norm(vector)

    def _attend(self, name: str, x: Floats) -> Floats:
        query, key, value = (
            self._linear(f"{name}.{part}_proj", x).reshape(len(x), self._heads, -1).swapaxes(0, 1)
            for part in "qkv"
        )
        logits = query @ key.swapaxes(1, 2) * query.shape[2] ** -0.5
        weights = np.exp(logits - logits.max(2, keepdims=True))
        mixed = weights / weights.sum(2, keepdims=True) @ value
        return self._linear(f"{name}.out_proj", mixed.swapaxes(0, 1).reshape(x.shape))

    def _linear(self, name: str, x: Floats) -> Floats:
        return (self._weights[f"{name}.weight"] @ x.T).T + self._weights[f"{name}.bias"]

    def _norm(self, name: str, x: Floats) -> Floats:
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + self._epsilon)
        return x * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]


def _gelu(x: Floats) -> Floats:
    return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * x * (1 + 0.044715 * x * x)))
