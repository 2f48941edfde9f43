"""Self-critical training of every stage (Rennie et al. 2017; Gu et al. 2018)."""

from collections.abc import Iterable, Sequence

import torch
from detectron2.utils.events import get_event_storage
from torch import Tensor
from torch.nn import functional as F

from ...metrics import CiderD
from ...search import greedy_search, log_likelihoods, sample_search
from ...text import PAD, normalize
from ..word_embedding import shift_right
from .decoder import STAGES, StackedDecoder, StackedDecoding, Visual


class SelfCriticalLoss:
    def __init__(self, training_captions: Iterable[Sequence[str]]) -> None:
        """
        Args:
            training_captions: each image's, for CIDEr-D's document frequencies.
        """
        self._cider = CiderD([normalize(text) for text in some] for some in training_captions)

    def rewards(self, captions: Sequence[str], references: Sequence[str]) -> list[float]:
        """The CIDEr-D of each of one image's captions."""
        return self._cider.scores(captions, [normalize(text) for text in references])

    def __call__(
        self,
        decoder: StackedDecoder,
        visual: Visual,
        references: Sequence[Sequence[str]],
        max_words: int,
    ) -> Tensor:
        """Each stage samples one caption of each image, and learns by its advantage."""
        device, rows = visual.cells.device, len(references) * STAGES
        stages = torch.arange(rows, device=device) % STAGES
        with torch.no_grad():
            sampled, greedy = (
                search(
                    StackedDecoding(decoder, visual, stages),
                    rows,
                    max_words=max_words,
                    device=device,
                ).tokens
                for search in (sample_search, greedy_search)
            )
        # Autocast would reuse the weights as it cast them above, where no gradient reaches them.
        torch.clear_autocast_cache()
        written = torch.cat([some.view(-1, STAGES, max_words) for some in (sampled, greedy)], dim=1)
        decode = decoder.embedding.vocabulary.decode
        rewards = torch.tensor(
            [
                self.rewards([decode(tokens) for tokens in captions], true)
                for captions, true in zip(written.tolist(), references, strict=True)
            ]
        )
        get_event_storage().put_scalar("greedy_CIDErD", 100 * float(rewards[:, -1].mean()))
        advantage = advantages(rewards[:, :STAGES], rewards[:, STAGES:]).flatten().to(device)

        sampled = sampled[:, (sampled != PAD).any(0)]
        outputs, _ = decoder(shift_right(sampled), visual)
        logits = decoder.embedding.logits(outputs[stages, torch.arange(rows, device=device)])
        return -(advantage * log_likelihoods(logits, sampled)).sum() / (sampled != PAD).sum()


def advantages(sampled: Tensor, greedy: Tensor) -> Tensor:
    """(B, stages): a sample's reward over its stage's greedy caption and the sample before."""
    return sampled - greedy + F.pad(sampled.diff(dim=1), (1, 0))
