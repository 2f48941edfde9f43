"""How does ETDC work? (Shao, Han, Debattista and Pang, IEEE Transactions on Multimedia, 2023.)"""

from .caption_head import ETDCCaptionHead
from .dvfh import Resampler
from .roi_heads import ETDCROIHeads
from .second_stage import SecondStage

__all__ = ["ETDCCaptionHead", "ETDCROIHeads", "Resampler", "SecondStage"]
