import numpy as np
import pytest
from PIL import Image

from densecap_d2.visualization import lettering
from densecap_d2.visualization.lettering import draw_text, text_width, wrap


@pytest.fixture(autouse=True)
def no_fonts_remembered():
    yield
    for name in ("_family_with", "_installed_families", "_warn_of_missing_font", "text_width"):
        getattr(lettering, name).cache_clear()


def ink(text):
    picture = Image.new("RGB", (300, 80), "white")
    draw_text(picture, (10, 10), text, 40)
    return np.asarray(picture)[:, :, 0] < 160


def test_wrapping_loses_no_letter_and_keeps_to_the_width():
    text = "$\\frac$ 5 <script> two\nlines\u2028more caf\udce9 " + "x" * 90
    lines = wrap(text, 17, 120)
    assert "".join(lines).replace(" ", "") == "".join(text.split())
    assert 100 < max(text_width(line, 17) for line in lines) <= 120


def test_arabic_is_joined_and_runs_from_the_right():
    columns = np.flatnonzero(ink("\N{ARABIC LETTER BEH}" * 4).any(0))
    assert np.diff(columns).max() == 1
    word = ink("\N{ARABIC LETTER ALEF}" + "\N{ARABIC LETTER BEH}" * 3)
    tallest = np.flatnonzero(word[word.any(1).argmax()]).mean()
    assert tallest > np.quantile(np.flatnonzero(word.any(0)), 0.9)  # The alef is the tall letter.


def test_chinese_is_drawn_in_a_font_of_the_system(caplog):
    if not any(ord("三") in family for family in lettering._installed_families().values()):
        pytest.skip("needs a font with Chinese, such as Debian's fonts-wqy-microhei")
    strokes = [(np.diff(ink(numeral).any(1).astype(int)) == 1).sum() for numeral in "一二三"]
    assert strokes == [1, 2, 3]
    assert not caplog.records


def test_a_script_with_no_font_gives_squares_and_one_warning(monkeypatch, caplog):
    monkeypatch.setenv("MPL_IGNORE_SYSTEM_FONTS", "1")
    assert np.array_equal(ink("a 一二"), ink("a □□"))
    (warning,) = caplog.messages
    assert "No installed font has the CJK characters" in warning
