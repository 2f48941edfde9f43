"""This package adds dense captioning to detectron2.

Importing it registers every part, and reads no file.

The names in `__all__` are the public interface, with the classes that docs/extending.md lists.

Shapes in docstrings: B images, R regions of an image, N regions of all images, O context objects,
L words, D width, V vocabulary.
"""

import importlib.util
import sys
import sysconfig
from pathlib import Path

if importlib.util.find_spec("detectron2") is None:
    raise ModuleNotFoundError(
        "densecap_d2 needs detectron2, which is not on PyPI. Run `make env` in the checkout, or "
        "`conda install -c conda-forge detectron2`, or build it from "
        "https://github.com/facebookresearch/detectron2.",
        name="detectron2",
    )


def _is_the_command() -> bool:
    """Tell whether this process is the `densecap` script or `python -m densecap_d2`."""
    if sys.argv[:1] == ["-m"]:  # Python is still looking for the module, so it is not named here.
        return sys.orig_argv[-len(sys.argv)] == __name__
    script = Path(sysconfig.get_path("scripts"), "densecap")
    return bool(sys.argv) and Path(sys.argv[0]).resolve() == script.resolve()


# These imports take seconds. The command first reads its flags, then imports only what it needs.
if not _is_the_command():
    from .config import add_densecap_config, get_config
    from .data import CaptionMapper, register_dense_captions, register_image_captions
    from .engine.inference.predictor import CaptionPredictor
    from .engine.retrieval.region_index import RegionIndex
    from .engine.training.prepare import prepare_for_training
    from .engine.training.trainer import CaptionTrainer
    from .engine.training.validation import ValidationLoss
    from .errors import DenseCapError
    from .evaluation import DenseCaptionEvaluator, ImageCaptionEvaluator
    from .layers import tune_for_cpu
    from .modeling import CAPTION_HEAD_REGISTRY, CaptionHead
    from .structures import Captions
    from .visualization.visualizer import CaptionVisualizer

__version__ = "0.1.0"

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
    "register_dense_captions",
    "register_image_captions",
    "tune_for_cpu",
]
