"""Times the report of a large library in Chromium."""

import argparse
import shutil
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from densecap_d2.errors import InputError
from densecap_d2.visualization.report import ReportImage, write_report

from .measure import Figures

_WORDS, _TRUE_REGIONS = 40, 5
# Each gives the seconds until the frame that shows its result has been painted.
_PAINTED = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
_OPEN = f"async () => {{ await {_PAINTED}; return performance.now() / 1000; }}"
_ENTER = f"""async (control, value) => {{
  const start = performance.now();
  Object.assign(control, {{value}}).dispatchEvent(new Event("input", {{bubbles: true}}));
  await {_PAINTED};
  return (performance.now() - start) / 1000;
}}"""
_FILTERS = {
    "words": ("[name=words]", "word7"),
    "file": ("[name=file]", "1"),
    "score": ("#score", "10"),
    "kind": ("[name=show]", "wrong_box"),
    "order": ("[name=order]", "worst"),
}


def report(args: argparse.Namespace) -> Figures:
    """Time opening a report with truth, and each of its filters, in headless Chromium."""
    from playwright.sync_api import sync_playwright  # Only this job needs it.

    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        raise InputError("This job needs chromium on PATH.")
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        path = Path(folder, "report.html")
        Image.effect_noise((800, 600), 30).save(path.with_name("preview.jpg"))
        write_report(path, _images(args.images, args.regions))
        browser = playwright.chromium.launch(executable_path=chromium)
        runs = [_one_visit(browser, path) for _ in range(args.repeats)]
        size = {"page_mib": path.stat().st_size / 2**20}
    return size | {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def _one_visit(browser: Any, path: Path) -> Figures:
    """Return each step's seconds by the clock, and of processor time on the page's main thread."""
    with browser.new_page(viewport={"width": 1366, "height": 900}) as page:
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable")

        def thread_time() -> float:
            metrics = session.send("Performance.getMetrics")["metrics"]
            return next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")

        page.goto(path.as_uri())
        figures = {"open_seconds": page.evaluate(_OPEN), "open_cpu_seconds": thread_time()}
        page.wait_for_timeout(1000)  # A reader looks before typing.
        for name, (selector, value) in _FILTERS.items():
            control = page.wait_for_selector(selector)
            start = thread_time()
            figures[f"{name}_seconds"] = control.evaluate(_ENTER, value)
            figures[f"{name}_cpu_seconds"] = thread_time() - start
            control.evaluate(_ENTER, "0" if name == "score" else "")
    return figures


def _images(count: int, regions: int) -> Iterator[ReportImage]:
    """Yield images whose captions are three random words, of which 64,000 are possible."""
    random = np.random.RandomState(0)
    for number in range(count):
        words = random.randint(_WORDS, size=(regions + _TRUE_REGIONS, 3)).tolist()
        captions = [" ".join(f"word{word}" for word in caption) for caption in words]
        boxes = random.uniform(0, 1500, (len(captions), 4)).tolist()
        scores = sorted(random.rand(regions) ** 8, reverse=True)
        results = [
            {"caption": caption, "bbox": box, "score": score, "verdict": "wrong_box", "iou": 0.25}
            for caption, box, score in zip(captions, boxes, scores, strict=False)
        ]
        for region, result in enumerate(results[: random.randint(_TRUE_REGIONS)]):
            result.update(verdict="hit", region=region, meteor=0.25)
        true_regions = zip(captions[regions:], boxes[regions:], strict=True)
        truth = [{"phrases": [caption], "bbox": box} for caption, box in true_regions]
        yield ReportImage(f"photos/{number}.jpg", ["preview.jpg"], 4000, 3000, results, None, truth)
