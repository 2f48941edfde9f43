"""The report in a real browser, used as a person would use it."""

import unicodedata
from itertools import pairwise

import numpy as np
import pytest
from PIL import Image

from densecap_d2.visualization.report import ReportImage, write_report

from ..browser import PHONE, assert_boxes_equal_lists, captions

ODD = '</script><img src=x onerror="document.title=1"><!-- /* data */ $1 ||| \u2028 🐕'
WIDTH, HEIGHT = 2000, 1000


def result(caption, score, bbox, **marks):
    return {"caption": caption, "score": score, "bbox": bbox, **marks}


def image(name, results, truth=None):
    return ReportImage(name, ["small.jpg", "large.jpg"], WIDTH, HEIGHT, results, None, truth)


def written(folder, images, notices=None):
    Image.new("RGB", (200, 100)).save(folder / "small.jpg")
    Image.new("RGB", (WIDTH, HEIGHT)).save(folder / "large.jpg")
    write_report(folder / "report.html", images, notices)
    return folder / "report.html"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Sixty photographs of a folder "dog walk". As a model's do, most scores lie near 0."""
    random = np.random.RandomState(0)

    def clutter():
        scores = sorted(0.3 * random.rand(28) ** 8, reverse=True)
        return [result(f"thing {n}", s, [70 * n, 850, 60, 60]) for n, s in enumerate(scores)]

    first = [
        result("a woman", 0.9, [100, 100, 900, 700]),
        result("a woman", 0.8, [150, 150, 400, 400]),  # It says the same of a part.
        result("a lady", 0.7, [110, 100, 900, 700]),  # It has nearly the same box.
        result("a black scarf", 0.6, [400, 400, 200, 100]),
    ]
    special = {
        0: first,
        1: [result(ODD, 0.9, [0, 0, 500, 500])],
        40: [
            result("a man's car", 0.9, [0, 0, 500, 500]),
            result("一只狗在跑", 0.8, [900, 0, 99, 99]),
        ],
        50: [result(unicodedata.normalize("NFD", "Ein Bär"), 0.9, [0, 0, 500, 500])],
        55: [result("a red CAR and a dog", 0.9, [0, 0, 500, 500])],
    }
    images = [image(f"dog walk/<b>{n}.jpg", special.get(n, []) + clutter()) for n in range(60)]
    return written(tmp_path_factory.mktemp("library"), images)


@pytest.fixture(scope="module")
def judged(tmp_path_factory):
    """Three photographs: with two hits, with no truth, and with each kind of mistake."""
    boxes = [[400 * n, 100, 300, 300] for n in range(4)]
    phrases = ["a dog", "a café", "a kite", "a tree"]
    truth = [{"phrases": [p], "bbox": box} for p, box in zip(phrases, boxes, strict=True)]
    hit = result("a puppy", 0.5, boxes[0], verdict="hit", region=0, iou=0.9, meteor=0.3)
    good = [result("a bar", 0.9, boxes[1], verdict="hit", region=1, iou=0.9, meteor=0.2), hit]
    bad = [
        hit,
        result("a ferry", 0.4, boxes[1], verdict="wrong_caption", region=1, iou=0.8, meteor=0),
        result("a flag", 0.3, [900, 700, 99, 99], verdict="wrong_box", iou=0),
        result("a pet", 0.2, [0, 100, 300, 180], verdict="second_guess", region=0, iou=0.6),
    ]
    images = [
        image("good.jpg", good, truth[:2]),
        image("new.jpg", [result("a wall", 0.6, boxes[0])]),
        image("bad.jpg", bad, truth),
    ]
    notices = {"Files that could not be read": [ODD], "Not in the truth": ["new.jpg"], "None": []}
    return written(tmp_path_factory.mktemp("judged"), images, notices)


def titles(page):
    return page.locator("article h2").all_text_contents()


def region_count(page):
    return int(page.inner_text("#count").split()[0].replace(",", ""))


def point_in(figure, x, y):
    """Return the window's point over a pixel of the original image."""
    frame = figure.bounding_box()
    return frame["x"] + x / WIDTH * frame["width"], frame["y"] + y / HEIGHT * frame["height"]


def test_it_opens_on_a_few_regions_with_the_rest_one_click_off_and_text_as_text(visit, library):
    page = visit(library)
    first, second = (page.locator("article").nth(n) for n in range(2))
    assert captions(first) == ["a woman", "a black scarf", *(f"thing {n}" for n in range(6))]
    colours = first.locator(".box").evaluate_all(
        "all => all.map(b => getComputedStyle(b).borderColor)"
    )
    assert len(set(colours)) == 8
    assert_boxes_equal_lists(page)
    assert (captions(second)[0], page.title()) == (ODD, "Captions")
    assert titles(page) == [f"dog walk/<b>{n}.jpg" for n in range(24)]
    first.get_by_text("Show all 32").click()
    assert (len(captions(first)), len(captions(second))) == (32, 8)
    assert_boxes_equal_lists(page)
    page.check("[name=all]")
    assert len(captions(second)) == 29


