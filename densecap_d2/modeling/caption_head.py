"""Defines what the rest of the package asks of a head that turns boxes into captions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.utils.registry import Registry
from torch import Tensor, nn

from ..errors import IMPORT_CURE, InputError
from ..layers import ImageSizes, Maps
from ..structures import ObjectContext
from ..text import Vocabulary
from .word_embedding import WordEmbedding

# An entry is called with `cfg` and the shapes of `MODEL.ROI_HEADS.IN_FEATURES`, as a list.
CAPTION_HEAD_REGISTRY = Registry("CAPTION_HEAD")


@dataclass(frozen=True)
class Regions:
    """Holds the N boxes of a batch that a head is to caption, with all that is known of them.

    Attributes:
        maps: one (B, channels, height, width) for each of `MODEL.ROI_HEADS.IN_FEATURES`.
            A head that `reads_blocks` may get a list of these, one for each shape of image.
        boxes: for each image (R, 4), as corners in the pixels of the model's input.
        objects: each image's detected objects, if the head `reads_objects`.
        vectors: (N, F), the regions in a text tower's space, if the model has a `RegionEmbedder`.
        swapped: (N,), in training the object whose feature replaces the region's; -1 for none.
        blocked_pairs: for each image (R, R), the regions that must not see each other.
        supervised: (N,), in fine-tuning the regions that `loss` and `distillation_loss` count.
            The others are there only as their neighbours. None: all count.
    """

    maps: Sequence[Maps]
    boxes: Sequence[Tensor]
    image_sizes: ImageSizes
    objects: Sequence[ObjectContext] | None = None
    vectors: Tensor | None = None
    swapped: Tensor | None = None
    blocked_pairs: Sequence[Tensor] | None = None
    supervised: Tensor | None = None


class IndexedRegions(NamedTuple):
    """Holds one image's regions as search keeps them.

    Attributes:
        boxes: (R, 4), as corners in the original image's pixels.
        scores: (R,), the detector's.
        features: (R, ...), what `CaptionHead.embed` gave; or the regions' `vectors`.
        captions: what the model calls each region.
    """

    boxes: Tensor
    scores: Tensor
    features: Tensor
    captions: Sequence[str]


class CaptionHead(nn.Module):
    """Is the base of all caption heads. A head implements `loss` and `generate_tokens`.

    Its `WordEmbedding` is given the training set's words, and stores them in the checkpoint. A head
    that has none implements `generate` instead, and cannot be exported to ONNX. For search a head
    also implements `embed` and `score_phrase`.
    """

    reads_objects = False
    reads_blocks = False  # If true, images of several shapes are captioned in one call.

    def loss(self, regions: Regions, captions: Sequence[str]) -> dict[str, Tensor]:
        """Return the losses for one true caption of each region. There is at least one region."""
        raise NotImplementedError

    def generate(self, regions: Regions) -> tuple[list[str], Tensor]:
        """Return each region's caption, and the mean log-probability of its words (N,)."""
        tokens, log_probability = self.generate_tokens(regions)
        assert self.vocabulary is not None, "A head that gives tokens needs a WordEmbedding."
        return [*map(self.vocabulary.decode, tokens.tolist())], log_probability

    def generate_tokens(self, regions: Regions) -> tuple[Tensor, Tensor]:
        """Return what `generate` does, with tokens (N, L) in the place of the captions."""
        raise NotImplementedError

    def embed(self, regions: Regions) -> Tensor:
        """Return all that `score_phrase` needs of each region, as (N, ...)."""
        raise InputError(f"{type(self).__name__} cannot be searched, since it has no `embed`.")

    def score_phrase(self, images: Sequence[IndexedRegions], phrase: str) -> Tensor:
        """Return the log-probability that each region's caption begins with `phrase`, as (N,)."""
        raise NotImplementedError

    def distillation_loss(self, teacher: Self, regions: Regions, captions: Sequence[str]) -> Tensor:
        """Return a loss that keeps this head close to an earlier copy, which wrote `captions`.

        By default it is the loss of those captions.
        """
        return torch.stack(list(self.loss(regions, captions).values())).sum()

    def attention_between_regions(self, regions: Regions, captions: Sequence[str]) -> Tensor:
        """Return how much each region attends to each other one at each word, as (B, L, R, R)."""
        raise InputError("This model has no TCM, so its regions do not attend to each other.")

    @property
    def vocabulary(self) -> Vocabulary | None:
        """Return the words that the head knows, or None if it has no fixed list of them."""
        return next((embedding.vocabulary for embedding in self._embeddings()), None)

    def add_words(self, words: Iterable[str]) -> None:
        """Learn to spell the new ones among `words`, of which the first matter most."""
        words = list(words)
        for embedding in self._embeddings():
            embedding.extend(words)

    def _embeddings(self) -> Iterable[WordEmbedding]:
        return (part for part in self.modules() if isinstance(part, WordEmbedding))


def build_caption_head(cfg: CfgNode, shapes: Sequence[ShapeSpec]) -> CaptionHead:
    """Return the head that `MODEL.CAPTION_HEAD.NAME` names."""
    name = cfg.MODEL.CAPTION_HEAD.NAME
    if name not in CAPTION_HEAD_REGISTRY:
        raise InputError(
            f'MODEL.CAPTION_HEAD.NAME is "{name}", which is not in CAPTION_HEAD_REGISTRY. '
            + IMPORT_CURE
        )
    head: CaptionHead = CAPTION_HEAD_REGISTRY.get(name)(cfg, shapes)
    return head
