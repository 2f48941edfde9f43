from .predictor import CaptionPredictor
from .trainer import CaptionTrainer

__all__ = ["CaptionPredictor", "CaptionTrainer"]
