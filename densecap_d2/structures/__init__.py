from .captions import Captions

__all__ = ["Captions"]
