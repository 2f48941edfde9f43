"""Which objects are in an image? Frozen networks find them, and no checkpoint holds those."""

from .extractor import ObjectExtractor

__all__ = ["ObjectExtractor"]
