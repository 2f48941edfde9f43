"""Defines the errors that a user can mend. Commands print them without a traceback."""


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
