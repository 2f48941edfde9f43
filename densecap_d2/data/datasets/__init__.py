"""Which data sets are there, and what of each can be trained on?"""

from .builtin import register_builtin_datasets

register_builtin_datasets()
