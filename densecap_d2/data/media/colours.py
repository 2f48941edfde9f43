"""Converts pixels to sRGB, which models are trained on, from the colour space that a file states.

A file states it as an ICC profile, or as the code points of ITU-T H.273 (CICP, or "nclx").
FFmpeg's `scale` filter can convert the latter, but takes seconds to prepare for each file.
"""

import io
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

_PQ, _HLG = 16, 18
_SRGB = ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060))
_P3 = ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060))
_WIDE_PRIMARIES = {9: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)), 11: _P3, 12: _P3}
_D65 = (0.3127, 0.3290)
# ITU-R BT.2408 puts a white page at 203 nits in PQ, and at 75% of the signal in HLG.
_WHITE_NITS, _WHITE_HLG_LIGHT = 203, 0.26496
_KNEE = 0.8  # HDR light above this share of white is compressed, so that highlights keep detail.
_LIGHT_LEVELS = 2**14
_ROWS_AT_ONCE = 64


class CodePoints(NamedTuple):
    """Names a colour space by the numbers of ITU-T H.273. The default is "unspecified"."""

    primaries: int = 2
    transfer: int = 2

    @property
    def is_hdr(self) -> bool:
        """Return whether the transfer function is PQ or HLG."""
        return self.transfer in (_PQ, _HLG)

    @property
    def needs_converting(self) -> bool:
        """Return whether the pixels would look wrong if they were taken for sRGB."""
        return self.is_hdr or self.primaries in _WIDE_PRIMARIES


def from_profile(image: Image.Image, profile: bytes) -> Image.Image:
    """Convert an RGB, grey or CMYK image from an ICC profile, unless that is sRGB or unusable."""
    if image.mode == "L" and profile[16:20] == b"RGB ":  # These bytes name the profile's channels.
        image = image.convert("RGB")
    transform = _transform(profile, image.mode)
    return transform.apply(image) if transform else image


def from_code_points(
    pixels: NDArray[np.uint8] | NDArray[np.uint16], space: CodePoints
) -> NDArray[np.uint8]:
    """Convert RGB pixels (height, width, 3) of 8 or 16 bits."""
    light_of = _light_table(space.transfer, np.iinfo(pixels.dtype).max)
    to_srgb = np.linalg.solve(_to_xyz(_SRGB), _to_xyz(_WIDE_PRIMARIES.get(space.primaries, _SRGB)))
    converted = np.empty(pixels.shape, np.uint8)
    for top in range(0, len(pixels), _ROWS_AT_ONCE):  # A whole image of floats can take gigabytes.
        rows = slice(top, top + _ROWS_AT_ONCE)
        light = light_of[pixels[rows]] @ to_srgb.T.astype(np.float32)
        if space.is_hdr:  # One factor for the three channels keeps the hue.
            peak = np.maximum(np.maximum(light[..., 0], light[..., 1]), light[..., 2]).clip(_KNEE)
            light *= ((1 - (1 - _KNEE) ** 2 / (peak - 2 * _KNEE + 1)) / peak)[..., None]
        converted[rows] = _srgb_table()[(light.clip(0, 1) * _LIGHT_LEVELS).astype(np.uint16)]
    return converted


@lru_cache(16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (ImageCms.PyCMSError, OSError):  # Viewers also ignore a damaged or unfitting profile.
        return None
    # sRGB has many profiles under many names. What they share is that they change no colour.
    colours = np.array(list(product(range(0, 256, 51), repeat=Image.getmodebands(mode))), np.uint8)
    probe = Image.frombytes(mode, (len(colours), 1), colours.tobytes())
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).mean() > 0.5 else None


@cache
def _light_table(transfer: int, top: int) -> NDArray[np.float32]:
    """Return the linear light of each level up to `top`, with white at 1 (ITU-R BT.2100)."""
    signal = np.linspace(0, 1, top + 1)
    if transfer == _PQ:
        root = signal ** (32 / 2523)
        ratio = (root - 107 / 128).clip(0) / (2413 / 128 - 2392 / 128 * root)
        light = 10_000 * ratio ** (8192 / 1305) / _WHITE_NITS
    elif transfer == _HLG:
        high = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(signal <= 0.5, signal**2 / 3, high) / _WHITE_HLG_LIGHT
    else:
        light = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return light.astype(np.float32)


@cache
def _srgb_table() -> NDArray[np.uint8]:
    light = np.linspace(0, 1, _LIGHT_LEVELS + 1)
    signal = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.rint(255 * signal).astype(np.uint8)


def _to_xyz(primaries: tuple[tuple[float, float], ...]) -> NDArray[np.float64]:
    """Return the matrix from linear RGB to CIE XYZ, given the chromaticities of R, G and B."""
    columns = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*primaries, _D65)]).T
    return np.asarray(columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3]))
