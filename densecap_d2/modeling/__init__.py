"""What are the models, and the parts that they put into detectron2's registries?"""

from .backbone import FrozenTrunk, TimmTrunk
from .etdc import ETDCROIHeads
from .meta_arch import Captioner, DenseCaptioner, ImageCaptioner, captions_whole_images
from .objects import ObjectExtractor

__all__ = [
    "Captioner",
    "DenseCaptioner",
    "ETDCROIHeads",
    "FrozenTrunk",
    "ImageCaptioner",
    "ObjectExtractor",
    "TimmTrunk",
    "captions_whole_images",
]