def test_each_step_of_the_slider_drops_a_like_share_and_boxes_follow(visit, library):
    page = visit(library, "#all=1&file=>1")
    counts = [region_count(page)]
    for _ in range(3):
        page.press("#score", "PageUp")
        assert_boxes_equal_lists(page)
        counts.append(region_count(page))
        assert len(captions(page)) == counts[-1]
    assert all(0.05 < (more - fewer) / counts[0] < 0.15 for more, fewer in pairwise(counts))
    page.press("#score", "Home")
    page.press("#score", "ArrowRight")
    assert 0 < counts[0] - region_count(page) < 0.04 * counts[0]
    assert min(map(float, page.locator(".score").all_text_contents())) > 0


def test_pointing_at_a_box_or_a_caption_lights_both(visit, library):
    page = visit(library)
    figure = page.locator("figure").first
    for point, caption in (((900, 300), "a woman"), ((590, 490), "a black scarf")):
        page.mouse.move(*point_in(figure, *point))
        assert captions(page.locator("li.lit")) == [caption]
    page.get_by_text("a woman").hover()
    box = page.locator(".box.lit").bounding_box()
    corners = box["x"], box["y"], box["x"] + box["width"], box["y"] + box["height"]
    assert corners == pytest.approx(
        (*point_in(figure, 100, 100), *point_in(figure, 1000, 800)), abs=1
    )
    page.mouse.move(0, 0)
    assert page.locator(".lit").count() == 0


def test_on_a_phone_it_fits_and_a_tap_lights_a_box_and_then_enlarges(visit, library, judged):
    page = visit(library, device=PHONE)
    figure = page.locator("figure").first
    assert figure.bounding_box()["width"] > 340
    page.touchscreen.tap(*point_in(figure, 800, 250))
    assert captions(page.locator("li.lit")) == ["a woman"]
    assert not page.is_visible("#viewer")
    page.touchscreen.tap(*point_in(figure, 800, 250))
    assert page.locator("#stage figure").bounding_box()["width"] == 375
    for shown in (page, visit(judged, device=PHONE)):
        assert shown.evaluate("document.documentElement.scrollWidth") == 375


def test_a_photograph_opens_large_with_zoom_and_next_and_previous(visit, library):
    page = visit(library)
    page.mouse.click(*point_in(page.locator("figure").first, 590, 490))
    figure = page.locator("#stage figure")
    fitted = figure.bounding_box()["width"]
    assert fitted > 900
    assert figure.locator("img").evaluate("i => i.decode().then(() => i.naturalWidth)") == WIDTH
    assert_boxes_equal_lists(page, "#viewer")
    page.click("#zoom-in")
    assert figure.bounding_box()["width"] == pytest.approx(1.5 * fitted)
    page.locator("#viewer").get_by_text("a black scarf").click()
    box = page.locator("#stage .box.lit").bounding_box()
    assert 0 < box["x"] < box["x"] + 500 < box["x"] + box["width"] < fitted
    page.click("#next-image")
    assert page.inner_text("#viewer-title").endswith(">1.jpg")
    assert figure.bounding_box()["width"] == fitted
    page.keyboard.press("ArrowLeft")
    assert page.inner_text("#viewer-title").endswith(">0.jpg")
    page.go_back()
    assert not page.is_visible("#viewer")

    page.goto(f"{library.as_uri()}#image=24")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Escape")
    page.locator(":focus", has_text=">24.jpg").wait_for()  # It is on the second page.


def test_search_finds_whole_words_in_captions_and_names_apart(visit, library):
    page = visit(library, "#page=2")
    for words, expected in {
        "car": ["a man's car", "a red CAR and a dog"],
        "man": ["a man's car"],
        "dog": ["a red CAR and a dog"],
        "car red": ["a red CAR and a dog"],
        "bär": [unicodedata.normalize("NFD", "Ein Bär")],
        "狗": ["一只狗在跑"],
        "🐕": [ODD],
        "ca": [],
    }.items():
        page.fill("[name=words]", words)
        assert (captions(page), region_count(page)) == (expected, len(expected))
    page.fill("[name=words]", "thing")
    page.evaluate("scrollTo(0, 1500)")
    page.fill("[name=words]", "thing 27")
    assert 0 < page.locator(".caption").first.bounding_box()["y"] < 700
    page.fill("[name=words]", "")
    page.fill("[name=file]", "WALK/<b>55")
    assert titles(page) == ["dog walk/<b>55.jpg"]


