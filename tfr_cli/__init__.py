"""tfr removes noise from speech. docs/python.md describes this API."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tfr_cli.errors import AudioError, MissingExtraError, ModelError, OutputError, TfrError, UsageError

if TYPE_CHECKING:
    from tfr_cli.enhance.enhancer import Enhancer, LiveStream
    from tfr_cli.enhance.jobs import Result

__version__ = "0.1.0"
__all__ = [
    "AudioError",
    "Enhancer",
    "LiveStream",
    "MissingExtraError",
    "ModelError",
    "OutputError",
    "Result",
    "TfrError",
    "UsageError",
]

# ONNX Runtime's official builds report usage over the network unless this is set before they load.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def __getattr__(name: str) -> Any:
    """Load numpy and ONNX Runtime on first use, so that `tfr --help` and shell completion stay quick."""
    if name not in __all__:
        raise AttributeError(f"module 'tfr_cli' has no attribute {name!r}")
    return getattr(import_module("tfr_cli.enhance.enhancer"), name)
