from .builtin import register_builtin_datasets
from .catalog import load_dataset, register_dense_captions, register_image_captions
from .formats import read_annotations
from .images import read_image
from .loaders import EvaluationLoader, TrainLoader
from .mapper import CaptionMapper
from .table import Records, has_boxes
from .usable import survey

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

register_builtin_datasets()
