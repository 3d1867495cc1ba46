"""The checkpoint format: a safetensors file whose metadata holds the format version and the config."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy

from tfr_cli.audio.files import atomic
from tfr_cli.errors import ModelError
from tfr_cli.models.config import AnyConfig

FORMAT = 1
RUN_WEIGHTS = "model.safetensors"  # in a training run's folder


def write_tensors(path: Path, tensors: Mapping[str, np.ndarray], metadata: dict[str, str]) -> None:
    with atomic(path) as partial:
        partial.write_bytes(safetensors.numpy.save(dict(tensors), {"tfr_format": str(FORMAT)} | metadata))


@contextmanager
def open_tensors(path: Path) -> Iterator[Any]:
    """Open a file that tfr wrote, in a format that this version knows."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            version = (file.metadata() or {}).get("tfr_format")
            if version is None:
                raise ModelError(f"{path}: not a tfr checkpoint")
            if int(version) > FORMAT:
                raise ModelError(f"{path}: format {version} is newer than this tfr's ({FORMAT}); upgrade tfr")
            yield file
    except (safetensors.SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"{path}: damaged, or not a tfr checkpoint ({error})") from error


def fingerprint(path: Path) -> str:
    """Ties a graph to the checkpoint that it was exported from."""
    return hashlib.sha256(path.read_bytes()).hexdigest()


def read_config(path: Path) -> AnyConfig:
    with open_tensors(path) as file:
        return msgspec.json.decode(file.metadata()["config"], type=AnyConfig)


def read_tensors(path: Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    with open_tensors(path) as file:
        names = file.keys()
        tensors = {name: file.get_tensor(name) for name in names}
        if not all(np.isfinite(tensor).all() for tensor in tensors.values()):
            raise ValueError("some weights are not finite")
        return tensors, file.metadata()
