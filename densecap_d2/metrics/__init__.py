"""How good are these predictions? The scores work on plain data, with no model."""

from .analysis import paired_bootstrap, rare_word_recall
from .cider import CiderD
from .dense import DenseScores, Matches, Prediction, TrueImage, match_predictions
from .meteor import Meteor, find_meteor
from .mismatches import mismatch_warnings
from .whole_image import score_image_captions

__all__ = [
    "CiderD",
    "DenseScores",
    "Matches",
    "Meteor",
    "Prediction",
    "TrueImage",
    "find_meteor",
    "match_predictions",
    "mismatch_warnings",
    "paired_bootstrap",
    "rare_word_recall",
    "score_image_captions",
]
