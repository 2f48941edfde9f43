import numpy as np
import pytest

from densecap_d2.visualization import (
    draw_regions,
    plot_average_precision,
    plot_word_histogram,
    without_repeats,
)
from densecap_d2.visualization.canvas import PALETTE, font, wrap

ODD = ["$\\frac$ 5", "<script>|||", "two\nlines\u2028more", "犬 🐕", "x" * 300, ""]


def test_boxes_are_drawn_in_their_place_and_colour():
    picture = draw_regions(np.zeros((32, 64, 3), np.uint8), [[10, 10, 30, 20]], ["a box"])
    assert picture.getpixel((200, 199)) == PALETTE[0]
    assert picture.getpixel((200, 150)) == (0, 0, 0)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (300, 200)])
def test_odd_captions_and_boxes_get_room_of_their_own(shape):
    boxes = [[-5, -5, 9000, 9000], [5, 5, 2, 2], *[[0, 0, 1, 1]] * 28]
    picture = draw_regions(np.zeros((*shape, 3), np.uint8), boxes, ODD * 5)
    assert picture.height > 30 * 22


def test_wrapping_loses_no_letter_and_keeps_to_the_width():
    text = " ".join(ODD)
    lines = wrap(text, font(17), 120)
    assert "".join(lines).replace(" ", "") == "".join(text.split())
    assert max(map(font(17).getlength, lines)) <= 120


def test_plots_show_their_numbers_and_take_any_text(tmp_path):
    table = np.arange(30).reshape(5, 6)
    figure = plot_average_precision({ODD[0]: table, "other": table + 1})
    assert [line.get_ydata()[0] for line in figure.axes[0].lines] == [
        0,
        6,
        12,
        18,
        24,
        1,
        7,
        13,
        19,
        25,
    ]
    figure.savefig(tmp_path / "precision.png")

    figure = plot_word_histogram(["a", ODD[0], "same"], [90, 1, 5], [80, 11, 5])
    assert [label.get_text() for label in figure.axes[1].get_yticklabels()] == [ODD[0]]
    figure.savefig(tmp_path / "words.png")


def test_only_the_same_caption_in_the_same_place_is_a_repeat():
    rows = [
        ("a man", [0, 0, 10, 10]),
        ("a man", [2, 2, 4, 4]),  # inside the first
        ("a hat", [0, 0, 10, 10]),
        ("a man", [6, 0, 10, 10]),  # 40% in the first
        ("a man", [9, 0, 10, 10]),  # 70% in the one before
        ("a man", [30, 30, 10, 10]),
    ]
    results = [{"caption": caption, "bbox": box} for caption, box in rows]
    assert list(without_repeats(results)) == [results[index] for index in (0, 2, 3, 5)]
    assert list(without_repeats([{"caption": "a park"}])) == [{"caption": "a park"}]
