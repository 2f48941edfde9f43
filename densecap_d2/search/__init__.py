from .beam import beam_search
from .decoding import Decoding, Found
from .greedy import greedy_search

__all__ = ["Decoding", "Found", "beam_search", "greedy_search"]
