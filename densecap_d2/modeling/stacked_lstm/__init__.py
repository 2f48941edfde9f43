"""ACN's coarse-to-fine caption decoder, after Stack-Captioning (Gu et al. 2018)."""

from .decoder import StackedDecoder, StackedDecoding, Visual
from .self_critical import SelfCriticalLoss

__all__ = ["SelfCriticalLoss", "StackedDecoder", "StackedDecoding", "Visual"]
