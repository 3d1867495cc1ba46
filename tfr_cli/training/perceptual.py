"""Differentiable relatives of PESQ and STOI. Both work at the signal's own rate, on the band below 8 kHz."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

FRAME_SECONDS, BIN_HZ, BINS = 0.032, 31.25, 256

# ITU-T P.862 at 16 kHz: the bins in each of its 49 bands, and its hearing threshold (band, dB).
BAND_BINS = np.array(
    [1] * 8
    + [2]
    + [1] * 5
    + [2, 1, 1]
    + [2] * 8
    + [3] * 4
    + [4, 3, 4, 5, 4, 5, 6, 6, 7, 8, 9, 9, 12, 12, 15, 16, 18, 21, 25, 20]
)
THRESHOLD_DB = (
    (0, 2, 3, 6, 9, 12, 16, 20, 25, 35, 42, 46, 48),
    (77, 48.5, 37, 20, 10, 2.8, -2.5, -5.3, -6, -3.1, -2.9, -4.4, -2.7),
)
BAND_HZ = ((0, 1, 13, 17, 22, 30, 35, 40, 46, 48), (15.7, 31.8, 37.5, 51, 65, 114, 177, 306, 637, 931))  # widths
POWER_SCALE, LOUDNESS_SCALE, LISTENING_POWER = 6.910853e-6, 0.1866055, 1e7
SYLLABLE = 20  # frames
STOI_FRAMES = 24  # 384 ms


def power_frames(wave: Tensor, rate: int) -> Tensor:
    """[batch, samples] to [batch, frames, 256]: half-overlapping 32 ms Hann frames, scaled as at 16 kHz."""
    half = round(FRAME_SECONDS * rate / 2)
    window = torch.hann_window(2 * half, device=wave.device) * (BINS / half)
    spectra = torch.fft.rfft(wave.unfold(1, 2 * half, half) * window)[..., :BINS]
    return pad(spectra.real.square() + spectra.imag.square(), (0, BINS - spectra.shape[2]))


@cache
def tables(device: torch.device) -> tuple[Tensor, ...]:
    index, hertz = np.arange(len(BAND_BINS)), np.arange(BINS) * BIN_HZ
    widths = np.concatenate([[0.157], np.geomspace(0.318, 0.586, len(index) - 1)])  # Bark
    centres = np.cumsum(widths) - widths / 2
    density = np.exp(np.interp(index, BAND_HZ[0], np.log(BAND_HZ[1]))) / widths / BAND_BINS
    wideband_filter = 7.94 * hertz**4 / (hertz**4 + 100.0**4)  # +9 dB, above 100 Hz
    to_bands = (np.repeat(index, BAND_BINS)[:, None] == index) * density * POWER_SCALE * wideband_filter[:, None]
    threshold = 10 ** (np.interp(index, *THRESHOLD_DB) / 10)
    exponent = 0.23 * np.clip(6 / (centres + 2), 1, 2) ** 0.15
    level_band = ((hertz >= 350) & (hertz <= 3250)) * 2 / (2 * BINS) / (0.375 * 2 * BINS)
    centres_hz = 150 * 2 ** (np.arange(15) / 3)
    thirds = np.abs(np.log2(np.maximum(hertz, 1)[:, None] / centres_hz)) <= 1 / 6
    arrays = to_bands[:, 1:], threshold[1:], exponent[1:], widths[1:], level_band, thirds
    return tuple(torch.tensor(array, dtype=torch.float32, device=device) for array in arrays)


def pesq_disturbance(clean: Tensor, estimate: Tensor) -> Tensor:
    """0.1 x symmetric + 0.0309 x asymmetric disturbance for each row of `power_frames`, with no time alignment.

    4.5 minus this is the raw PESQ score.
    """
    to_bands, threshold, exponent, widths, level_band, _ = tables(clean.device)

    def bands(power: Tensor) -> Tensor:
        return power @ to_bands * (LISTENING_POWER / ((power @ level_band).mean(1) + 1e-9))[:, None, None]

    def audible(power: Tensor, factor: float = 1) -> Tensor:
        return power * (power > factor * threshold)

    def loudness(power: Tensor) -> Tensor:
        return (LOUDNESS_SCALE * (2 * threshold) ** exponent * ((0.5 + 0.5 * power / threshold) ** exponent - 1)).relu()

    reference, degraded = bands(clean), bands(estimate)
    # A fixed equaliser and a slow change of gain are hardly heard, so both are taken out.
    speaking = audible(reference, 100).sum(2, keepdim=True) > LISTENING_POWER
    wanted, got = ((audible(x, 100) * speaking).mean(1, keepdim=True) + 1000 for x in (reference, degraded))
    reference = reference * (got / wanted).clamp(0.01, 100)
    total = audible(reference).sum(2)
    gain = (total + 5e3) / (audible(degraded).sum(2) + 5e3)
    earlier = torch.cat([gain[:, :1], gain[:, :1], gain], dim=1)
    gain = 0.8 * gain + 0.16 * earlier[:, 1:-1] + 0.04 * earlier[:, :-2]
    degraded = degraded * gain.clamp(3e-4, 5)[..., None]

    expected, heard = loudness(reference), loudness(degraded)
    disturbance = ((heard - expected).abs() - 0.25 * torch.minimum(heard, expected)).relu() * widths
    added = ((degraded + 50) / (reference + 50)) ** 1.2
    symmetric = (disturbance.square().sum(2) * widths.sum() + 1e-8).sqrt()
    asymmetric = (disturbance * added.clamp(max=12) * (added >= 3)).sum(2)
    frames = (torch.stack([symmetric, asymmetric]) / ((total + 1e5) / LISTENING_POWER) ** 0.04).clamp(max=45)
    syllables = pad(frames, (0, SYLLABLE // 2)).unfold(2, SYLLABLE, SYLLABLE // 2)
    symmetric, asymmetric = (((syllables**6).mean(3) + 1e-12) ** (1 / 3)).mean(2).sqrt()
    return 0.1 * symmetric + 0.0309 * asymmetric


def envelope_mismatch(clean: Tensor, estimate: Tensor) -> Tensor:
    """One minus the correlation of third-octave envelopes over 384 ms, where there is speech: STOI's core."""
    thirds = tables(clean.device)[-1]
    energy = clean.sum(2)
    speaking = (energy > 1e-4 * energy.amax(1, keepdim=True)).float().unfold(1, STOI_FRAMES, 4).mean(2)
    x, y = ((power @ thirds + 1e-7).sqrt().unfold(1, STOI_FRAMES, 4) for power in (clean, estimate))
    x, y = x - x.mean(3, keepdim=True), y - y.mean(3, keepdim=True)
    correlation = (x * y).sum(3) * ((x.square().sum(3) + 1e-5) * (y.square().sum(3) + 1e-5)).rsqrt()
    weight = speaking * (speaking > 0.5)
    return ((1 - correlation.mean(2)) * weight).sum(1) / (weight.sum(1) + 1e-3)
