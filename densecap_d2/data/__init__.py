"""How do files become a model's inputs?

The names in `__init__.pyi` are imported when first used.
Most of them need PyTorch, and reading an image does not.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
