"""How is a model run? The modules here serve both training and inference."""

from .inference.predictor import CaptionPredictor
from .training.trainer import CaptionTrainer

__all__ = ["CaptionPredictor", "CaptionTrainer"]
