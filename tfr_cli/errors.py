"""The errors that tfr raises. Each message is one line that names the cause."""

import logging

warn = logging.getLogger("tfr").warning


class TfrError(Exception):
    """Base of every error that tfr raises on purpose."""


class UsageError(TfrError, ValueError):
    """An argument, option or recipe is wrong."""


class AudioError(TfrError):
    """A recording cannot be read, or lies past tfr's limits."""


class OutputError(TfrError):
    """A result cannot be written, or writing it would harm a file."""


class ModelError(TfrError):
    """A checkpoint is missing, damaged, foreign or too new."""


class MissingExtraError(TfrError, ImportError):
    """A feature needs packages that are not installed."""
