"""`report.html`: one page that needs nothing but the previews beside it."""

import json
from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from ..storage.files import write_atomically


def write_report(path: Path, entries: Iterable[Mapping[str, Any]]) -> None:
    """
    Args:
        entries: each image's "file_name", "time", "preview", "width", "height" and "results"; with
            the truth also "missed", and "hit" and "truth" in its results.
    """
    page = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    before, after = page.split("/* the images */")
    with write_atomically(path) as stream:
        stream.write(before.encode())
        for count, entry in enumerate(entries):
            shown = {key: entry[key] for key in ("file_name", "time", "preview", "width", "height")}
            shown |= {
                key: list(map(_rounded, entry[key]))
                for key in ("results", "missed")
                if key in entry
            }
            # With no "<" in it, no text can end the element that holds the data.
            text = json.dumps(shown, separators=(",", ":")).replace("<", "\\u003c")
            stream.write((b",\n" if count else b"") + text.encode())
        stream.write(after.encode())


def _rounded(result: Mapping[str, Any]) -> dict[str, Any]:
    rounded = dict(result)
    if "bbox" in result:
        rounded["bbox"] = [round(value, 1) for value in result["bbox"]]
    if "score" in result:
        rounded["score"] = round(result["score"], 4)
    return rounded
