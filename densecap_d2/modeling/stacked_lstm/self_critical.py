"""Implements self-critical training (Rennie et al. 2017; Gu et al. 2018; Cornia et al. 2020)."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import torch
from detectron2.utils.events import get_event_storage
from torch import Tensor
from torch.nn import functional as F

from ...decoding import Hypotheses, beam_hypotheses, greedy_search, log_likelihoods, sample_search
from ...errors import InputError
from ...metrics import CiderD
from ...text import PAD, normalize
from ..word_embedding import shift_right
from .decoder import STAGES, StackedDecoder, StackedDecoding, Visual


class SelfCriticalLoss:
    """Rewards the captions that a model writes by their CIDEr-D."""

    def __init__(self, training_captions: Iterable[Sequence[str]], beams: int = 0) -> None:
        """Count the training set's n-grams.

        Args:
            training_captions: each image's, for CIDEr-D's document frequencies.
            beams: 0 has every stage draw a caption of each image, as Gu et al. do. Otherwise the
                last stage's beam search writes so many, which are compared with each other.
        """
        if beams and beams < 2:
            raise InputError(f"MODEL.LSTM.REWARDED_BEAMS is {beams}, and must be 0 or at least 2.")
        self._beams = beams
        self._cider = CiderD([normalize(text) for text in texts] for texts in training_captions)

    def rewards(self, captions: Sequence[str], references: Sequence[str]) -> list[float]:
        """Return the CIDEr-D of each of one image's captions."""
        return self._cider.scores(captions, [normalize(text) for text in references])

    def __call__(
        self,
        decoder: StackedDecoder,
        visual: Visual,
        references: Sequence[Sequence[str]],
        max_words: int,
    ) -> Tensor:
        """Write captions of each image, and learn by their advantages."""
        device, images, beams = visual.cells.device, len(references), self._beams
        writers = torch.full((beams,), STAGES - 1) if beams else torch.arange(STAGES)
        stages = writers.repeat(images).to(device)

        def write(search: Callable[..., Hypotheses], count: int) -> tuple[Tensor, Tensor]:
            """Return the captions (rows, max words), and their rewards (images, writers)."""
            with torch.no_grad():
                decoding = StackedDecoding(decoder, visual, stages)
                tokens = search(decoding, count, max_words=max_words, device=device).tokens
            decode = decoder.embedding.vocabulary.decode
            pairs = zip(tokens.view(images, -1, max_words).tolist(), references, strict=True)
            rewards = [self.rewards(list(map(decode, rows)), true) for rows, true in pairs]
            return tokens, torch.tensor(rewards, device=device)

        if beams:
            sampled, rewards = write(partial(beam_hypotheses, beams=beams), images)
            advantage = over_siblings(rewards)
        else:
            sampled, rewards = write(sample_search, len(stages))
            advantage = advantages(rewards, write(greedy_search, len(stages))[1])
        of_last_stage = rewards[:, -(beams or 1) :]
        get_event_storage().put_scalar("sampled_CIDErD", 100 * float(of_last_stage.mean()))
        # Autocast would reuse the weights as it cast them above, where no gradient reaches them.
        torch.clear_autocast_cache()

        sampled = sampled[:, (sampled != PAD).any(0)]
        outputs, _ = decoder(shift_right(sampled), visual)
        logits = decoder.embedding.logits(outputs[stages, torch.arange(len(stages), device=device)])
        likelihoods = log_likelihoods(logits, sampled)
        return -(advantage.flatten() * likelihoods).sum() / (sampled != PAD).sum()


def advantages(sampled: Tensor, greedy: Tensor) -> Tensor:
    """Return each sample's reward over its stage's greedy caption and the sample before it."""
    return sampled - greedy + F.pad(sampled.diff(dim=1), (1, 0))


def over_siblings(rewards: Tensor) -> Tensor:
    """Return each hypothesis's reward (B, beams) over the mean of its image's other ones."""
    return rewards - (rewards.sum(1, keepdim=True) - rewards) / (rewards.shape[1] - 1)
