"""How do the parts form a whole model?"""

from .captioner import Captioner
from .dense_captioner import DenseCaptioner
from .image_captioner import ImageCaptioner, captions_whole_images

__all__ = ["Captioner", "DenseCaptioner", "ImageCaptioner", "captions_whole_images"]
