"""How is a model run? The modules here serve both training and inference."""

from .inference.predictor import CaptionPredictor
from .retrieval.region_index import RegionIndex
from .training.prepare import prepare_for_training
from .training.trainer import CaptionTrainer
from .training.validation import ValidationLoss

__all__ = [
    "CaptionPredictor",
    "CaptionTrainer",
    "RegionIndex",
    "ValidationLoss",
    "prepare_for_training",
]
