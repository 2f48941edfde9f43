"""Turns boxes into captions as ETDC does: it merges, encodes and decodes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Self

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.layers import ShapeSpec
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from ...decoding import Hypotheses, beam_search, greedy_search
from ...errors import InputError
from ...text import FIRST_WORD, PAD, tokenize
from ...text.english import SMALL_WORDS
from ..caption_head import CAPTION_HEAD_REGISTRY, CaptionHead, IndexedRegions, Regions
from ..word_embedding import WordEmbedding, shift_right
from .decoder import CachedDecoding, Decoder, EncodedRegions, PaddedDecoding
from .encoder import Encoder
from .merge import FeatureContextMerge
from .tcm import Neighbourhood, TextualContext


@CAPTION_HEAD_REGISTRY.register()
class ETDCCaptionHead(CaptionHead):
    """Captions regions with a Transformer encoder, and a decoder that may have TCM."""

    reads_blocks = True

    @configurable
    def __init__(
        self,
        *,
        shapes: Sequence[ShapeSpec],
        width: int = 512,
        feedforward_width: int = 2048,
        heads: int = 8,
        layers: int = 2,
        dropout: float = 0.1,
        resolution: int = 7,
        box_geometry: bool = True,
        sine_positions: bool = False,
        reads_objects: bool = False,
        classifier_width: int = 0,
        capacity: int = 12000,
        max_words: int = 15,
        beam_size: int = 1,
        distinct_words: bool = False,
        tcm: bool = True,
        zero_init_tcm: bool = False,
        max_neighbours: int = 31,
        neighbour_dropout: float = 0.0,
        label_smoothing: float = 0.0,
    ) -> None:
        """Build the head. `from_config` names the config key behind each argument."""
        super().__init__()
        if beam_size < 1 or max_words < 1:
            raise InputError("TEST.BEAM_SIZE and MODEL.VOCABULARY.MAX_WORDS must be at least 1.")
        embedding = WordEmbedding(capacity=capacity, width=width)
        self.merge = FeatureContextMerge(
            shapes=shapes,
            resolution=resolution,
            width=width,
            geometry=box_geometry,
            sine=sine_positions,
            context=reads_objects,
            classifier_width=classifier_width,
        )
        transformer: dict[str, Any] = {
            "layers": layers,
            "width": width,
            "feedforward_width": feedforward_width,
            "heads": heads,
            "dropout": dropout,
        }
        self.encoder = Encoder(**transformer)
        self.decoder = Decoder(embedding=embedding, tcm=tcm, **transformer)
        for module in self.decoder.modules():
            if zero_init_tcm and isinstance(module, TextualContext):
                module.zero_output()
        self.reads_objects = reads_objects
        self.max_words = max_words
        self.beam_size = beam_size
        self.distinct_words = distinct_words
        self.max_neighbours = max_neighbours
        self.neighbour_dropout = neighbour_dropout
        self.label_smoothing = label_smoothing

    @classmethod
    def from_config(cls, cfg: CfgNode, shapes: Sequence[ShapeSpec]) -> dict[str, Any]:
        etdc, tcm, objects = cfg.MODEL.ETDC, cfg.MODEL.TCM, cfg.MODEL.OBJECTS
        return {
            "shapes": shapes,
            "width": etdc.WIDTH,
            "feedforward_width": etdc.FEEDFORWARD_WIDTH,
            "heads": etdc.HEADS,
            "layers": etdc.LAYERS,
            "dropout": etdc.DROPOUT,
            "resolution": etdc.POOLER_RESOLUTION,
            "box_geometry": etdc.BOX_GEOMETRY,
            "sine_positions": etdc.SINE_POSITIONS,
            "reads_objects": objects.IN_ENCODER,
            "classifier_width": objects.CLASSIFIER_WIDTH if objects.CLASSIFIER else 0,
            "capacity": cfg.MODEL.VOCABULARY.CAPACITY,
            "max_words": cfg.MODEL.VOCABULARY.MAX_WORDS,
            "beam_size": cfg.TEST.BEAM_SIZE,
            "distinct_words": cfg.TEST.DISTINCT_WORDS,
            "tcm": tcm.ENABLED,
            "zero_init_tcm": tcm.ZERO_INIT,
            "max_neighbours": tcm.MAX_NEIGHBOURS,
            "neighbour_dropout": tcm.NEIGHBOUR_DROPOUT,
            "label_smoothing": etdc.LABEL_SMOOTHING,
        }

    def loss(self, regions: Regions, captions: Sequence[str]) -> dict[str, Tensor]:
        """Return L_caption of Eq. 10, the mean cross-entropy of the words and of each end."""
        return {
            "loss_caption": self._cross_entropy(self.encode(regions), captions, regions.supervised)
        }

    def generate_tokens(self, regions: Regions) -> tuple[Tensor, Tensor]:
        """Caption all regions of all images together."""
        return self.search(self.encode(regions))

    def embed(self, regions: Regions) -> Tensor:
        """Return the encoder's input (N, 2 + O, D)."""
        return self._tokens(regions)[0]

    def score_phrase(self, images: Sequence[IndexedRegions], phrase: str) -> Tensor:
        """Teacher-force `phrase` on every region, while TCM reads the others' own captions."""
        embedding, length = self.decoder.embedding, len(tokenize(phrase))
        if length > self.max_words:
            raise InputError(
                f"The query has {length} words, and this model reads {self.max_words}."
            )
        device, inputs = embedding.weight.device, [image.features for image in images]
        widest = max(tokens.shape[1] for tokens in inputs)
        padded = torch.cat([F.pad(x, (0, 0, 0, widest - x.shape[1])) for x in inputs])
        counts = torch.cat([torch.full((len(x), 1), x.shape[1]) for x in inputs])
        present = None if (counts == widest).all() else (torch.arange(widest) < counts).to(device)
        boxes = [image.boxes.to(device) for image in images]
        encoded = self._encode_tokens(padded.to(device, torch.float32), present, boxes)
        if self.decoder.has_tcm:
            own = embedding.encode([text for image in images for text in image.captions], length)
            own = F.pad(own, (0, length), value=PAD)[:, :length]
            encoded = self.decoder.fix_neighbours(shift_right(own), encoded)
        targets = embedding.encode([phrase], length)[:, :length]
        logits = embedding.logits(self.decoder(shift_right(targets), encoded))
        scores = logits.float().log_softmax(2)
        return scores[:, torch.arange(length, device=device), targets[0]].sum(1)

    def distillation_loss(self, teacher: Self, regions: Regions, captions: Sequence[str]) -> Tensor:
        """Return the mean KL divergence from the teacher's distribution of each next word.

        The captions alone would teach the likeliest word, and lose the odds of the others.
        """
        with torch.no_grad():
            wanted, _ = teacher._next_word_logits(
                teacher.encode(regions), captions, regions.supervised
            )
        logits, _ = self._next_word_logits(self.encode(regions), captions, regions.supervised)
        known = logits.log_softmax(1)[:, : wanted.shape[1]]  # New words come after the teacher's.
        return F.kl_div(known, wanted.softmax(1), reduction="batchmean")

    def attention_between_regions(self, regions: Regions, captions: Sequence[str]) -> Tensor:
        """Return TCM's attention, averaged over its heads and layers."""
        if not self.decoder.has_tcm:
            return super().attention_between_regions(regions, captions)
        tokens = shift_right(self._targets(captions))
        return torch.stack(self.decoder.tcm_attention(tokens, self.encode(regions))).mean(0)

    def encode(self, regions: Regions) -> EncodedRegions:
        """Return all that the decoder knows of the regions before their first word."""
        return self._encode_tokens(*self._tokens(regions), regions.boxes, regions.blocked_pairs)

    def search(self, encoded: EncodedRegions) -> Hypotheses:
        """Return the best caption of each region, greedily or by a beam."""
        return self._search(PaddedDecoding, encoded)

    def _search(self, decoding: type[CachedDecoding], encoded: EncodedRegions) -> Hypotheses:
        count, beams, device = encoded.count, self.beam_size, self.decoder.embedding.weight.device
        limits: dict[str, Any] = {"max_words": self.max_words, "device": device}
        if self.distinct_words:
            limits["once"] = self._content_words()
        if beams == 1 or count == 0:
            return greedy_search(decoding(self.decoder, encoded), count, **limits)
        if self.decoder.has_tcm:
            greedy = greedy_search(decoding(self.decoder, encoded), count, **limits)
            encoded = self.decoder.fix_neighbours(shift_right(greedy.tokens), encoded)
        return beam_search(decoding(self.decoder, encoded, beams), count, beams=beams, **limits)

    def _content_words(self) -> Tensor:
        """Return (V,), true for the words other than English articles and prepositions."""
        embedding = self.decoder.embedding
        flags = _are_content_words(embedding.vocabulary.words)
        return torch.from_numpy(flags).to(embedding.weight.device)

    def _tokens(self, regions: Regions) -> tuple[Tensor, Tensor | None]:
        """Return the encoder's input (N, 2 + O, D), and which tokens are present."""
        tokens, present = self.merge(regions)
        return tokens, present

    def _targets(self, captions: Sequence[str]) -> Tensor:
        """Return the tokens (N, L) that the decoder writes for these captions."""
        return self.decoder.embedding.encode(captions, self.max_words)

    def _encode_tokens(
        self,
        tokens: Tensor,
        present: Tensor | None,
        boxes: Sequence[Tensor],
        blocked_pairs: Sequence[Tensor] | None = None,
    ) -> EncodedRegions:
        neighbourhood = Neighbourhood.of(
            boxes,
            max_neighbours=self.max_neighbours,
            dropout=self.neighbour_dropout if self.training else 0.0,
            blocked_pairs=blocked_pairs,
        )
        return self.decoder.prepare(self.encoder(tokens, present), present, neighbourhood)

    def _cross_entropy(
        self, encoded: EncodedRegions, captions: Sequence[str], supervised: Tensor | None = None
    ) -> Tensor:
        logits, targets = self._next_word_logits(encoded, captions, supervised)
        return F.cross_entropy(logits, targets, label_smoothing=self.label_smoothing)

    def _next_word_logits(
        self, encoded: EncodedRegions, captions: Sequence[str], supervised: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the logits (words, V) and the ids (words,) of the captions' words and ends."""
        targets = self._targets(captions)
        states = self.decoder(shift_right(targets), encoded)
        written = targets != PAD if supervised is None else (targets != PAD) & supervised[:, None]
        return self.decoder.embedding.logits(states[written]), targets[written]


@lru_cache(maxsize=8)
def _are_content_words(words: tuple[str, ...]) -> NDArray[np.bool_]:
    return np.array([False] * FIRST_WORD + [word not in SMALL_WORDS for word in words])
