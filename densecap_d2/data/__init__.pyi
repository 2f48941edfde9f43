from .datasets.catalog import load_dataset, register_dense_captions, register_image_captions
from .datasets.usable import survey
from .formats import read_annotations
from .formats.table import Records, has_boxes
from .loaders import EvaluationLoader, TrainLoader
from .mapper import CaptionMapper
from .media.images import read_image

__all__ = [
    "CaptionMapper",
    "EvaluationLoader",
    "Records",
    "TrainLoader",
    "has_boxes",
    "load_dataset",
    "read_annotations",
    "read_image",
    "register_dense_captions",
    "register_image_captions",
    "survey",
]
