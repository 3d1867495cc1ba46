"""Folders of speech and noise, decoded once into a cache that the mixer reads at random."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import platformdirs
import soundfile
from scipy import fft
from tqdm import tqdm

from tfr_cli.audio.files import atomic, find_audio
from tfr_cli.errors import UsageError, warn
from tfr_cli.training.recipe import NoiseKind, Source

CACHE_LAYOUT = 1  # part of the cache key, so a change to `measure` rebuilds the cache
FRAME_SECONDS = 0.032
MARGIN_SECONDS = 0.15
FULL_SCALE = 32767


@dataclass(frozen=True)
class Entry:
    """Where one file lies in the cache, and what was measured on it."""

    name: str
    offset: int
    length: int
    rate: int
    range_db: float
    bandwidth: float


@dataclass(frozen=True)
class Clip:
    entry: Entry
    pcm: np.ndarray

    @property
    def seconds(self) -> float:
        return self.entry.length / self.entry.rate

    @cached_property
    def spoken(self) -> "Clip":
        """Without the silence at either end, which in a short crop would be taken for quiet speech."""
        size, margin = round(FRAME_SECONDS * self.entry.rate), round(MARGIN_SECONDS * self.entry.rate)
        energy = np.add.reduceat(self.read(0, self.entry.length) ** 2, np.arange(0, self.entry.length, size))
        loud = np.flatnonzero(energy >= energy.max() * 10**-2.3) * size
        pcm = self.pcm[max(0, loud[0] - margin) : loud[-1] + size + 2 * margin]
        return Clip(replace(self.entry, length=len(pcm)), pcm)

    def read(self, start: int, length: int) -> np.ndarray:
        return self.pcm[start : start + length].astype(np.float32) / FULL_SCALE


def measure(samples: np.ndarray, rate: int) -> tuple[float, float]:
    """Return how far the loud frames lie above the quiet ones (dB), and the highest frequency in use (Hz)."""
    size = round(FRAME_SECONDS * rate)
    frames = np.pad(samples, (0, -len(samples) % size)).reshape(-1, size)
    power = np.abs(fft.rfft(frames * np.hanning(size).astype(np.float32))) ** 2 + 1e-14
    hertz = fft.rfftfreq(size, 1 / rate)
    # Rumble is inaudible, and padding with digital silence says nothing about the room.
    energy = power[:, hertz > 100].sum(axis=1)
    energy = energy[energy > energy.max() * 1e-9]
    quiet, loud = np.percentile(10 * np.log10(energy), [5, 95])
    spectrum = power.mean(axis=0)
    return float(loud - quiet), float(hertz[spectrum > spectrum.max() * 10**-6.5][-1])


def build_cache(folder: Path, files: Sequence[Path], stem: Path) -> None:
    entries = []
    with atomic(stem.with_suffix(".pcm")) as partial, partial.open("wb") as pcm:
        for file in tqdm(files, desc=f"Decoding {folder.name}", unit="file", leave=False, disable=None):
            try:
                channels, rate = soundfile.read(file, dtype="float32", always_2d=True)
            except soundfile.SoundFileError as error:
                warn(f"{file}: left out of training: {error}")
                continue
            # One channel, since the sum of two spaced microphones is comb-filtered.
            samples = np.nan_to_num(channels[:, np.abs(channels).sum(axis=0).argmax()], posinf=0, neginf=0)
            if not samples.any():
                continue
            samples = np.trim_zeros(samples) / np.abs(samples).max()
            name = file.relative_to(folder).as_posix()
            entries.append(asdict(Entry(name, pcm.tell() // 2, len(samples), rate, *measure(samples, rate))))
            pcm.write(np.rint(samples * FULL_SCALE).astype("<i2").tobytes())
    with atomic(stem.with_suffix(".json")) as partial:
        partial.write_text(json.dumps(entries))


def load_folder(folder: Path) -> list[Clip]:
    """Return a folder's clips, decoding it only if its files have changed."""
    files = find_audio(folder)
    listing = [(str(file.relative_to(folder)), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    key = hashlib.sha256(json.dumps([CACHE_LAYOUT, listing]).encode()).hexdigest()[:24]
    stem = platformdirs.user_cache_path("tfr") / "corpus" / key
    if not stem.with_suffix(".json").exists():
        build_cache(folder, files, stem)
    entries = [Entry(**entry) for entry in json.loads(stem.with_suffix(".json").read_text())]
    if not entries:
        raise UsageError(f"{folder}: no audio to train on")
    pcm = np.asarray(np.memmap(stem.with_suffix(".pcm"), dtype="<i2", mode="r"))
    return [Clip(entry, pcm[entry.offset : entry.offset + entry.length]) for entry in entries]


class Pool:
    """Groups of clips, drawn with a chance that grows as the square root of a group's length.

    A group is a speaker or one noise recording, so an hour of one voice does not drown out a minute of another.
    """

    def __init__(self, groups: Sequence[tuple[float, list[Clip]]]) -> None:
        self.weighted = list(groups)
        self.cumulative = np.cumsum([weight * sum(c.seconds for c in clips) ** 0.5 for weight, clips in groups])

    def __len__(self) -> int:
        return len(self.weighted)

    def draw(self, rng: np.random.Generator) -> list[Clip]:
        return self.weighted[np.searchsorted(self.cumulative, rng.random() * self.cumulative[-1])][1]

    def above(self, rate: int) -> "Pool":
        """The groups recorded above a sample rate, or all of them if there are none."""
        return Pool([group for group in self.weighted if group[1][0].entry.rate > rate] or self.weighted)


@dataclass(frozen=True)
class Corpus:
    speech: Pool
    noise: dict[NoiseKind, Pool]  # by kind


def usable(root: Path, source: Source) -> list[Clip]:
    return [
        clip
        for clip in load_folder(root / source.path)
        if clip.entry.range_db >= source.min_range_db and not re.search(source.exclude, clip.entry.name)
    ]


def split(groups: list[tuple[Source, list[Clip]]]) -> tuple[list[tuple[Source, list[Clip]]], ...]:
    """Divide groups into training and validation. If no source holds any out, every tenth is."""
    held = [any(re.search(source.holdout, clip.entry.name) for clip in clips) for source, clips in groups]
    if not any(held):
        held = [index % 10 == 1 for index in range(len(groups))]
    training = [group for group, out in zip(groups, held, strict=True) if not out]
    validation = [group for group, out in zip(groups, held, strict=True) if out]
    return training or validation, validation or training


def load_corpus(root: Path, speech: Sequence[Source], noise: Sequence[Source]) -> tuple[Corpus, Corpus]:
    """Return the training corpus and the validation corpus, which share no speaker and no noise recording."""
    speakers: dict[tuple[Source, str], list[Clip]] = defaultdict(list)
    for source in speech:
        for clip in usable(root, source):
            match = re.search(source.speaker, clip.entry.name)
            speakers[source, match[1] if match else clip.entry.name].append(clip)
    recordings = [(source, [clip]) for source in noise for clip in usable(root, source)]
    if not speakers or not recordings:
        raise UsageError(f"the recipe's filters leave no {'noise' if speakers else 'speech'} to train on")
    voices = [(source, clips) for (source, _), clips in speakers.items()]
    training, validation = (
        Corpus(
            Pool([(source.weight, clips) for source, clips in talkers]),
            {
                kind: Pool([(source.weight, clips) for source, clips in sounds if source.kind == kind])
                for kind in sorted({source.kind for source, _ in sounds})
            },
        )
        for talkers, sounds in zip(split(voices), split(recordings), strict=True)
    )
    return training, validation
