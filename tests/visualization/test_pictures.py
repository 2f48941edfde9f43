import resource

import numpy as np
import pytest
from PIL import Image

from densecap_d2 import DenseCapError
from densecap_d2.visualization import (
    draw_crops,
    draw_regions,
    plot_average_precision,
    plot_word_histogram,
    save_picture,
    without_repeats,
)
from densecap_d2.visualization.canvas import PALETTE
from densecap_d2.visualization.lettering import draw_text, wrap

ODD = ["$\\frac$ 5", "<script>|||", "two\nlines\u2028more", "犬 🐕", "x" * 300, ""]


def test_boxes_are_drawn_in_their_place_and_colour():
    picture = draw_regions(np.zeros((32, 64, 3), np.uint8), [[10, 10, 30, 20]], ["a box"])
    assert picture.getpixel((200, 199)) == PALETTE[0]
    assert picture.getpixel((200, 150)) == (0, 0, 0)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (300, 200)])
def test_odd_captions_and_boxes_get_room_of_their_own(shape):
    boxes = [[-5, -5, 9000, 9000], [5, 5, 2, 2], *[[0, 0, 1, 1]] * 28]
    picture = draw_regions(np.zeros((*shape, 3), np.uint8), boxes, ODD * 5)
    margin = np.asarray(picture)[:, -384:]  # It holds a column of tags, and one of captions.
    assert (margin[:, :10] == 255).all()
    tags = [(margin[:, 10] == colour).all(1) for colour in PALETTE]
    assert [rows.sum() for rows in tags] == [3 * 25] * 10
    # All the ink of every line is there, so none is cut off or drawn over another.
    alone = Image.new("RGB", (400, 8000), "white")
    for row, line in enumerate(line for text in ODD * 5 for line in wrap(text, 17, 330)):
        draw_text(alone, (20, 20 + 50 * row), line, 17)
    assert (255 - margin[:, 40:]).sum() == (255 - np.asarray(alone)).sum()


def test_a_crop_shows_its_box_with_a_margin():
    pixels = np.zeros((200, 300, 3), np.uint8)
    pixels[50:110, 100:160] = 0, 0, 255
    sheet = np.asarray(draw_crops("", [(pixels, [100, 50, 60, 60], ["", ""])]))
    outline, inside = (np.argwhere((sheet == c).all(2)) for c in (PALETTE[2], (0, 0, 255)))
    assert np.ptp(outline, axis=0).tolist() == [165, 165]  # The box is 60 of the crop's 80 pixels.
    np.testing.assert_allclose(inside.mean(0), outline.mean(0), atol=1)


def test_a_picture_that_is_cut_short_is_an_error_and_leaves_the_one_before(tmp_path):
    path, limits = tmp_path / "noise.jpg", resource.getrlimit(resource.RLIMIT_FSIZE)
    path.write_text("before")
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(DenseCapError, match=r"noise\.jpg cannot be written: File too large"):
            save_picture(Image.effect_noise((99, 99), 50), path, "check")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [p.read_text() for p in tmp_path.iterdir()] == ["before"]
    with pytest.raises(DenseCapError, match="names no format"):
        save_picture(Image.new("RGB", (1, 1)), tmp_path / "picture.txt", "check")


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
