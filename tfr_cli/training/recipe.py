"""A recipe: everything that decides a training run, read strictly from TOML. docs/training.md lists the keys."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from tfr_cli.errors import UsageError
from tfr_cli.models.config import MIN_CUTOFF, AnyConfig, Settings, preset

SHIPPED = Path(__file__).parent / "recipes"
NOTHING = "(?!)"

Chance = Annotated[float, Meta(ge=0, le=1)]
Weight = Annotated[float, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0)]
Count = Annotated[int, Meta(ge=1)]
Rate = Annotated[int, Meta(ge=8000, le=48000)]
NoiseKind = Literal["ambient", "event", "keys", "music", "babble", "coloured", "hum", "wind", "clicks"]
RECORDED_KINDS = ("ambient", "event", "keys", "music")  # the others are made up on the spot
NOISE_SHARES: dict[NoiseKind, float] = {
    "ambient": 46,
    "event": 13,
    "keys": 3,
    "music": 4,
    "babble": 13,
    "coloured": 12,
    "hum": 3,
    "wind": 3,
    "clicks": 3,
}


class Source(Settings, frozen=True):
    """A folder of speech or noise. The patterns are regular expressions, searched in paths below the folder."""

    path: str
    weight: Positive = 1.0
    speaker: str = r"^(.*)/"  # group 1 names the speaker; a file that does not match is a speaker of its own
    exclude: str = NOTHING
    holdout: str = NOTHING  # kept for validation
    min_range_db: float = 0.0  # files whose pauses are not this far below their speech are left out
    kind: Literal["ambient", "event", "keys", "music"] = "ambient"

    def __post_init__(self) -> None:
        try:
            speaker, *_ = map(re.compile, (self.speaker, self.exclude, self.holdout))
        except re.error as error:
            raise ValueError(f"{error.pattern!r} is not a regular expression: {error}") from error
        if not speaker.groups:
            raise ValueError("`speaker` needs a group in brackets")


class Pairs(Settings, frozen=True):
    """Two folders with the same file names."""

    clean: str
    noisy: str
    rates: tuple[Rate, ...] = ()  # the batches that they feed; by default, all


class Mix(Settings, frozen=True):
    """How speech and noise become an example. A chance is per example."""

    snr_db: Annotated[tuple[tuple[float, float], ...], Meta(min_length=1)] = (
        (-5, 10),
        (0, 15),
        (5, 20),
        (5, 25),
        (10, 25),
        (15, 40),
    )  # one range is drawn, then a value in it
    whole_db: bool = False
    max_rumble_db: float = -21  # of a target, below 50 Hz; any more counts as noise
    noises: dict[NoiseKind, Weight] = msgspec.field(default_factory=NOISE_SHARES.copy)
    layer: Chance = 0.45  # of one more layer of noise, up to three
    interrupt: Chance = 0.12  # that a layer starts or stops midway
    speed: Chance = 0.6
    colour: Chance = 0.6
    pauses: Chance = 0.7
    extend: Chance = 0.6  # that speech with no top octaves is given some
    room: Chance = 0.2
    band_limit: Chance = 0.1
    telephone: Chance = 0.05
    codec: Chance = 0.04
    clip: Chance = 0.03
    clean_only: Chance = 0.04
    noise_only: Chance = 0.02


class LossWeights(Settings, frozen=True):
    mag: Weight = 0.8
    cplx: Weight = 0.2
    cons: Weight = 0.3
    wav: Weight = 0.2
    pesq: Weight = 0.03
    snr: Weight = 0.002
    stoi: Weight = 0.1
    phase: Weight = 0.0
    high_band: Weight = 0.25  # what a bin above 8 kHz counts for in the spectral terms


class Optimiser(Settings, frozen=True):
    name: Literal["soap", "adamp"] = "soap"
    rate: Positive = 3e-3
    final_rate: Weight = 0.0
    betas: tuple[Chance, Chance] = (0.95, 0.99)
    weight_decay: Weight = 0.01
    clip: Positive = 1.0  # gradient norm
    warmup: Count = 100  # steps
    decay: Literal["linear", "cosine", "root"] = "linear"
    decay_share: Annotated[float, Meta(gt=0, le=1)] = 0.6  # the last part of the run, in which the rate falls
    average: Chance = 0.999  # decay of the averaged weights, which are the ones validated and saved


class Recipe(Settings, frozen=True):
    format: Literal[1] = 1
    model: str | AnyConfig = "tf-refiner-fast"
    speech: tuple[Source, ...] = ()
    noise: tuple[Source, ...] = ()
    pairs: Pairs | None = None
    rates: Annotated[tuple[Rate, ...], Meta(min_length=1)] = (16000, 48000)
    cutoffs: Annotated[tuple[Annotated[int, Meta(ge=MIN_CUTOFF)], ...], Meta(min_length=1)] = (
        *range(2000, 9000, 1000),
        12000,
        16000,
    )
    steps: Count = 20000
    minutes: Positive | None = None  # the schedule ends after `steps` or `minutes`, whichever is sooner
    batch: Count = 4  # per process
    crop_seconds: Annotated[float, Meta(ge=0.5, le=30)] = 2.0
    carry: bool = True  # the network's state, from crop to crop
    bfloat16: bool = True  # where the processor has it
    seed: Annotated[int, Meta(ge=0)] = 0
    validate_every: Count = 2000  # steps
    validation_clips: Count = 12  # per condition
    mix: Mix = Mix()
    loss: LossWeights = LossWeights()
    optimiser: Optimiser = Optimiser()

    def __post_init__(self) -> None:
        if not all(map(self.paired, self.rates)) and not (self.speech and self.noise):
            raise ValueError("a recipe needs `speech` and `noise` folders, or `pairs`, for each of its rates")

    def paired(self, rate: int) -> bool:
        return self.pairs is not None and rate in (self.pairs.rates or self.rates)

    @property
    def config(self) -> AnyConfig:
        return preset(self.model) if isinstance(self.model, str) else self.model


def shipped_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}


def find_recipe(name: str) -> Path:
    shipped = shipped_recipes()
    if name in shipped:
        return shipped[name]
    if not Path(name).is_file():
        raise UsageError(f"{name}: no such recipe; give a TOML file, or one of {', '.join(shipped)}")
    return Path(name)


def read_keys(path: Path) -> dict[str, Any]:
    """A recipe's keys, laid over those of the shipped recipe that it extends."""
    keys = msgspec.toml.decode(path.read_text(encoding="utf-8-sig"))
    if "extends" not in keys:
        return keys
    shipped, name = shipped_recipes(), str(keys.pop("extends"))
    if name not in shipped:
        raise UsageError(f"{path}: `extends` must be one of {', '.join(shipped)}, not {name!r}")
    base = read_keys(shipped[name])
    tables = [key for key in keys if isinstance(keys[key], dict) and isinstance(base.get(key), dict)]
    return base | keys | {key: base[key] | keys[key] for key in tables}


def load_recipe(path: Path) -> Recipe:
    try:
        return msgspec.convert(read_keys(path), Recipe, str_keys=True)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise UsageError(f"{path}: {error}") from error
