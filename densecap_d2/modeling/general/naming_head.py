"""Defines the caption head that writes a region's name first, and then a caption around it."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from torch import Tensor
from torch.nn import functional as F

from ...errors import InputError
from ...text import PAD
from ...text.templates import (
    MIN_STORED_SENTENCE,
    NAME_SLOTS,
    NO_WORD,
    RESERVED_WORDS,
    WHOLE_IMAGE,
    template_ids,
)
from ..caption_head import CAPTION_HEAD_REGISTRY, Regions
from ..etdc.decoder import CachedDecoding, EncodedRegions
from ..etdc.tcm import Neighbourhood
from ..word_embedding import shift_right
from .evidence import GuidedRegions
from .memory_head import MemoryCaptionHead
from .word_kinds import word_kinds
from .writer import CaptionWriter, Caution, NamedCaptions, fill_in


@CAPTION_HEAD_REGISTRY.register()
class NamingCaptionHead(MemoryCaptionHead):
    """Names each region, and describes it as far as it is sure. A given name steers the caption.

    The probability that it returns is the name's, so a box with a doubtful subject ranks low.
    """

    @configurable
    def __init__(self, *, caution: Caution, extra_names: Iterable[str] = (), **memory: Any) -> None:
        """Build the head. `from_config` names the config key behind each argument."""
        super().__init__(**memory)
        if self.beam_size != 1:
            raise InputError("A model with names has no beam search. Set TEST.BEAM_SIZE to 1.")
        self.caution = caution
        self.extra_names = frozenset(extra_names)

    @classmethod
    def from_config(cls, cfg: CfgNode, shapes: Sequence[ShapeSpec]) -> dict[str, Any]:
        caution = Caution(**{key.lower(): value for key, value in cfg.TEST.CAUTION.items()})
        return super().from_config(cfg, shapes) | {
            "caution": caution,
            "extra_names": cfg.TEST.EXTRA_NAMES,
        }

    def add_words(self, words: Iterable[str]) -> None:
        super().add_words([*RESERVED_WORDS, *words])

    def sentence_loss(self, images: Regions, sentences: Sequence[str]) -> Tensor:
        """Return the loss of one sentence for each region, which is a whole photograph."""
        tokens, present = self._tokens(images)
        alone = torch.cat(list(images.boxes)).split(1)
        encoded = self._encode_tokens(tokens, present, alone)
        return self._cross_entropy(encoded, [f"{WHOLE_IMAGE} {text}" for text in sentences])

    def generate(self, regions: Regions) -> tuple[list[str], Tensor]:
        """Return each region's caption, and the log-probability of its name (N,)."""
        written, decode = self.write(regions), self.decoder.embedding.vocabulary.decode
        return [decode(row) for row in written.captions.tolist()], written.log_probability

    def write(self, regions: Regions, given: Tensor | None = None) -> NamedCaptions:
        """Return the regions' names and captions as tokens.

        Args:
            given: (N, 2), the `name_ids` that a region must have, or `PAD` where it is free.
        """
        encoded, embedding = self.encode(regions), self.decoder.embedding
        kinds = word_kinds(embedding.vocabulary.words, embedding.weight.device, self.extra_names)
        if given is None:
            given = kinds.stem.new_full((encoded.count, NAME_SLOTS), PAD)
        evidence = (
            encoded.evidence
            if isinstance(encoded, GuidedRegions)
            else embedding.weight.new_zeros(encoded.count, 1)
        )
        decoding = CachedDecoding(self.decoder, encoded)
        return CaptionWriter(decoding, kinds, evidence, self.caution, self.max_words)(given)

    def attention_between_regions(self, regions: Regions, captions: Sequence[str]) -> Tensor:
        """Return TCM's attention at each word. For the name it is that of the name's first step."""
        attention = super().attention_between_regions(regions, captions)
        targets = self._targets(captions)
        steps = fill_in(torch.arange(targets.shape[1]).to(targets).expand_as(targets), targets)
        steps = Neighbourhood.of(regions.boxes).by_image(steps).permute(1, 2, 0)  # (B, L, R)
        return attention.gather(1, steps[..., None].expand(-1, -1, -1, attention.shape[3]))

    def _targets(self, captions: Sequence[str]) -> Tensor:
        embedding = self.decoder.embedding
        rows = [template_ids(embedding.vocabulary, caption) for caption in captions]
        length = max(map(len, rows), default=NAME_SLOTS)
        padded = [row + [PAD] * (length - len(row)) for row in rows]
        return torch.tensor(padded, dtype=torch.long, device=embedding.weight.device).view(
            -1, length
        )

    def _next_word_logits(
        self, encoded: EncodedRegions, captions: Sequence[str], supervised: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        targets = self._targets(captions)
        states = self.decoder(shift_right(targets), encoded)
        # A sentence's empty name is always given, and never predicted.
        is_given = (targets[:, :1] == NO_WORD).expand(-1, NAME_SLOTS)
        learned = (targets != PAD) & ~F.pad(is_given, (0, targets.shape[1] - NAME_SLOTS))
        if supervised is not None:
            learned &= supervised[:, None]
        return self.decoder.embedding.logits(states[learned]), targets[learned]

    def _stored_caption(self, ids: list[int]) -> str:
        text = super()._stored_caption(ids)
        return f"{WHOLE_IMAGE} {text}" if len(text.split()) >= MIN_STORED_SENTENCE else text
