from .captions import Captions
from .object_context import ObjectContext

__all__ = ["Captions", "ObjectContext"]
