"""Imports the modules of `--import`, which register a user's own parts and data sets."""

import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

from ..errors import InputError
from ..storage.files import require


def import_user_code(modules: Sequence[str]) -> None:
    """Import each module, given as a name or a `.py` file. Its own errors keep their traceback."""
    if modules:  # They get the whole package, whose `__init__.py` the command has skipped.
        importlib.reload(sys.modules["densecap_d2"])
    for given in modules:
        file = require(Path(given), "--import names it.") if given.endswith(".py") else None
        name, folder = (file.stem, file.absolute().parent) if file else (given, Path.cwd())
        sys.path.append(str(folder))  # At the end, no file in it can hide a library.
        unknown = InputError(f'--import {given}: there is no module named "{name}".')
        if not all(name.split(".")):
            raise unknown
        try:
            module = importlib.import_module(name)
        except ModuleNotFoundError as error:
            raise unknown if f"{name}.".startswith(f"{error.name}.") else error from None
        if file and Path(getattr(module, "__file__", None) or "").resolve() != file.resolve():
            raise InputError(f"--import {given}: its name is taken by {module}. Rename the file.")
