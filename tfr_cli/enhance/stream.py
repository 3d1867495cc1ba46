"""One channel's walk: STFT, network, overlap-add. A whole recording is a stream from a fresh state."""

import numpy as np

from tfr_cli.enhance.runner import Runner
from tfr_cli.enhance.stft import Stft


class Stream:
    """Push blocks of any size, then finish. Together the results are aligned with the input, and as long."""

    def __init__(self, runner: Runner) -> None:
        config = runner.config
        self.runner, self.state, self.stft = runner, runner.fresh_state(), Stft(config, runner.rate)
        self.seen_bins, delay = config.bins(config.top_hz), config.delay or 0
        self.held = np.zeros((delay, len(self.stft.analysis) // 2 + 1), np.complex64)
        self.delay = self.to_skip = self.stft.delay + delay * self.stft.hop
        self.owed = 0

    def clean(self, spectra: np.ndarray) -> np.ndarray:
        seen = spectra[:, : self.seen_bins]
        planes, self.state = self.runner(np.stack([seen.real, seen.imag])[None], self.state)
        cleaned = np.empty_like(spectra)
        seen = cleaned[:, : self.seen_bins]
        seen.real, seen.imag = planes[0]
        if spectra.shape[1] > self.seen_bins:
            # What the network cannot see follows the gain that it gave to its top octave.
            noisy, self.held = np.split(np.concatenate([self.held, spectra]), [len(spectra)])
            after, before = (
                np.linalg.norm(x[:, self.seen_bins // 2 : self.seen_bins], axis=1) for x in (cleaned, noisy)
            )
            cleaned[:, self.seen_bins :] = noisy[:, self.seen_bins :] * np.minimum(1, after / (before + 1e-20))[:, None]
        return cleaned

    def push(self, samples: np.ndarray) -> np.ndarray:
        """Return the cleaned samples that are ready."""
        self.owed += len(samples)
        causal = self.runner.config.delay is not None
        step = self.runner.block_frames * self.stft.hop if causal else max(1, len(samples))
        pieces = [np.zeros(0, np.float32)]
        for start in range(0, len(samples), step):
            if len(spectra := self.stft.analyse(samples[start : start + step])):
                pieces.append(self.stft.synthesise(self.clean(spectra)))
        ready = np.concatenate(pieces)
        ready, self.to_skip = ready[self.to_skip :], max(0, self.to_skip - len(ready))
        self.owed -= len(ready)
        return ready

    def run(self, samples: np.ndarray) -> np.ndarray:
        """Push the last samples, and return all that is left."""
        owed = self.owed + len(samples)
        return self.push(np.concatenate([samples, np.zeros(self.delay + self.stft.hop - 1, np.float32)]))[:owed]
