"""Raw material for an example: a stretch of talk, and each kind of noise, at any level."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import soxr
from numpy.random import Generator
from scipy import fft, signal

from tfr_cli.training.acoustics import band, colouring, decibels, rms
from tfr_cli.training.corpus import Clip, Corpus
from tfr_cli.training.recipe import NoiseKind

FADE_SECONDS = 0.008


@dataclass
class Sounds:
    """Makes `length` samples at `rate`."""

    corpus: Corpus
    rng: Generator
    rate: int
    length: int
    vary_speed: bool

    @property
    def hertz(self) -> np.ndarray:
        return fft.rfftfreq(self.length, 1 / self.rate)

    def speed(self, spread: float) -> float:
        return float(np.exp(self.rng.uniform(-spread, spread))) if self.vary_speed else 1.0

    def play(
        self, clip: Clip, start: int, length: int, speed: float, quality: str = "HQ", fade_in: bool = False
    ) -> np.ndarray:
        """Up to `length` samples of a clip at our rate, faded so that a cut does not click."""
        source_rate = round(clip.entry.rate * speed, -1)
        samples = clip.read(start, int(length * source_rate / self.rate) + 2)
        if source_rate != self.rate:
            samples = soxr.resample(samples, source_rate, self.rate, quality)
        samples = samples[:length]
        fade = np.linspace(0, 1, min(int(FADE_SECONDS * self.rate), len(samples)))
        samples[len(samples) - len(fade) :] *= fade[::-1]
        if start or fade_in:
            samples[: len(fade)] *= fade
        return samples

    def talk(self, clips: list[Clip], speed: float, pauses: bool, quality: str = "HQ") -> np.ndarray:
        """One speaker's utterances, one after another, at a drifting level."""
        rng, out = self.rng, np.zeros(self.length, np.float32)
        at = int(rng.uniform(0, min(0.8 * self.rate, self.length / 3))) if pauses else 0
        spread_db = rng.choice([1.5, 1.5, 5])
        while at < self.length:
            clip = clips[rng.integers(len(clips))].spoken
            spare = clip.seconds - (self.length - at) / self.rate
            start = int(rng.uniform(0, spare) * clip.entry.rate) if spare > 0 and rng.random() < 0.75 else 0
            piece = self.play(clip, start, self.length - at, speed, quality, fade_in=True)
            out[at : at + len(piece)] = piece * decibels(rng.normal(0, spread_db))
            at += len(piece) + 1 + (int(rng.exponential(0.3) * self.rate) if pauses else 0)
        return out

    def recording(self, kind: NoiseKind) -> np.ndarray:
        """A stretch of one recording, looped if it is short."""
        (clip,) = self.corpus.noise[kind].draw(self.rng)
        spare = clip.entry.length - self.length * clip.entry.rate // self.rate
        piece = self.play(clip, int(self.rng.integers(max(1, spare))), self.length, self.speed(0.35))
        return np.roll(np.resize(piece, self.length), self.rng.integers(self.length) if spare < 0 else 0)

    def scatter(self, make: Callable[[], np.ndarray], per_second: float) -> np.ndarray:
        """Short sounds at random times and levels. There is always at least one."""
        out = np.zeros(self.length, np.float32)
        for at in self.rng.integers(self.length, size=1 + self.rng.poisson(per_second * self.length / self.rate)):
            piece = make()[: self.length - at]
            out[at : at + len(piece)] += piece * decibels(self.rng.normal(0, 4))
        return out

    def events(self, kind: NoiseKind, per_second: float) -> np.ndarray:
        def draw() -> np.ndarray:
            (clip,) = self.corpus.noise[kind].draw(self.rng)
            start = int(self.rng.uniform(0, max(0, clip.seconds - 3)) * clip.entry.rate)
            return self.play(clip, start, min(self.length, 3 * self.rate), self.speed(0.4))

        few = [draw() for _ in range(self.rng.integers(1, 5))]
        return self.scatter(lambda: few[self.rng.integers(len(few))], per_second)

    def click(self) -> np.ndarray:
        """A struck object: a burst of noise, and a few ringing modes."""
        rng, time = self.rng, np.arange(self.rate // 5, dtype=np.float32) / self.rate
        modes = np.exp(rng.uniform(np.log(80), np.log(0.45 * self.rate), (4, 1))).astype(np.float32)
        ring = np.sin(2 * np.pi * modes * time).sum(0) * np.exp(-time / rng.uniform(0.002, 0.04))
        return rng.random() * ring + rng.standard_normal(len(time)) * np.exp(-time / rng.uniform(0.0003, 0.01))

    def babble(self) -> np.ndarray:
        """Enough voices that none can be followed, dulled by distance."""
        voices = (
            self.talk(self.corpus.speech.draw(self.rng), self.speed(0.15), False, "QQ")
            for _ in range(self.rng.integers(5, 12))
        )
        crowd = np.sum([voice / rms(voice) * decibels(self.rng.normal(0, 2)) for voice in voices], axis=0)
        return signal.lfilter([1], [1, -np.exp(-2 * np.pi * self.rng.uniform(800, 6000) / self.rate)], crowd)

    def shaped(self, gains: np.ndarray) -> np.ndarray:
        white = self.rng.standard_normal(2 * len(gains), np.float32).view(np.complex64)
        return fft.irfft(white * gains, self.length)

    def swell(self, per_second: float, spread_db: float) -> np.ndarray:
        knots = 10 ** (self.rng.normal(0, spread_db, 2 + int(per_second * self.length / self.rate)) / 20)
        return np.interp(np.linspace(0, len(knots) - 1, self.length), np.arange(len(knots)), knots)

    def coloured(self) -> np.ndarray:
        """From hiss to rumble."""
        noise = self.shaped(colouring(self.rng, self.hertz, 4, self.rng.uniform(-9, 2)))
        return noise * self.swell(self.rng.uniform(0.3, 4), self.rng.choice([0, 0, 3]))

    def wind(self) -> np.ndarray:
        gains = colouring(self.rng, self.hertz, 3, self.rng.uniform(-13, -7)) * band(self.hertz, 60, self.rate)
        return self.shaped(gains) * self.swell(self.rng.uniform(1, 8), 7)

    def hum(self) -> np.ndarray:
        """Mains, a motor or a whine, sometimes with an offset."""
        rng = self.rng
        pitch = rng.choice([50, 60, 100, 120, np.exp(rng.uniform(np.log(30), np.log(0.4 * self.rate)))])
        orders = np.arange(1, min(60, int(0.49 * self.rate / pitch)) + 1)
        gains = np.zeros(self.length // 2 + 1, np.float32)
        gains[np.rint(orders * pitch * self.length / self.rate).astype(int)] = orders ** -rng.uniform(0.3, 2)
        tones = self.shaped(gains)
        return tones + rms(tones) * rng.normal() * (rng.random() < 0.3)

    def noise(self, kind: NoiseKind) -> np.ndarray:
        makers: dict[NoiseKind, Callable[[], np.ndarray]] = {
            "ambient": lambda: self.recording("ambient"),
            "music": lambda: self.recording("music"),
            "event": lambda: self.events("event", self.rng.uniform(0.3, 2)),
            "keys": lambda: self.events("keys", self.rng.uniform(4, 14)),
            "clicks": lambda: self.scatter(self.click, self.rng.uniform(0.5, 5)),
            "babble": self.babble,
            "coloured": self.coloured,
            "hum": self.hum,
            "wind": self.wind,
        }
        return makers[kind]().astype(np.float32)
