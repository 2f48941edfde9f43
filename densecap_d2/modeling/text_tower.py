"""SigLIP's text tower, which search and labelling use. Captioning never loads it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn import functional as F

from ..errors import InputError, WeightsError
from ..storage.hub import find_hub_file

_FILES = ("config.json", "tokenizer.json", "model.safetensors")


class TextTower:
    """Embeds phrases in the space of the regions' vectors."""

    def __init__(self, source: str, device: str | torch.device = "cpu") -> None:
        """Load the tower from a Hugging Face repository, or from a folder with its files."""
        from tokenizers import Tokenizer
        from transformers import SiglipTextModel

        try:
            *_, folder = (find_hub_file(source, name).parent for name in _FILES)
            self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            with _quietly():
                self._model = SiglipTextModel.from_pretrained(folder).to(device).eval()
        except Exception as error:  # The hub's client and the loaders share no base class.
            raise WeightsError(
                f'The text tower of "{source}" cannot be loaded: {error}\n'
                f"Without a network, give a folder with its {', '.join(_FILES)} as --trunk."
            ) from error
        # SigLIP reads its last position, so a shorter padding gives an unrelated vector.
        self._length = self._model.config.max_position_embeddings
        self._tokenizer.no_truncation()
        self._tokenizer.enable_padding(
            pad_id=self._tokenizer.token_to_id("</s>"), length=self._length
        )

    @torch.no_grad()
    def __call__(self, phrases: Sequence[str]) -> Tensor:
        """Return a vector of length 1 for each phrase, as (phrases, F)."""
        rows = [encoding.ids for encoding in self._tokenizer.encode_batch(list(phrases))]
        if (longest := max(map(len, rows))) > self._length:
            raise InputError(f"A phrase has {longest} tokens, and the model reads {self._length}.")
        tokens = torch.tensor(rows, device=self._model.device)
        return F.normalize(self._model(tokens).pooler_output, dim=1)


@contextmanager
def _quietly() -> Iterator[None]:
    """Keep transformers from listing each weight of the image tower as unused."""
    from transformers import logging

    level, had_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_progress_bar:
            logging.enable_progress_bar()
