"""What are the models, and the parts that they put into detectron2's registries?"""

from .backbone import ACNBackbone, FrozenTrunk, FusedBackbone, TimmTrunk, small_resnet
from .caption_head import CAPTION_HEAD_REGISTRY, CaptionHead, IndexedRegions, Regions
from .etdc import ETDCCaptionHead, ETDCROIHeads, Resampler, SecondStage
from .general import PhraseMemory, RegionEmbedder
from .meta_arch import Captioner, DenseCaptioner, ImageCaptioner, captions_whole_images
from .objects import ObjectExtractor
from .stacked_lstm import StackedDecoder
from .word_embedding import WordEmbedding

__all__ = [
    "CAPTION_HEAD_REGISTRY",
    "ACNBackbone",
    "CaptionHead",
    "Captioner",
    "DenseCaptioner",
    "ETDCCaptionHead",
    "ETDCROIHeads",
    "FrozenTrunk",
    "FusedBackbone",
    "ImageCaptioner",
    "IndexedRegions",
    "ObjectExtractor",
    "PhraseMemory",
    "RegionEmbedder",
    "Regions",
    "Resampler",
    "SecondStage",
    "StackedDecoder",
    "TimmTrunk",
    "WordEmbedding",
    "captions_whole_images",
    "small_resnet",
]
