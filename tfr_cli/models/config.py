"""What a model is, as plain numbers. Imports no torch, so the CPU path can read it."""

import math
from bisect import bisect_left
from itertools import pairwise
from typing import Annotated, ClassVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from tfr_cli.errors import UsageError, warn

DEFAULT_CUTOFF, MIN_CUTOFF = 5000, 500  # Hz
REFERENCE_RATE = 16000  # Hz; every rate's spectrum is scaled to match this one's
LEVEL_HZ = 4000  # the level is measured on the band that every rate has
WIDE_ABOVE_HZ = 8000

Size = Annotated[int, Meta(ge=1, le=1024)]
Depth = Annotated[int, Meta(ge=1, le=32)]


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """Read strictly from checkpoints and recipes: a misspelt key is an error."""


class ModelConfig(Settings, frozen=True, tag_field="architecture"):
    """What the rest of tfr needs to know of any model."""

    window_ms: ClassVar[float]
    hop_ms: ClassVar[float]
    top_hz: ClassVar[int]  # the network sees no higher; bins above follow the gain of its top band
    has_cutoff: ClassVar[bool]

    @property
    def delay(self) -> int | None:
        """Frames by which the output trails the input, or None if the model needs the whole recording."""
        raise NotImplementedError

    def sizes(self, rate: int, cutoff: float) -> dict[str, int]:
        """The lengths of the named axes of the network's input and state. `bins` is the input's."""
        raise NotImplementedError

    @property
    def latency_ms(self) -> float | None:
        return None if self.delay is None else self.window_ms + self.delay * self.hop_ms

    @property
    def overlap(self) -> int:
        """Hops in a window."""
        return round(self.window_ms / self.hop_ms)

    def checked_cutoff(self, cutoff: float | None) -> float:
        if cutoff is None:
            return DEFAULT_CUTOFF
        if not cutoff >= MIN_CUTOFF:
            raise UsageError(f"the cutoff must be at least {MIN_CUTOFF} Hz, not {cutoff:g} Hz")
        if not self.has_cutoff:
            warn("this model has no cutoff, so the one given does not apply")
        return min(cutoff, self.top_hz)

    def hop(self, rate: int) -> int:
        """Samples in a hop: the nearest whole number, where the rate does not divide evenly."""
        return int(rate * self.hop_ms / 1000 + 0.5)

    def bins(self, hertz: float) -> int:
        """Bins from 0 Hz up to and including a frequency."""
        return int(hertz * self.window_ms / 1000) + 1


class Stack(Settings, frozen=True):
    """The shape of the TF-Encoder or the TF-Decoder: the paper's B, C, H and A."""

    blocks: Depth
    channels: Size
    hidden: Size
    heads: Depth

    def __post_init__(self) -> None:
        if self.channels % (2 * self.heads) or self.hidden % 2:
            raise ValueError("`channels` must be a multiple of twice `heads`, and `hidden` must be even")


