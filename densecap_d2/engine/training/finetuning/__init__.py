"""Teaches a trained dense captioner a user's labels, and keeps what it knew."""

from .pipeline import finetune

__all__ = ["finetune"]
