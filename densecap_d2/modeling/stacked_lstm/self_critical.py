"""Self-critical training of every stage (Rennie et al. 2017; Gu et al. 2018)."""

from collections.abc import Iterable, Sequence

import torch
from detectron2.utils.events import get_event_storage
from torch import Tensor
from torch.nn import functional as F

from ...errors import InputError
from ...metrics import CiderD
from ...search import greedy_search, log_likelihoods, sample_search
from ...text import PAD, normalize
from ..word_embedding import shift_right
from .decoder import STAGES, StackedDecoder, StackedDecoding, Visual


class SelfCriticalLoss:
    def __init__(self, training_captions: Iterable[Sequence[str]], samples: int = 1) -> None:
        """
        Args:
            training_captions: each image's, for CIDEr-D's document frequencies.
            samples: how many captions of an image each stage draws.
        """
        if samples < 1:
            raise InputError(f"MODEL.LSTM.SAMPLES is {samples}, and must be at least 1.")
        self._samples = samples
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
        """Each stage samples captions of each image, and learns by their advantages."""
        device, images = visual.cells.device, len(references)
        rows = images * self._samples * STAGES
        stages = torch.arange(rows, device=device) % STAGES
        with torch.no_grad():
            sampled, greedy = (
                search(
                    StackedDecoding(decoder, visual, stages[:count]),
                    count,
                    max_words=max_words,
                    device=device,
                ).tokens
                for search, count in ((sample_search, rows), (greedy_search, images * STAGES))
            )
        # Autocast would reuse the weights as it cast them above, where no gradient reaches them.
        torch.clear_autocast_cache()
        written = torch.cat([some.view(images, -1, max_words) for some in (sampled, greedy)], dim=1)
        decode = decoder.embedding.vocabulary.decode
        rewards = torch.tensor(
            [
                self.rewards([decode(tokens) for tokens in captions], true)
                for captions, true in zip(written.tolist(), references, strict=True)
            ]
        ).view(images, -1, STAGES)
        get_event_storage().put_scalar("greedy_CIDErD", 100 * float(rewards[:, -1, -1].mean()))
        if self._samples == 1:
            advantage = advantages(rewards[:, 0], rewards[:, 1])
        else:
            advantage = over_siblings(rewards[:, :-1])
        advantage = advantage.flatten().to(device)

        sampled = sampled[:, (sampled != PAD).any(0)]
        outputs, _ = decoder(shift_right(sampled), visual)
        logits = decoder.embedding.logits(outputs[stages, torch.arange(rows, device=device)])
        return -(advantage * log_likelihoods(logits, sampled)).sum() / (sampled != PAD).sum()


def advantages(sampled: Tensor, greedy: Tensor) -> Tensor:
    """(B, stages): a sample's reward over its stage's greedy caption and the sample before."""
    return sampled - greedy + F.pad(sampled.diff(dim=1), (1, 0))


def over_siblings(sampled: Tensor) -> Tensor:
    """(B, samples, stages): a sample's reward over the mean of its stage's other samples."""
    return sampled - (sampled.sum(1, keepdim=True) - sampled) / (sampled.shape[1] - 1)
