from .builtin import register_builtin_datasets
from .catalog import load_dataset, register_dense_captions
from .images import read_image
from .loaders import EvaluationLoader, TrainLoader
from .mapper import CaptionMapper
from .readers import read_regions
from .table import Records, count_words

__all__ = [
    "CaptionMapper",
    "EvaluationLoader",
    "Records",
    "TrainLoader",
    "count_words",
    "load_dataset",
    "read_image",
    "read_regions",
    "register_dense_captions",
]

register_builtin_datasets()
