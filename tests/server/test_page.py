"""The server's page in a real browser, used as a person would use it."""

import json
import socket
from urllib.parse import parse_qs, urlsplit

import pytest
from PIL import Image
from playwright.sync_api import expect

from densecap_d2 import CaptionPredictor
from densecap_d2.engine.retrieval.region_encoder import RegionEncoder

from ..browser import DESKTOP, PHONE, captions
from .conftest import TOKEN

ODD = '<img src=x onerror="document.title=1">&amp; 🐕 ' + "W" * 80
DROP = """([name, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""

expect.set_options(timeout=30_000)


@pytest.fixture
def open_page(browser, serve):
    """Opens a server's page. A script error, a breach of its policy or an outside file fails."""
    problems, pages = [], []

    def open_page(server, device=DESKTOP):
        pages.append(page := browser.new_page(**device))
        url = str(server.base_url)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda x: "Content Security" in x.text and problems.append(x.text))
        page.on("request", lambda x: url in x.url or problems.append(x.url))
        page.goto(url)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert problems == []


def drop(page, image, name="photo.png"):
    page.evaluate(DROP, [name, list(image)])


def search(page, words):
    page.get_by_label("Search the album").fill(words)
    page.keyboard.press("Enter")
    expect(page.locator("#hits-status")).to_contain_text("the best first")


def assert_shows(page, hits):
    expect(page.locator("#hits-status")).to_contain_text(f"{len(hits)} regions")
    names = [hit["file_name"].rpartition("/")[2] for hit in hits]
    assert page.locator("#hits h3").all_text_contents() == names
    assert captions(page.locator("#hits")) == [hit["caption"] for hit in hits]
    page.wait_for_function("() => document.querySelector('#hits img').naturalWidth > 0")


def test_a_dropped_photograph_is_described_and_a_dragged_box_is_captioned(
    open_page, serve, predictor, scenes_folder, image
):
    page, expected = open_page(serve()), predictor.describe(image)
    drop(page, b"words")
    expect(page.locator("#photograph-status")).to_contain_text("not an image")
    drop(page, image)
    expect(page.locator(".sentence")).to_have_text(expected["caption"])
    expect(page.locator("#picture img")).to_have_attribute("alt", expected["caption"])
    expect(page.get_by_role("search")).to_be_hidden()
    if (more := page.get_by_text("Show all")).is_visible():
        more.click()
    assert captions(page) == [region["caption"] for region in expected["regions"]]
    assert page.locator("#picture .box:visible").count() == len(expected["regions"])

    page.locator("#picture figure").hover()
    x, y, width, height = page.locator("#picture figure").bounding_box().values()
    page.mouse.move(x + width * 3 / 4, y + height / 2)
    page.mouse.down()
    page.mouse.move(x + width / 4, y - 20, steps=3)  # It ends above the photograph.
    with page.expect_request("**/describe?boxes=*") as sent:
        page.mouse.up()
    (box,) = json.loads(parse_qs(urlsplit(sent.value.url).query)["boxes"][0])
    width, height = Image.open(scenes_folder / "9.png").size
    assert box == pytest.approx([width / 4, 0, width / 2, height / 2], abs=1)
    caption = predictor(image, [box])[0]["caption"]
    expect(page.locator("#photograph-status")).to_have_text(f"Your box: {caption}")
    assert captions(page)[0] == caption


def test_a_click_on_a_hit_finds_more_like_it_and_back_returns(open_page, serve, photos):
    page = open_page(server := serve(photos).wait_for_index())
    hits = server.get("search?q=red&top_k=12").json()
    search(page, "red")
    assert_shows(page, hits)
    assert page.locator("#hits .box:visible").count() == len(hits)
    page.locator("#hits figure").nth(1).click()
    example = {"id": hits[1]["id"], "box": json.dumps(hits[1]["bbox"]), "top_k": 12}
    assert_shows(page, server.get("similar", params=example).json())
    page.go_back()
    expect(page.locator("#hits-title")).to_have_text("“red”")
    assert_shows(page, hits)


