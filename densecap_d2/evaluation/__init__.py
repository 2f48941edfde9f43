"""How are a model's outputs scored inside detectron2's loops?"""

from .evaluators import DenseCaptionEvaluator, ImageCaptionEvaluator
from .truth import scoring_vocabulary, true_captions, true_images

__all__ = [
    "DenseCaptionEvaluator",
    "ImageCaptionEvaluator",
    "scoring_vocabulary",
    "true_captions",
    "true_images",
]
