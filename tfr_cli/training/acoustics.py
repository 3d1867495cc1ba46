"""What happens to sound between a mouth and a file: rooms, microphones, band limits and codecs."""

import io
from functools import cache

import numpy as np
import pyroomacoustics
import soundfile
import soxr
from numpy.random import Generator
from scipy import fft

ROOM_RATE = 48000
ROOMS = 400
TRACED_SECONDS = 0.07  # reflections are traced this far; a diffuse tail follows
EARLY_SECONDS = (0.025, 0.06)  # the target's reflections fade out between these times


def decibels(db: float) -> float:
    return float(10 ** (db / 20))


def rms(samples: np.ndarray) -> float:
    return float(np.sqrt(np.mean(samples**2)) + 1e-9)


def curve(hertz: np.ndarray, knots: np.ndarray, db: np.ndarray) -> np.ndarray:
    """Gains at evenly spaced frequencies, from levels that are joined by lines on a log-frequency scale."""
    fine = np.geomspace(knots[0], knots[-1], 200)
    return np.interp(hertz, fine, 10 ** (np.interp(np.log(fine), np.log(knots), db) / 20)).astype(np.float32)


def colouring(rng: Generator, hertz: np.ndarray, spread_db: float, tilt_db: float) -> np.ndarray:
    """A random equaliser, sloping by `tilt_db` per octave."""
    knots = np.geomspace(20, 24000, rng.integers(5, 20))
    return curve(hertz, knots, rng.normal(0, spread_db, len(knots)) + tilt_db * np.log2(knots / 1000))


def band(hertz: np.ndarray, low: float, high: float) -> np.ndarray:
    """A band-pass with a gentle lower edge, and an upper one as steep as a resampler's."""
    knots = np.array([low / 8, low, high * 0.94, high * 0.98, high * 1.02])
    return curve(hertz, knots, np.array([-60, 0, 0, -12, -110]))


def extend(rng: Generator, spectrum: np.ndarray, hertz: np.ndarray, bandwidth: float) -> None:
    """Fill the empty top of a long spectrum with ever fainter copies of its highest 3 kHz.

    A copy keeps the original's envelope in time, so sibilants gain a top, and the model learns to keep one.
    """
    edge, width = np.searchsorted(hertz, [0.92 * bandwidth, 3000])
    top, fall = spectrum[edge - width : edge].copy(), decibels(-rng.uniform(2, 9))
    for copy, start in enumerate(range(edge, len(spectrum), width), 1):
        spectrum[start : start + width] += top[: len(spectrum) - start] * fall**copy


@cache
def room(index: int, rate: int) -> tuple[np.ndarray, np.ndarray]:
    """The impulse response of a numbered room, starting at the direct sound, and its early part."""
    rng = np.random.default_rng(index)
    size = rng.uniform([3, 3, 2.3], [9, 7, 3.5])
    rt60 = rng.uniform(0.2, rng.choice([0.45, 0.9]))
    absorption, _ = pyroomacoustics.inverse_sabine(rt60, size)
    box = pyroomacoustics.ShoeBox(size, ROOM_RATE, materials=pyroomacoustics.Material(absorption), max_order=10)
    mouth, elsewhere = rng.uniform(0.5, size - 0.5, (2, 3))
    distance = np.linalg.norm(elsewhere - mouth)
    box.add_source(mouth)
    box.add_microphone(mouth + (elsewhere - mouth) * min(1, np.exp(rng.uniform(-1.8, 0.9)) / distance))
    box.compute_rir()
    traced = box.rir[0][0]
    traced = traced[np.argmax(np.abs(traced) > 0.5 * np.abs(traced).max()) :][: int(TRACED_SECONDS * ROOM_RATE)]
    time = np.arange(int(rt60 * ROOM_RATE)) / ROOM_RATE
    tail = rng.normal(size=len(time)) * rms(traced[-len(traced) // 4 :]) * 10 ** (-3 * time / rt60)
    direct, reflections = traced[:48], np.concatenate([np.zeros(48), traced[48:], tail])
    # Walls, air and the mouth's directivity all take more from the treble.
    dull = 1 / np.sqrt(1 + (fft.rfftfreq(len(reflections), 1 / ROOM_RATE) / rng.uniform(2000, 9000)) ** 2)
    response = fft.irfft(fft.rfft(reflections) * dull, len(reflections))
    response[:48] += direct
    response = soxr.resample(response, ROOM_RATE, rate).astype(np.float32)
    early = response * np.interp(np.arange(len(response)) / rate, EARLY_SECONDS, [1, 0]).astype(np.float32)
    return response, early


def through_codec(rng: Generator, samples: np.ndarray, rate: int) -> np.ndarray:
    """Encode and decode with a codec that keeps the samples aligned."""
    container, codec = [("OGG", "VORBIS"), ("OGG", "VORBIS"), ("WAV", "ULAW"), ("WAV", "IMA_ADPCM")][rng.integers(4)]
    level = rng.uniform(0.7, 1) if container == "OGG" else None
    scale, file = 2 * np.abs(samples).max() + 1e-9, io.BytesIO()
    soundfile.write(file, samples / scale, rate, codec, format=container, compression_level=level)
    file.seek(0)
    return soundfile.read(file, len(samples), dtype="float32")[0] * scale
