"""Fixtures and helpers that drive a report in Chromium, with real mouse, touch and key events."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

DESKTOP = {"viewport": {"width": 1280, "height": 720}}
PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True, "is_mobile": True}


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(browser):
    """Opens a report offline. A script error or a file that does not load fails the test."""
    problems, pages = [], []

    def visit(path, state="", device=DESKTOP):
        pages.append(page := browser.new_page(offline=True, **device))
        page.set_default_timeout(15_000)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: message.type == "error" and problems.append(message))
        page.goto(path.as_uri() + state)
        return page

    yield visit
    for page in pages:
        page.close()
    assert problems == []


def captions(scope):
    return scope.locator(".caption").all_text_contents()


def assert_boxes_equal_lists(page, view="article"):
    """Check that each view draws a visible box for just the numbers that it lists."""
    views = page.locator(view).evaluate_all(
        """views => views.map(view => [".box", "li"].map(part =>
             [...view.querySelectorAll(`${part} .tag`)].filter(tag => tag.checkVisibility())
               .map(tag => [tag.textContent, getComputedStyle(tag).backgroundColor]).sort()))"""
    )
    assert any(listed for _, listed in views)
    assert [drawn for drawn, _ in views] == [listed for _, listed in views]
    assert page.locator(f"{view} li").count() == page.locator(f"{view} .box").count()
