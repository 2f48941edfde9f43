"""Generates the built-in data set: seeded scenes of coloured shapes, which need no download."""

from .dataset import SPLITS, load, write_scenes
from .scene import generate_scene

__all__ = ["SPLITS", "generate_scene", "load", "write_scenes"]
