"""Builds the server's page, from the files of this folder and the report's style and scripts."""

import base64
import hashlib
from importlib.resources import files

from ...visualization import report

_STYLES = {report.__name__: ["page.css"], __name__: ["page.css"]}
_SCRIPTS = {
    report.__name__: ["selection.js", "regions.js"],
    __name__: ["client.js", "views.js", "photograph.js", "hits.js"],
}


def build_page() -> tuple[str, dict[str, str]]:
    """Return the page, and headers that let it run no other script and reach no other site."""
    style, script = _joined(_STYLES), _joined(_SCRIPTS)
    page = _joined({__name__: ["page.html"]}).replace("/* style */", style)
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "img-src blob: data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    )
    return page.replace("/* scripts */", script), {"Content-Security-Policy": policy}


def _joined(names: dict[str, list[str]]) -> str:
    paths = (files(package) / name for package in names for name in names[package])
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


def _hash(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