def test_the_state_survives_a_reload_and_a_visit_elsewhere(visit, judged):
    page = visit(judged)
    controls = page.locator("#controls > * input, #controls > :not(label)")

    def state():
        values = controls.evaluate_all("all => all.map(c => [c.value, c.checked])")
        return values, titles(page), captions(page)

    untouched = state()
    page.fill("[name=words]", "a")
    page.fill("[name=file]", "d.jpg")
    page.select_option("[name=show]", "hit")
    page.select_option("[name=order]", "worst")
    page.press("#score", "ArrowRight")
    page.check("[name=all]")
    chosen = state()
    assert chosen[1:] == (["bad.jpg", "good.jpg"], ["a puppy", "a bar", "a puppy"])
    page.reload()
    assert state() == chosen
    page.goto(judged.with_name("small.jpg").as_uri())
    page.go_back()
    assert state() == chosen
    page.goto(f"{judged.as_uri()}#show=nonsense&score=x&page=99&image=-4")
    assert state() == untouched


def test_a_list_is_one_tab_stop_and_focus_never_hides_under_the_header(visit, library):
    page = visit(library)
    stops = "main :is(button, [tabindex='0'])"
    assert page.locator(stops).count() == 3 * 24
    page.locator("h2 button").first.focus()
    for key, caption in (("Tab", "a woman"), ("ArrowDown", "a black scarf"), ("End", "thing 5")):
        page.keyboard.press(key)
        assert captions(page.locator("li.lit:focus")) == [caption]
    page.keyboard.press("Tab")
    assert page.inner_text(":focus") == "Show all 32"
    page.locator(stops).last.focus()
    in_view = """() => {
      const {top, bottom} = document.activeElement.getBoundingClientRect();
      return top >= document.querySelector("header").offsetHeight && bottom <= innerHeight + 1;
    }"""
    for _ in range(30):
        page.keyboard.press("Shift+Tab")
        assert page.evaluate(in_view)


def test_with_truth_it_counts_orders_and_tells_the_mistakes_apart(visit, judged):
    page = visit(judged)
    tallies = ["2 found, 0 missed", "Not in the truth", "1 found, 3 missed"]
    assert page.locator(".tally").all_text_contents() == tallies
    assert "3 found, 3 missed" in page.inner_text("#total")
    assert captions(page.locator("article").last)[:4] == ["a café", "a kite", "a tree", "a puppy"]
    assert_boxes_equal_lists(page)
    page.select_option("[name=order]", "worst")
    assert titles(page) == ["bad.jpg", "good.jpg", "new.jpg"]
    for kind, expected in {
        "wrong_caption": ["a ferry"],
        "wrong_box": ["a flag"],
        "second_guess": ["a pet"],
        "missed": ["a café", "a kite", "a tree"],
    }.items():
        page.select_option("[name=show]", kind)
        assert captions(page) == expected
        assert_boxes_equal_lists(page)
    page.select_option("[name=show]", "")
    page.fill("[name=words]", unicodedata.normalize("NFD", "café"))
    assert captions(page) == ["a café", "a ferry", "a bar"]


def test_a_hit_under_the_sliders_score_becomes_a_miss(visit, judged):
    page = visit(judged, "#score=0.5")
    good = page.locator("article").first
    assert captions(good.locator(".hit")) == ["a bar", "a puppy"]
    page.press("#score", "ArrowRight")
    assert (captions(good.locator(".hit")), captions(good.locator(".missed"))) == (
        ["a bar"],
        ["a dog"],
    )
    assert good.locator(".tally").inner_text() == "1 found, 1 missed"
    assert "1 found, 5 missed" in page.inner_text("#total")
    assert_boxes_equal_lists(page)


def test_the_page_lists_its_notices_and_the_legend_has_every_colour_and_line(visit, judged):
    page = visit(judged, "#all=1")
    assert page.locator("#notices p").all_text_contents() == [ODD, "new.jpg"]
    lines = "all => all.map(e => getComputedStyle(e)).map(s => s.borderColor + s.borderStyle)"
    drawn, named = (set(page.locator(s).evaluate_all(lines)) for s in (".box", "#legend i:visible"))
    assert len(drawn) == 6
    assert drawn == named


def test_a_sentence_is_the_alt_text_and_words_find_sentences_keywords_and_names(tmp_path, visit):
    named = result("a brown puppy", 0.9, [0, 0, 500, 500], name="dog")
    images = [
        image("a.jpg", [named, result("a lawn", 0.5, [900, 0, 99, 99])])._replace(sentence=ODD),
        image("b.jpg", [])._replace(sentence="a quiet street", keywords=["car", "<b>tree"]),
        image("c.jpg", [result("a kite", 0.5, [0, 0, 99, 99])]),
    ]
    page = visit(written(tmp_path, images))
    alts = page.locator("article img").evaluate_all("images => images.map(image => image.alt)")
    assert alts == [ODD, "a quiet street", "c.jpg"]
    assert page.locator(".sentence").all_text_contents() == alts[:2]
    assert page.locator(".keywords, .name").all_text_contents() == ["dog", "Keywords: car, <b>tree"]
    for words, name, listed in [
        ("dog", "a", [named["caption"]]),
        ("street", "b", []),
        ("car", "b", []),
    ]:
        page.fill("[name=words]", words)
        assert (page.locator("article h2").all_inner_texts(), captions(page)) == (
            [f"{name}.jpg"],
            listed,
        )
