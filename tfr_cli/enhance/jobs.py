"""One file's work, and its outcome."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np


class Setup(NamedTuple):
    """What another process needs to load the same Enhancer."""

    model: str
    cutoff: float | None
    max_attenuation: float | None
    device: str


@dataclass(frozen=True)
class Job:
    source: Path
    output: Path
    removed: Path | None = None
    overwrite: bool = False
    format: str | None = None  # of standard output, which has no extension
    excerpts: int = 0  # how many to keep for a report

    @property
    def targets(self) -> list[Path]:
        return [self.output, self.removed] if self.removed else [self.output]


@dataclass(frozen=True)
class Excerpt:
    start: float  # seconds
    noisy: np.ndarray
    cleaned: np.ndarray


@dataclass
class Result:
    source: Path
    output: Path
    status: Literal["done", "failed", "skipped", "planned"]
    error: str | None = None
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0
    rate: int = 0
    channels: int = 0
    change_db: float = 0.0  # the output's level less the input's
    title: str = ""
    excerpts: list[Excerpt] = field(default_factory=list, repr=False)
