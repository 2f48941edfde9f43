"""Writes `report.html`, one page that needs nothing but the previews beside it.

The page's markup, style and scripts are the other files of this folder, and are written into it.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from ...storage.outputs import write_output

_SCRIPTS = ("selection.js", "regions.js", "viewer.js", "page.js")
_VERDICTS = (None, "hit", "wrong_caption", "wrong_box", "second_guess")


class ReportImage(NamedTuple):
    """Holds what the report shows of one image or frame.

    Attributes:
        name: the file's name, with no more of its path than other people may see.
        previews: the paths of its previews, relative to the page, the smallest first.
        width, height: the size of the original, in whose pixels the boxes are.
        results: each has a "caption", and may have a "bbox", a "score", a "name" and
            `mark_regions`' marks.
        time: a frame's seconds into its video.
        truth: the true regions, each with its "phrases" and any "bbox"; None if it has no truth.
        sentence, keywords: of the whole image. The sentence is its alt text too.
    """

    name: str
    previews: Sequence[str]
    width: int
    height: int
    results: Sequence[Mapping[str, Any]]
    time: float | None = None
    truth: Sequence[Mapping[str, Any]] | None = None
    sentence: str = ""
    keywords: Sequence[str] = ()


def write_report(
    path: Path,
    images: Iterable[ReportImage],
    notices: Mapping[str, Sequence[str]] | None = None,
    *,
    given: bool = False,
    command: str = "predict",
) -> None:
    """Write the page, holding one image in memory at a time.

    Args:
        notices: lists of lines under their headings, such as the files that could not be read.
        given: whether the user gave the boxes, so that none is folded away as a repeat.
        command: the one whose output the page is.
    """
    page = _source("page.html").replace("/* style */", _source("page.css"))
    page = page.replace("/* scripts */", "\n".join(map(_source, _SCRIPTS)))
    before, after = page.split("/* data */")
    # Each distinct text is stored and searched once, and regions refer to it by its index.
    texts: dict[str, int] = defaultdict(count().__next__)
    with write_output(path, command) as stream:
        stream.write(before.encode() + b'{"images":[')
        for index, image in enumerate(images):
            stream.write((b",\n" if index else b"\n") + _as_json(_compact(image, texts)))
        rest = {"texts": list(texts), "verdicts": _VERDICTS, "notices": notices or {}}
        stream.write(b"],\n" + _as_json(rest | {"given": given})[1:] + after.encode())


def _source(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _as_json(value: Any) -> bytes:
    # With no "<" in it, no text can end the element that holds the data.
    return json.dumps(value, separators=(",", ":")).replace("<", "\\u003c").encode()


def _compact(image: ReportImage, texts: Mapping[str, int]) -> dict[str, Any]:
    """Return an image with its regions as the rows that selection.js reads."""
    results = []
    for result in image.results:
        score = float(f"{result['score']:.3g}") if "score" in result else None
        row = [texts[result["caption"]], score, _rounded_box(result)]
        if "verdict" in result:
            row.append(_VERDICTS.index(result["verdict"]))
        if "region" in result:
            measures = (round(result[k], 3) if k in result else None for k in ("iou", "meteor"))
            row += [result["region"], *measures]
        results.append(row)
    truth = [
        [[texts[phrase] for phrase in region["phrases"]], _rounded_box(region)]
        for region in image.truth or ()
    ]
    names = [texts[result["name"]] if result.get("name") else None for result in image.results]
    return image._asdict() | {
        "results": results,
        "names": names if any(name is not None for name in names) else [],
        "truth": None if image.truth is None else truth,
        "sentence": texts[image.sentence] if image.sentence else None,
        "keywords": [texts[keyword] for keyword in image.keywords],
    }


def _rounded_box(region: Mapping[str, Any]) -> list[float] | None:
    return [round(value, 1) for value in region["bbox"]] if "bbox" in region else None
