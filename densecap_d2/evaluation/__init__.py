from .dense_evaluator import DenseCaptionEvaluator
from .image_evaluator import ImageCaptionEvaluator
from .truth import true_captions, true_images

__all__ = ["DenseCaptionEvaluator", "ImageCaptionEvaluator", "true_captions", "true_images"]
