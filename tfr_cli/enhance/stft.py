"""The sampling-frequency-independent STFT, for a stream: a square-root Hann window of fixed duration."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tfr_cli.models.config import REFERENCE_RATE, ModelConfig


def windows(config: ModelConfig, rate: int) -> tuple[np.ndarray, np.ndarray]:
    """The analysis and synthesis windows, scaled so that a sound has the same spectrum at every rate."""
    size = config.overlap * config.hop(rate)
    window = np.sin(np.pi * np.arange(size) / size)
    scale = config.hop(REFERENCE_RATE) / config.hop(rate)
    return (window * scale).astype(np.float32), (window / scale * 2 / config.overlap).astype(np.float32)


class Stft:
    """Analysis and synthesis of one channel. The round trip delays the samples by `delay`."""

    def __init__(self, config: ModelConfig, rate: int) -> None:
        self.hop, self.overlap = config.hop(rate), config.overlap
        self.analysis, self.synthesis = windows(config, rate)
        self.delay = len(self.analysis) - self.hop
        self.waiting = np.zeros(self.delay, np.float32)
        self.tail = np.zeros((self.overlap - 1, self.hop), np.float32)

    def analyse(self, samples: np.ndarray) -> np.ndarray:
        """Return the complex spectra [frames, bins] of the frames that these samples complete."""
        samples = np.concatenate([self.waiting, samples])
        frames = (len(samples) - self.delay) // self.hop
        self.waiting = samples[frames * self.hop :]
        if frames == 0:
            return np.zeros((0, len(self.analysis) // 2 + 1), np.complex64)
        return np.fft.rfft(sliding_window_view(samples, len(self.analysis))[:: self.hop] * self.analysis)

    def synthesise(self, spectra: np.ndarray) -> np.ndarray:
        """Return one hop of samples for each frame."""
        frames = len(spectra)
        parts = (np.fft.irfft(spectra, len(self.synthesis)) * self.synthesis).reshape(frames, self.overlap, self.hop)
        hops = np.concatenate([self.tail, np.zeros((frames, self.hop), np.float32)])
        for part in range(self.overlap):
            hops[part : part + frames] += parts[:, part]
        self.tail = hops[frames:]
        return hops[:frames].ravel()
