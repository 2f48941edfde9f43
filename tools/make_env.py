#!/usr/bin/env python3
"""Build .conda/ from environment.yml and install this checkout into it, unless that is done.

It runs on whatever Python 3 the machine has, so it needs only the standard library. It uses
micromamba, mamba or conda if one is present, and otherwise py-rattler from PyPI.
"""

from __future__ import annotations

import asyncio
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PREFIX = ROOT / ".conda"
CHANNEL = "conda-forge"


def read_specs(text: str) -> tuple[list[str], list[str]]:
    """The conda and the pip packages of an environment file, whose pip list comes last."""
    lines = [
        line.partition("#")[0].strip() for line in text.partition("\ndependencies:")[2].split("\n")
    ]
    specs = [line[2:] for line in lines if line.startswith("- ")]
    split = specs.index("pip:")
    return specs[:split], specs[split + 1 :]


def run(*command: str | Path, **environment: str) -> None:
    words = [str(word) for word in command]
    if subprocess.call(words, stdout=sys.stderr, env={**os.environ, **environment}):
        sys.exit(f"Setting up {PREFIX} failed at: {' '.join(words)}")


def create(specs: list[str]) -> None:
    for name in ("micromamba", "mamba", "conda"):
        if program := shutil.which(name):
            options = ["--yes", "--quiet", "--override-channels", "--channel", CHANNEL]
            run(program, "create", *options, "--prefix", PREFIX, *specs)
            return
    with tempfile.TemporaryDirectory() as scratch:
        python = Path(sys.executable)
        if subprocess.run([python, "-m", "pip", "--version"], capture_output=True).returncode:
            if subprocess.run([python, "-m", "venv", scratch], capture_output=True).returncode:
                sys.exit(
                    "This Python has neither pip nor venv. Install one of them, or micromamba."
                )
            python = Path(scratch, "bin", "python")
        target = f"{scratch}/packages"
        run(python, "-m", "pip", "install", "--quiet", "--target", target, "py-rattler==0.*")
        run(python, __file__, "--rattler", *specs, PYTHONPATH=target)


async def create_with_rattler(specs: list[str]) -> None:
    import rattler

    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve([CHANNEL], specs, virtual_packages=machine)
    await rattler.install(records, target_prefix=PREFIX, show_progress=False)


def main() -> None:
    if sys.argv[1:2] == ["--rattler"]:
        asyncio.run(create_with_rattler(sys.argv[2:]))
        os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
    text = (ROOT / "environment.yml").read_text(encoding="utf-8")
    conda_specs, pip_specs = read_specs(text)
    # An environment holds its own path, so a checkout that has moved needs a new one.
    if not is_done("packages", f"{ROOT} {conda_specs}"):
        print(f"Building {PREFIX}. It takes about 4 GB.", file=sys.stderr)
        shutil.rmtree(PREFIX, ignore_errors=True)
        create(conda_specs)
        mark_done("packages", f"{ROOT} {conda_specs}")
    recipe = f"{pip_specs} {(ROOT / 'setup.py').read_text(encoding='utf-8')}"
    if not is_done("project", recipe):
        pip = [f"{PREFIX}/bin/python", "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
        run(*pip, "--root-user-action=ignore", "--no-build-isolation", *pip_specs, "-e", ROOT)
        mark_done("project", recipe)


def stamp(step: str, recipe: str) -> Path:
    return PREFIX / f".{step}-{hashlib.sha256(recipe.encode()).hexdigest()[:16]}"


def is_done(step: str, recipe: str) -> bool:
    return stamp(step, recipe).exists()


def mark_done(step: str, recipe: str) -> None:
    for old in PREFIX.glob(f".{step}-*"):
        old.unlink()
    stamp(step, recipe).touch()


if __name__ == "__main__":
    main()
