from .bootstrap import paired_bootstrap
from .cider import CiderD
from .dense import PROTOCOLS, DenseScores, Matches, Prediction, TrueImage, match_predictions
from .meteor import Meteor, find_meteor
from .rare_words import rare_word_recall
from .suspicions import suspicions
from .whole_image import score_image_captions

__all__ = [
    "PROTOCOLS",
    "CiderD",
    "DenseScores",
    "Matches",
    "Meteor",
    "Prediction",
    "TrueImage",
    "find_meteor",
    "match_predictions",
    "paired_bootstrap",
    "rare_word_recall",
    "score_image_captions",
    "suspicions",
]
