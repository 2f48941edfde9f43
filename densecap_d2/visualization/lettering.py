"""Measures and draws text in any script. Text is drawn as it is, never parsed as markup.

matplotlib lays the text out, as it joins letters, orders right-to-left runs and mixes fonts in one
line. Pillow does the first two only in some builds, and never the third. It is slow to import, so
it is imported when first used: most commands draw no text.
"""

import logging
import unicodedata
from contextlib import suppress
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

if TYPE_CHECKING:
    from matplotlib.font_manager import FontProperties

logger = logging.getLogger(__name__)

INK = (25, 25, 25)
_MAIN_FAMILY = "DejaVu Sans"  # It comes with matplotlib.
_NO_GLYPH = "\N{WHITE SQUARE}"
_PIXELS_AS_POINTS = 72  # At this many dots an inch, a point is a pixel.


def draw_text(picture: Image.Image, corner: tuple[float, float], text: str, size: float) -> None:
    """Draw one line of text, `size` pixels high, with its top left corner at `corner`."""
    from matplotlib.backends.backend_agg import RendererAgg

    text, font = with_font(text, size)
    margin = round(size / 2)  # Accents and some scripts reach beyond the line.
    width, height = round(text_width(text, size)) + 2 * margin, round(size) + 3 * margin
    renderer = RendererAgg(width, height, _PIXELS_AS_POINTS)
    renderer.draw_text(renderer.new_gc(), margin, margin + round(size * 0.95), text, font, 0)
    coverage = Image.fromarray(np.asarray(renderer.buffer_rgba())[:, :, 3].copy())
    picture.paste(INK, (round(corner[0]) - margin, round(corner[1]) - margin), coverage)


@lru_cache(maxsize=4096)
def text_width(text: str, size: float) -> float:
    """Return the width of one line of text, in the unit of `size`."""
    from matplotlib.backends.backend_agg import RendererAgg

    renderer = RendererAgg(1, 1, _PIXELS_AS_POINTS)
    return renderer.get_text_width_height_descent(*with_font(text, size), ismath=False)[0]


def wrap(text: str, size: float, width: float) -> list[str]:
    """Break text into lines no wider than `width`, at spaces where there are any."""
    words = text.split()
    if text_width(" ".join(words), size) <= width:
        return [" ".join(words)]
    lines = [""]
    for word in words:
        if text_width(joined := f"{lines[-1]} {word}".lstrip(), size) <= width:
            lines[-1] = joined
        elif text_width(word, size) <= width:
            lines.append(word)
        else:
            lines += [""] if lines[-1] else []
            for letter in word:
                if lines[-1] and text_width(lines[-1] + letter, size) > width:
                    lines.append("")
                lines[-1] += letter
    return lines


def with_font(text: str, size: float) -> tuple[str, "FontProperties"]:
    """Return the text as it can be drawn, and a font of the families that have its characters.

    A character that no installed font has becomes a square, with a warning.
    """
    from matplotlib.font_manager import FontProperties

    families = {letter: _family_with(letter) for letter in set(text) - {"\n"}}
    squares = {ord(letter): _NO_GLYPH for letter, family in families.items() if family is None}
    others = sorted({family for family in families.values() if family} - {_MAIN_FAMILY})
    return text.translate(squares), FontProperties(family=[_MAIN_FAMILY, *others], size=size)


@cache
def _family_with(letter: str) -> str | None:
    from matplotlib import font_manager

    main = font_manager.findfont(font_manager.FontProperties(family=[_MAIN_FAMILY]))
    if font_manager.get_font(main).get_char_index(ord(letter)):
        return _MAIN_FAMILY
    if unicodedata.category(letter) in ("Cc", "Cs"):  # A file's name may hold such non-letters.
        return None
    for family, characters in _installed_families().items():
        if ord(letter) in characters:
            return family
    script = unicodedata.name(letter, "unnamed").split()[0]
    _warn_of_missing_font(script if unicodedata.category(letter)[0] in "LM" else "symbol")
    return None


@cache
def _installed_families() -> dict[str, frozenset[int]]:
    """Return the characters of each of the system's families, with the largest family first."""
    from matplotlib import font_manager

    manager, paths = font_manager.fontManager, set(font_manager.findSystemFonts())
    # matplotlib lists the fonts once and keeps the list on disk, so it misses later ones.
    for path in paths - {entry.fname for entry in manager.ttflist}:
        with suppress(OSError, RuntimeError):  # It draws no bitmap font, such as colour emoji.
            manager.addfont(path)
    upright = [face for face in manager.ttflist if face.fname in paths and face.style == "normal"]
    upright.sort(key=lambda face: -manager.score_weight("normal", face.weight))
    regular = {face.name: face.fname for face in upright}  # The last is the nearest to regular.
    characters = {
        path: frozenset(font_manager.get_font(path).get_charmap()) for path in {*regular.values()}
    }
    ranked = sorted(regular, key=lambda family: (-len(characters[regular[family]]), family))
    return {family: characters[regular[family]] for family in ranked}


@cache
def _warn_of_missing_font(script: str) -> None:
    logger.warning(
        "No installed font has the %s characters of a caption or name, so pictures show squares in "
        "their place. Install a font that has them, such as one of the Noto fonts.",
        script,
    )
