from .backbone import FrozenTrunk, TimmTrunk
from .etdc import ETDCROIHeads
from .meta_arch import Captioner, DenseCaptioner
from .objects import ObjectExtractor

__all__ = [
    "Captioner",
    "DenseCaptioner",
    "ETDCROIHeads",
    "FrozenTrunk",
    "ObjectExtractor",
    "TimmTrunk",
]
