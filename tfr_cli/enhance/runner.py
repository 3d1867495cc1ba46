"""What a back end provides: a network that is ready for one rate and cutoff."""

from typing import Any, Protocol

import numpy as np

from tfr_cli.errors import UsageError
from tfr_cli.models.config import ModelConfig

DEVICES = ("cpu", "cuda", "mps")


def check_device(name: str) -> None:
    if name not in DEVICES:
        raise UsageError(f"the device must be one of {', '.join(DEVICES)}, not {name!r}")


class Runner(Protocol):
    config: ModelConfig
    rate: int
    block_frames: int  # the most frames that one call should take

    def fresh_state(self) -> Any: ...

    def __call__(self, spectrum: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
        """Clean a spectrum [1, 2, frames, bins]. Safe to call from several threads, each with its own state."""
