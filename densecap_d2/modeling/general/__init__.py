"""What does the general model add to ETDC? Region vectors, a phrase memory, and names."""

from .memory_head import MemoryCaptionHead
from .naming_head import NamingCaptionHead
from .phrase_memory import PhraseBank, PhraseMemory
from .region_embedder import RegionEmbedder
from .roi_heads import GeneralROIHeads, with_general_parts

__all__ = [
    "GeneralROIHeads",
    "MemoryCaptionHead",
    "NamingCaptionHead",
    "PhraseBank",
    "PhraseMemory",
    "RegionEmbedder",
    "with_general_parts",
]
