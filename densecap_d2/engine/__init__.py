from .trainer import CaptionTrainer

__all__ = ["CaptionTrainer"]