def test_the_keyboard_alone_does_it_all(open_page, serve, photos, scenes_folder, predictor, image):
    page = open_page(server := serve(photos).wait_for_index())
    expect(page.locator("#album")).to_have_text("The album has 4 photographs.")

    def tab_to(selector):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab does not reach {selector}.")

    with page.expect_file_chooser() as chooser:
        tab_to("#file")
        page.keyboard.press("Space")
    chooser.value.set_files(scenes_folder / "9.png")
    expect(page.locator("#box")).to_be_visible()
    box = {"x": 5, "y": 6, "width": 30, "height": 20}
    for name, value in box.items():
        tab_to(f"[name={name}]")
        page.keyboard.type(str(value))
    page.keyboard.press("Enter")
    caption = predictor(image, [list(box.values())])[0]["caption"]
    expect(page.locator("#photograph-status")).to_have_text(f"Your box: {caption}")
    tab_to("#like-box")
    page.keyboard.press("Enter")
    assert_shows(page, server.post("similar?box=[5,6,30,20]&top_k=12", content=image).json())
    tab_to("#hits li")
    page.keyboard.press("Enter")
    expect(page.locator("#hits-title")).to_have_text("More like the chosen region")
    expect(page.locator("#hits-title")).to_be_focused()


def test_on_a_phone_a_finger_draws_a_box_and_long_odd_texts_stay_text(
    open_page, serve, photos, image, monkeypatch
):
    region = {"bbox": [1, 1, 9, 9], "score": 0.5, "caption": ODD, "name": ODD}
    description = {"caption": ODD, "keywords": [ODD], "regions": [region]}
    monkeypatch.setattr(CaptionPredictor, "describe", lambda *_, **__: description)
    for number in range(4):
        (photos / f"{number}.png").rename(photos / f"{ODD}{number}.png")
    page = open_page(serve(photos).wait_for_index(), PHONE)
    drop(page, image, ODD)
    for part in ("#photograph-title", ".sentence", "#regions .caption", "#regions .name"):
        expect(page.locator(part)).to_have_text(ODD)
    page.locator("#picture figure").scroll_into_view_if_needed()
    x, y, *_ = page.locator("#picture figure").bounding_box().values()
    touch = page.context.new_cdp_session(page)
    for kind, offsets in (("Start", [20]), ("Move", [60]), ("Move", [120]), ("End", [])):
        points = [{"x": x + offset, "y": y + offset} for offset in offsets]
        touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
    expect(page.locator("#photograph-status")).to_have_text(f"Your box: {ODD}")
    search(page, "red")
    expect(page.locator("#hits h3").first).to_contain_text(ODD)
    expect(page.locator("#hits figure").first).to_be_in_viewport()
    assert (page.title(), page.locator("img[src=x]").count()) == ("Photographs", 0)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]


def test_it_shows_the_indexing_and_says_when_the_server_is_gone(open_page, serve, photos, hold):
    gate = hold(RegionEncoder, "regions")
    page = open_page(server := serve(photos), PHONE)
    gate.release()
    expect(page.locator("#album")).to_have_text("Indexed 1 of 4 photographs.")
    expect(page.get_by_role("progressbar")).to_have_attribute("value", "1")
    search(page, "red")
    expect(page.locator("#hits-status")).to_contain_text("3 photographs had not been indexed")
    gate.release(3)
    expect(page.get_by_role("progressbar")).to_be_hidden()
    expect(page.locator("#gone")).to_be_empty()

    with socket.socket() as kept:  # No other test's server can take the port meanwhile.
        kept.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.stop()
        kept.bind(("127.0.0.1", server.base_url.port))
        expect(page.locator("#gone")).to_contain_text("The server does not answer")
        page.locator("#hits figure").last.scroll_into_view_if_needed()
        expect(page.locator("#gone")).to_be_in_viewport()
        serve(photos, port=server.base_url.port)
    expect(page.locator("#gone")).to_be_empty()


def test_it_asks_for_the_token(open_page, serve, photos):
    server = serve(photos, TOKEN)
    page = open_page(server)
    for token, part, text in (("wrong", "#gone", "not accept"), (TOKEN, "#album", "has 4")):
        page.get_by_label("needs its token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator(part)).to_contain_text(text)
    expect(page.locator("#sign-in")).to_be_hidden()
    search(page, "red")
    expect(page.locator("#hits .problem")).to_have_count(0)


def test_another_origins_page_can_neither_read_an_answer_nor_show_a_photograph(
    browser, serve, photos
):
    server, other = serve(photos).wait_for_index(), serve()
    url = f"{server.base_url}preview?id={server.get('search?q=red').json()[0]['id']}"
    reads = """url => Promise.allSettled(
      [fetch(url), Object.assign(new Image(), {src: url}).decode()]
    ).then(results => results.map(result => result.status))"""
    with browser.new_page() as page:
        for origin, outcome in ((server, "fulfilled"), (other, "rejected")):
            page.goto(f"{origin.base_url}health")  # Unlike the page, this has no policy of its own.
            assert page.evaluate(reads, url) == [outcome] * 2
