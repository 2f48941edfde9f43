"""Dense captioning for detectron2. Importing it registers every part, and reads no file.

The names in `__all__` are the public interface. The subpackages are not.

Shapes in docstrings: B images, R regions of an image, N regions of all images, O context objects,
L words, D width, V vocabulary.
"""

import importlib.util

if importlib.util.find_spec("detectron2") is None:
    raise ModuleNotFoundError(
        "densecap_d2 needs detectron2, which is not on PyPI. Run `make env` in the checkout, or "
        "`conda install -c conda-forge detectron2`, or build it from "
        "https://github.com/facebookresearch/detectron2.",
        name="detectron2",
    )

from .config import add_densecap_config, get_config
from .data import register_dense_captions, register_image_captions
from .engine import CaptionPredictor, CaptionTrainer
from .errors import DenseCapError
from .evaluation import DenseCaptionEvaluator, ImageCaptionEvaluator
from .structures import Captions

__version__ = "0.1.0"

__all__ = [
    "CaptionPredictor",
    "CaptionTrainer",
    "Captions",
    "DenseCapError",
    "DenseCaptionEvaluator",
    "ImageCaptionEvaluator",
    "add_densecap_config",
    "get_config",
    "register_dense_captions",
    "register_image_captions",
]
