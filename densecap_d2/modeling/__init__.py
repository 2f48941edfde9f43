from .backbone import FrozenTrunk, TimmTrunk
from .etdc import ETDCROIHeads
from .meta_arch import Captioner, DenseCaptioner

__all__ = ["Captioner", "DenseCaptioner", "ETDCROIHeads", "FrozenTrunk", "TimmTrunk"]
