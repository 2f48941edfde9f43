"""Which options are there, where do configs come from, and which options belong to the weights?"""

from .defaults import add_densecap_config, default_config, first_default_config, leaves
from .loading import GENERAL, STARTER, get_config, register_config_keys

__all__ = [
    "GENERAL",
    "STARTER",
    "add_densecap_config",
    "default_config",
    "first_default_config",
    "get_config",
    "leaves",
    "register_config_keys",
]
