"""Self-critical training (Rennie et al. 2017; Gu et al. 2018)."""

from collections.abc import Callable, Iterable, Sequence

import torch
from detectron2.utils.events import get_event_storage
from torch import Tensor
from torch.nn import functional as F

from ...errors import InputError
from ...metrics import CiderD
from ...search import Found, greedy_search, log_likelihoods, sample_search
from ...text import PAD, normalize
from ..word_embedding import shift_right
from .decoder import STAGES, StackedDecoder, StackedDecoding, Visual


class SelfCriticalLoss:
    def __init__(self, training_captions: Iterable[Sequence[str]], samples: int = 1) -> None:
        """
        Args:
            training_captions: each image's, for CIDEr-D's document frequencies.
            samples: 1 has every stage draw a caption of each image, as Gu et al. do. More has the
                last stage alone draw that many, and compares them with each other.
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
        """Sample captions of each image, and learn by their advantages."""
        device, images, each_stage = visual.cells.device, len(references), self._samples == 1
        writers = torch.arange(STAGES) if each_stage else torch.full((self._samples,), STAGES - 1)
        stages = writers.repeat(images).to(device)

        def write(search: Callable[..., Found]) -> tuple[Tensor, Tensor]:
            """The captions (rows, max words), and their rewards (images, writers)."""
            with torch.no_grad():
                decoding = StackedDecoding(decoder, visual, stages)
                tokens = search(decoding, len(stages), max_words=max_words, device=device).tokens
            decode = decoder.embedding.vocabulary.decode
            pairs = zip(tokens.view(images, -1, max_words).tolist(), references, strict=True)
            rewards = [self.rewards(list(map(decode, rows)), true) for rows, true in pairs]
            return tokens, torch.tensor(rewards, device=device)

        sampled, rewards = write(sample_search)
        get_event_storage().put_scalar("sampled_CIDErD", 100 * float(rewards[:, -1].mean()))
        if each_stage:
            advantage = advantages(rewards, write(greedy_search)[1])
        else:
            advantage = over_siblings(rewards)
        # Autocast would reuse the weights as it cast them above, where no gradient reaches them.
        torch.clear_autocast_cache()

        sampled = sampled[:, (sampled != PAD).any(0)]
        outputs, _ = decoder(shift_right(sampled), visual)
        logits = decoder.embedding.logits(outputs[stages, torch.arange(len(stages), device=device)])
        likelihoods = log_likelihoods(logits, sampled)
        return -(advantage.flatten() * likelihoods).sum() / (sampled != PAD).sum()


def advantages(sampled: Tensor, greedy: Tensor) -> Tensor:
    """(B, stages): a sample's reward over its stage's greedy caption and the sample before."""
    return sampled - greedy + F.pad(sampled.diff(dim=1), (1, 0))


def over_siblings(sampled: Tensor) -> Tensor:
    """(B, samples): a sample's reward over the mean of its image's other samples."""
    return sampled - (sampled.sum(1, keepdim=True) - sampled) / (sampled.shape[1] - 1)
