from .dense import PROTOCOLS, DenseScores, Matches, Prediction, TrueImage, match_predictions
from .meteor import Meteor, find_meteor
from .suspicions import suspicions

__all__ = [
    "PROTOCOLS",
    "DenseScores",
    "Matches",
    "Meteor",
    "Prediction",
    "TrueImage",
    "find_meteor",
    "match_predictions",
    "suspicions",
]
