"""Which types carry regions, captions and objects between the parts?

The names in `__init__.pyi` are imported when first used.
They need PyTorch, and `boxes` does not.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
