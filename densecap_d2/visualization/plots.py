"""Draws charts, with no window and none of pyplot's global state."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..metrics.dense import IOU_THRESHOLDS, METEOR_THRESHOLDS
from .lettering import with_font

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WORDS_NAMED = 15


def _new_figure(width: float) -> "Figure":
    from matplotlib.figure import Figure  # It is slow to import, and most commands draw no chart.

    return Figure(figsize=(width, 4.5), dpi=120, layout="constrained")


def plot_average_precision(tables: Mapping[str, Sequence[Sequence[float]]]) -> "Figure":
    """Plot AP by METEOR threshold and IoU (ETDC, Fig. 5), for one or two named results."""
    figure = _new_figure(width=7.5)
    axes = figure.subplots()
    for table, style in zip(tables.values(), ("-", "--"), strict=False):
        for index, (threshold, row) in enumerate(zip(IOU_THRESHOLDS, table, strict=True)):
            label = f"IoU ≥ {threshold}" if style == "-" else None
            axes.plot(METEOR_THRESHOLDS, row, f"C{index}o{style}", label=label)
    styles = zip(("solid", "dashed"), tables, strict=False)
    title, font = with_font("\n".join(f"{style}: {name}" for style, name in styles), 9)
    axes.set_title(title, parse_math=False, fontproperties=font, loc="left")
    axes.set(xlabel="METEOR threshold", ylabel="Average precision (%)", ylim=(0, None))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right center")
    return figure


def plot_word_histogram(
    words: Sequence[str], before: Sequence[int], after: Sequence[int]
) -> "Figure":
    """Plot every word's count before and after re-sampling, and the words that gained most."""
    figure = _new_figure(width=11)
    every, gainers = figure.subplots(1, 2, width_ratios=(3, 2))
    old, new = np.array(before), np.array(after)
    order = np.argsort(-old, kind="stable")
    ranks = np.arange(1, len(words) + 1)
    every.plot(ranks, old[order], "C0", label="before re-sampling")
    every.plot(ranks, new[order], "C1.", markersize=4, label="after", zorder=1)
    every.set_yscale("symlog", linthresh=1)
    every.set(xlabel="Words, the most frequent first", ylabel="Times trained on", ylim=(0, None))
    every.legend()

    best = np.argsort(old - new, kind="stable")[:_WORDS_NAMED]
    best = best[new[best] > old[best]]
    places = np.arange(len(best))
    gainers.barh(places - 0.2, old[best], height=0.4, color="C0")
    gainers.barh(places + 0.2, new[best], height=0.4, color="C1")
    labels, font = with_font("\n".join(words[index] for index in best), 10)
    gainers.set_yticks(places, labels.splitlines(), parse_math=False, fontproperties=font)
    gainers.invert_yaxis()
    gainers.set(title="The words that gained most", xlabel="Times trained on")
    return figure
