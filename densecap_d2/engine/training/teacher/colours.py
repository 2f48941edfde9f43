"""Names the colours of pixels. SigLIP's vector of a box says too little of them."""

import cv2
import numpy as np
from numpy.typing import NDArray

# Each row is a name, and its ranges of hue in degrees, of saturation and of value. The first row
# that fits a pixel names it.
_RULES = (
    ("black", (0, 360), (0, 1), (0, 0.14)),
    ("black", (0, 360), (0, 0.4), (0, 0.27)),
    ("white", (0, 360), (0, 0.14), (0.68, 1)),
    ("gray", (0, 360), (0, 0.16), (0, 0.68)),
    ("red", (0, 12), (0.55, 1), (0.3, 1)),
    ("red", (338, 360), (0.5, 1), (0, 1)),
    ("orange", (12, 38), (0.72, 1), (0.72, 1)),
    ("yellow", (38, 64), (0.5, 1), (0.62, 1)),
    ("beige", (18, 60), (0, 0.42), (0.6, 1)),
    ("pink", (0, 18), (0, 0.55), (0.72, 1)),
    ("pink", (305, 360), (0, 1), (0.55, 1)),
    ("brown", (0, 52), (0, 1), (0, 1)),
    ("green", (52, 175), (0, 1), (0, 1)),
    ("blue", (175, 255), (0, 1), (0, 1)),
    ("purple", (255, 335), (0, 1), (0, 1)),
    ("brown", (335, 360), (0, 1), (0, 1)),
)
COLOURS = tuple(dict.fromkeys(name for name, *_ in _RULES))


def name_pixels(pixels: NDArray[np.uint8]) -> NDArray[np.intp]:
    """Return each RGB pixel's index in `COLOURS`, as (height, width)."""
    hsv = cv2.cvtColor(pixels.astype(np.float32) / 255, cv2.COLOR_RGB2HSV)
    fits = [cv2.inRange(hsv, *np.array(ranges, np.float32).T.copy()) > 0 for _, *ranges in _RULES]
    return np.select(fits, [COLOURS.index(name) for name, *_ in _RULES])
