"""Generates pictures on which to check and to calibrate an exported model."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

_DISCS = 1500


def dead_leaves(height: int, width: int, seed: int) -> NDArray[np.uint8]:
    """Draw discs of all sizes over each other, which gives edges and scales as in photographs."""
    random, picture = np.random.RandomState(seed), Image.new("RGB", (width, height))
    canvas = ImageDraw.Draw(picture)
    for rank in range(1, _DISCS):
        radius, centre = max(height, width) / rank**0.7, random.uniform(0, (width, height))
        canvas.ellipse([*(centre - radius), *(centre + radius)], tuple(random.randint(256, size=3)))
    return np.asarray(picture)
