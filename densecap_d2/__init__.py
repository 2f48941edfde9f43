"""This package adds dense captioning to detectron2.

Importing it registers every part, and reads no file.

The names in `__all__` are the public interface, with the classes that docs/extending.md lists.

Shapes in docstrings: B images, R regions of an image, N regions of all images, O context objects,
L words, D width, V vocabulary.
"""

# ruff: noqa: E402
from .errors import DenseCapError, require_detectron2

require_detectron2()

from .config import add_densecap_config, get_config, register_config_keys
from .data import CaptionMapper, register_dense_captions, register_image_captions
from .engine.inference.predictor import CaptionPredictor
from .engine.retrieval.region_index import RegionIndex
from .engine.training.prepare import prepare_for_training
from .engine.training.trainer import CaptionTrainer
from .engine.training.validation import ValidationLoss
from .evaluation import DenseCaptionEvaluator, ImageCaptionEvaluator
from .layers import tune_for_cpu
from .modeling import CAPTION_HEAD_REGISTRY, CaptionHead
from .structures import Captions
from .visualization.visualizer import CaptionVisualizer

__version__ = "0.2.0"

__all__ = [
    "CAPTION_HEAD_REGISTRY",
    "CaptionHead",
    "CaptionMapper",
    "CaptionPredictor",
    "CaptionTrainer",
    "CaptionVisualizer",
    "Captions",
    "DenseCapError",
    "DenseCaptionEvaluator",
    "ImageCaptionEvaluator",
    "RegionIndex",
    "ValidationLoss",
    "add_densecap_config",
    "get_config",
    "prepare_for_training",
    "register_config_keys",
    "register_dense_captions",
    "register_image_captions",
    "tune_for_cpu",
]
