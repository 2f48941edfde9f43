"""Reads and edits metadata with the real ExifTool, which is what Immich reads sidecars with."""

import json
import shutil
import subprocess

import pytest


def exiftool(*arguments):
    if not shutil.which("exiftool"):
        pytest.skip("needs exiftool on PATH")
    return subprocess.run(["exiftool", *arguments], capture_output=True, check=True).stdout


def read_tags(*paths):
    """Return each file's tags, with lists always as lists, and require that it has no fault."""
    files = json.loads(exiftool("-json", "-struct", "-n", "-all", "-warning", *paths))
    assert [tags.get("Warning") or tags.get("Error") for tags in files] == [None] * len(paths)
    return files
