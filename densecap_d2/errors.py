"""Defines the errors that a user can mend. Commands print them without a traceback."""

import importlib.util

IMPORT_CURE = (
    "If your own code registers it, give the command --import MODULE, or in Python import it first."
)


class DenseCapError(Exception):
    """Is the base of the errors whose message names the place, the cause and the cure."""


class InputError(DenseCapError, ValueError):
    """A file, argument or config value cannot be used."""


class MissingFileError(InputError, FileNotFoundError):
    """A file or folder is not where it was expected."""


class OutputError(DenseCapError, OSError):
    """A file cannot be written."""


class WeightsError(DenseCapError, RuntimeError):
    """The model has no weights, or weights that do not fit its config."""


class LaterFormatError(InputError, WeightsError):
    """A stored file was written by a later release."""


class JavaError(DenseCapError, RuntimeError):
    """A scorer that runs on Java could not be started, or stopped answering."""


def require_detectron2() -> None:
    """Say how to get detectron2 if it is missing, since pip cannot install it with this package."""
    if importlib.util.find_spec("detectron2") is None:
        raise ModuleNotFoundError(
            "densecap_d2 needs detectron2, which is not on PyPI. Run `make env` in the checkout, "
            "or `conda install -c conda-forge detectron2`, or build it from "
            "https://github.com/facebookresearch/detectron2.",
            name="detectron2",
        )
