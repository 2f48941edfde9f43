"""How does ACN write a caption? It decodes coarse to fine, as Gu et al. 2018 do."""

from .decoder import StackedDecoder, StackedDecoding, Visual
from .self_critical import SelfCriticalLoss

__all__ = ["SelfCriticalLoss", "StackedDecoder", "StackedDecoding", "Visual"]