class RefinerConfig(ModelConfig, frozen=True, tag="tf-refiner"):
    window_ms = 40
    hop_ms = 20
    top_hz = 24000
    has_cutoff = True

    encoder: Stack
    decoder: Stack
    head_channels: Size
    lookahead: bool = True
    # The paper's ablations.
    cross_attention: bool = True
    merge_convolution: bool = True
    deep_filter: bool = True
    # Our departures; the defaults are the paper's.
    stride: Annotated[int, Meta(ge=2, le=16, multiple_of=2)] = 2  # cells per position
    wide_bins: Depth = 1  # bins per cell above 8 kHz; below, a cell is one bin
    relative_features: bool = False  # level and phase relative to neighbours, and a learned frequency code
    deep_lookahead: bool = False  # the encoder sees both future frames, not one

    @property
    def delay(self) -> int:
        return 2 if self.lookahead else 0

    def cells(self, bins: int) -> int:
        """Cells that cover a number of bins."""
        narrow = min(bins, self.bins(WIDE_ABOVE_HZ))
        return narrow + -(-(bins - narrow) // self.wide_bins)

    def sizes(self, rate: int, cutoff: float) -> dict[str, int]:
        bins = min(self.hop(rate) + 1, self.bins(self.top_hz))
        narrow = min(bins, self.bins(WIDE_ABOVE_HZ))
        # No axis may be empty in the graph: there is always a cell above the narrow ones, and a high position.
        positions = self.cells(bins) // self.stride + 1
        low = min((self.cells(self.bins(cutoff)) - 1) // self.stride + 1, positions - 1)
        filtered = bins if self.wide_bins == 1 else narrow
        return {"bins": bins, "narrow": filtered, "positions": positions, "low": low, "high": positions - low}


def bark(hertz: float) -> float:
    return 13 * math.atan(0.00076 * hertz) + 3.5 * math.atan((hertz / 7500) ** 2)


class BasenetConfig(ModelConfig, frozen=True, tag="basenet"):
    window_ms = 25
    hop_ms = 6.25
    top_hz = 8000
    has_cutoff = False

    causal: bool = False
    channels: Annotated[int, Meta(ge=4, le=1024)] = 44
    growth: Size = 24
    expansion: Depth = 4
    gru: Size = 56
    decoder_depth: Depth = 2
    max_depth: Depth = 4
    # The paper's ablations.
    bands: Annotated[int, Meta(ge=1, le=12)] = 3  # three end at 1, 4 and 8 kHz; any other number is even in Bark
    depths: tuple[Depth, ...] | None = None  # for each band; by default, from its critical-band density
    cross_attention: bool = True

    def __post_init__(self) -> None:
        if self.depths is not None and len(self.depths) != self.bands:
            raise ValueError("`depths` needs one entry for each band")

    @property
    def delay(self) -> int | None:
        return 0 if self.causal else None

    @property
    def edges(self) -> list[int]:
        """The bands' limits, in Hz."""
        if self.bands == 3:
            return [0, 1000, 4000, self.top_hz]
        steps = (bark(self.top_hz) * band / self.bands for band in range(self.bands))
        return [*(bisect_left(range(self.top_hz), step, key=bark) for step in steps), self.top_hz]

    @property
    def band_depths(self) -> tuple[int, ...]:
        density = [(bark(high) - bark(low)) / (high - low) for low, high in pairwise(self.edges)]
        return self.depths or tuple(max(1, round(self.max_depth * x / max(density))) for x in density)

    def sizes(self, rate: int, cutoff: float) -> dict[str, int]:
        return {"bins": min(2 * self.hop(rate) + 1, self.bins(self.top_hz))}


PAPER = {
    "tf-refiner-t": RefinerConfig(Stack(4, 24, 48, 4), Stack(2, 12, 24, 2), head_channels=12),
    "tf-refiner-s": RefinerConfig(Stack(3, 32, 128, 4), Stack(2, 16, 64, 4), head_channels=16),
    "tf-refiner-b": RefinerConfig(Stack(4, 48, 144, 4), Stack(2, 24, 72, 4), head_channels=24),
}
REFINERS = PAPER | {
    "tf-refiner-fast": RefinerConfig(
        Stack(2, 64, 96, 2),
        Stack(1, 32, 32, 1),
        head_channels=16,
        stride=4,
        wide_bins=8,
        relative_features=True,
        deep_lookahead=True,
    ),
}
AnyConfig = RefinerConfig | BasenetConfig
PRESETS: dict[str, AnyConfig] = {
    **REFINERS,
    **{f"{name}-causal": replace(config, lookahead=False) for name, config in REFINERS.items()},
    "basenet": BasenetConfig(depths=(4, 3, 2)),
    "basenet-causal": BasenetConfig(causal=True, depths=(4, 3, 2)),
}


def preset(name: str) -> AnyConfig:
    if name not in PRESETS:
        raise UsageError(f"no preset is called {name!r}; the presets are {', '.join(PRESETS)}")
    return PRESETS[name]
