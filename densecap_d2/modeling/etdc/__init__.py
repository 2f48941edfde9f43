"""ETDC: Shao, Han, Debattista and Pang, IEEE Transactions on Multimedia 25, 2023."""

from .roi_heads import ETDCROIHeads

__all__ = ["ETDCROIHeads"]
