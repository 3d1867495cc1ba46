"""The paper's measures of one estimate against its clean reference."""

import warnings

import numpy as np
import pesq
import pystoi
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft
from scipy.signal import get_window

from tfr_cli.errors import AudioError

PERCEPTUAL_RATE = 16000  # PESQ and STOI are taken at this rate
LSD_WINDOW, LSD_HOP, LSD_FLOOR = 2048, 512, 1e-8  # samples at every rate; power
LSD_HIGH_HZ = 8000
# The reference code keeps 50 utterances in a fixed array and overruns it on longer recordings.
PESQ_SECONDS = 20

Scores = dict[str, float | None]


def resample(samples: np.ndarray, rate: int, target: int) -> np.ndarray:
    return samples if rate == target else soxr.resample(samples, rate, target)


def si_sdr(clean: np.ndarray, estimate: np.ndarray) -> float:
    clean, estimate = (x.astype(np.float64) - x.mean() for x in (clean, estimate))
    target = clean * (np.sum(estimate * clean) / np.sum(clean**2))
    floor = 1e-12 * np.sum(estimate**2)  # keeps a perfect copy finite, at 120 dB
    return float(10 * np.log10((np.sum(target**2) + floor) / (np.sum((estimate - target) ** 2) + floor)))


def log_power(samples: np.ndarray) -> np.ndarray:
    frames = sliding_window_view(np.pad(samples, LSD_WINDOW // 2, "reflect"), LSD_WINDOW)[::LSD_HOP]
    spectra = fft.rfft(frames * get_window("hann", LSD_WINDOW).astype(np.float32))
    return np.log10(np.maximum(np.abs(spectra) ** 2, LSD_FLOOR))


def lsd(clean: np.ndarray, estimate: np.ndarray, rate: int) -> tuple[float, float | None]:
    """The log-spectral distance over the whole band, and above 8 kHz if the rate reaches there."""
    error = (log_power(clean) - log_power(estimate)) ** 2
    high = error[:, fft.rfftfreq(LSD_WINDOW, 1 / rate) > LSD_HIGH_HZ]
    return float(np.sqrt(error.mean(1)).mean()), float(np.sqrt(high.mean(1)).mean()) if high.size else None


def wideband_pesq(clean: np.ndarray, estimate: np.ndarray) -> float:
    """PESQ at 16 kHz. A long recording is the mean of equal parts, without those that hold no speech."""
    count = -(-len(clean) // (PESQ_SECONDS * PERCEPTUAL_RATE))
    scores = []
    for reference, part in zip(np.array_split(clean, count), np.array_split(estimate, count), strict=True):
        if reference.any():
            try:
                scores.append(pesq.pesq(PERCEPTUAL_RATE, reference, part, "wb"))
            except pesq.NoUtterancesError:
                continue
            except (pesq.PesqError, ValueError) as error:
                raise AudioError("too short or too silent for PESQ") from error
    if not scores:
        raise AudioError("PESQ finds no speech in the reference")
    return float(np.mean(scores))


def score(clean: np.ndarray, estimate: np.ndarray, rate: int) -> Scores:
    """Score one channel. Raises `AudioError` where a measure is undefined."""
    if not clean.any() or not estimate.any():
        raise AudioError(f"the {'estimate' if clean.any() else 'reference'} is silent")
    narrow = resample(clean, rate, PERCEPTUAL_RATE), resample(estimate, rate, PERCEPTUAL_RATE)
    quality = wideband_pesq(*narrow)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Not enough STFT frames")  # pystoi would return 1e-5 as the score
        try:
            stoi = float(pystoi.stoi(*narrow, PERCEPTUAL_RATE))
        except RuntimeWarning as error:
            raise AudioError("too little speech for STOI") from error
    whole, high = lsd(clean, estimate, rate)
    return {"pesq": quality, "stoi": stoi, "si_sdr": si_sdr(clean, estimate), "lsd": whole, "lsd_high": high}


def mean_scores(rows: list[Scores]) -> Scores:
    """Each measure's mean over the rows that have it."""
    columns = {name: [value for row in rows if (value := row[name]) is not None] for name in (rows[0] if rows else ())}
    return {name: float(np.mean(values)) if values else None for name, values in columns.items()}
