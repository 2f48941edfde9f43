"""How are a model's outputs scored inside detectron2's loops?"""

from .evaluators import DenseCaptionEvaluator, ImageCaptionEvaluator
from .truth import true_captions, true_images

__all__ = ["DenseCaptionEvaluator", "ImageCaptionEvaluator", "true_captions", "true_images"]
