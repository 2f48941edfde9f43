from .captioner import Captioner
from .dense_captioner import DenseCaptioner

__all__ = ["Captioner", "DenseCaptioner"]
