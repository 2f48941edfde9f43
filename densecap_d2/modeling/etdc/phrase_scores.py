"""How likely a given phrase is for each of many regions, with no need of their images."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ...layers import log_softmax_
from ...text import PAD
from ..word_embedding import shift_right
from .caption_head import CaptionHead
from .tcm import Neighbourhood


class IndexedRegions(NamedTuple):
    """One image's regions.

    Attributes:
        boxes: (R, 4), corners in the original image's pixels.
        scores: (R,), the detector's.
        tokens: (R, 2 + O, D) in float16, the encoder's input.
        captions: (R, max words), the greedy captions, which TCM reads as the neighbours'.
    """

    boxes: Tensor
    scores: Tensor
    tokens: Tensor
    captions: Tensor


def phrase_log_likelihoods(
    head: CaptionHead, images: Sequence[IndexedRegions], phrase: Sequence[int]
) -> Tensor:
    """(all regions,): the log-probability that a region's caption begins with `phrase`."""
    device, length = head.decoder.embedding.weight.device, len(phrase)
    widest = max(image.tokens.shape[1] for image in images)
    tokens = torch.cat([F.pad(i.tokens, (0, 0, 0, widest - i.tokens.shape[1])) for i in images])
    counts = torch.cat([torch.full((len(i.tokens), 1), i.tokens.shape[1]) for i in images])
    present = None if (counts == widest).all() else (torch.arange(widest) < counts).to(device)
    neighbourhood = Neighbourhood.of(
        [i.boxes.to(device) for i in images], max_neighbours=head.max_neighbours
    )
    encoded = head.encoder(tokens.to(device, torch.float32), present)
    regions = head.decoder.prepare(encoded, present, neighbourhood)
    if head.decoder.has_tcm:
        written = torch.cat([image.captions for image in images]).to(device, torch.long)
        written = F.pad(written, (0, length), value=PAD)[:, :length]
        regions = head.decoder.beside(shift_right(written), regions)
    targets = torch.tensor([phrase], device=device)
    logits = head.decoder.embedding.logits(head.decoder(shift_right(targets), regions))
    return log_softmax_(logits)[:, torch.arange(length, device=device), targets[0]].sum(1)
