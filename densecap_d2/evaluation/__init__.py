from .dense_evaluator import DenseCaptionEvaluator
from .truth import true_images

__all__ = ["DenseCaptionEvaluator", "true_images"]
