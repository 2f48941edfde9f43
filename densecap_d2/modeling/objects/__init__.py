"""The frozen networks that find and describe an image's objects. No checkpoint holds them."""

from .extractor import ObjectExtractor

__all__ = ["ObjectExtractor"]
