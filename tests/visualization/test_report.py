"""The report in a real browser. A script at its end acts as the user and notes what it sees."""

import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from densecap_d2.evaluation.marking import mark_regions
from densecap_d2.metrics import TrueImage
from densecap_d2.visualization.report import write_report

ODD = '</script><img src=x onerror="document.title=1"><!-- $1 ||| \u2028 🐕'
USER = """<script>
const all = selector => [...document.querySelectorAll(selector)];
const captions = () => all("article:first-child .caption").map(e => e.textContent);
const enter = (id, value) => Object.assign(byId(id), {value}).dispatchEvent(new Event("input"));
onload = () => {
  const seen = {first: captions(), elements: all("main *").length, title: document.title};
  seen.loaded = all("img")[0].naturalWidth;
  all("li")[1].dispatchEvent(new Event("mouseenter"));
  const [lit, photo] = [all(".box.lit")[0], all("figure")[0]].map(e => e.getBoundingClientRect());
  const scale = 200 / photo.width;
  seen.lit = [lit.x - photo.x, lit.y - photo.y, lit.width, lit.height].map(v => v * scale);
  all("li")[1].dispatchEvent(new Event("mouseleave"));
  seen.litAfter = all(".lit").length;
  byId("next").click();
  seen.next = all("h2")[0].textContent;
  enter("filter", "NUMBER 4999");
  seen.filtered = [all("h2").map(e => e.textContent), captions()];
  enter("filter", "");
  enter("score", 0.6);
  seen.confident = captions();
  add(document.body, "pre", "", JSON.stringify(seen));
};
</script>"""


def test_the_report_of_5000_images_shows_lights_filters_and_keeps_text_as_text(tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    Image.new("RGB", (20, 10)).save(tmp_path / "preview.jpg")
    entries = (
        {
            "file_name": f"<b>{n}.jpg",
            "time": None,
            "preview": "preview.jpg",
            "width": 200,
            "height": 100,
        }
        | {
            "results": [
                {"bbox": [0, 0, 9, 9], "score": 0.9, "caption": ODD, "hit": True},
                {"bbox": [20, 30, 100, 50], "score": 0.5, "caption": f"number {n}", "hit": False},
            ],
            "missed": [{"bbox": [1, 1, 5, 5], "caption": "a kite"}],
        }
        for n in range(5000)
    )
    write_report(tmp_path / "report.html", entries)
    with (tmp_path / "report.html").open("a") as page:
        page.write(USER)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [
        browser,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/user",
    ]
    done = subprocess.run(
        [*command, (tmp_path / "report.html").as_uri()], capture_output=True, timeout=120
    )
    seen = json.loads(html.unescape(re.findall("<pre[^>]*>(.*)</pre>", done.stdout.decode())[-1]))
    assert seen.pop("elements") < 1000  # one page, however many images there are
    assert seen == {
        "first": [f"✓ {ODD}", "✗ number 0", "○ a kite"],
        "title": "Captions",
        "loaded": 20,
        "lit": pytest.approx([20, 30, 100, 50], abs=0.5),
        "litAfter": 0,
        "next": "<b>24.jpg",
        "filtered": [["<b>4999.jpg"], ["✗ number 4999"]],
        "confident": [f"✓ {ODD}", "○ a kite"],
    }


def test_a_hit_needs_the_box_and_the_words_and_to_come_first(meteor):
    boxes = np.array([[0, 0, 10, 10], [20, 0, 10, 10], [40, 0, 10, 10.0]])
    results = [
        {"bbox": [0, 0, 10, 10], "score": 0.1, "caption": "a dog"},
        {"bbox": [1, 0, 10, 10], "score": 0.9, "caption": "a dog"},
        {"bbox": [20, 0, 10, 10], "score": 0.5, "caption": "ferry"},
        {"bbox": [40, 0, 10, 4], "score": 0.5, "caption": "a kite"},
    ]
    marked, missed = mark_regions(
        results, TrueImage(1, boxes, ["a dog", "a cat", "a kite"]), meteor
    )
    found = [(result["hit"], result.get("truth")) for result in marked]
    assert found == [(False, None), (True, "a dog"), (False, "a cat"), (False, None)]
    assert [region["caption"] for region in missed] == ["a cat", "a kite"]
