"""Noisy and clean examples, mixed on the fly."""

import numpy as np
from numpy.random import Generator
from scipy import fft

from tfr_cli.training import acoustics
from tfr_cli.training.acoustics import decibels, rms
from tfr_cli.training.corpus import Corpus
from tfr_cli.training.recipe import RECORDED_KINDS, Mix
from tfr_cli.training.sounds import Sounds

SPEECH_LEVEL = decibels(-23)  # the model ignores level; the loss does not
WIDEBAND_RATE = 24000
WIDEBAND_SHARE = 0.6  # of full-band examples, drawn only from speech recorded above that rate
MAX_LAYERS = 3
RUMBLE_HZ = 50


def active_rms(samples: np.ndarray, rate: int) -> float:
    """The level of the 20 ms frames within 25 dB of the loudest."""
    size = rate // 50
    energy = np.mean(samples[: len(samples) // size * size].reshape(-1, size) ** 2, axis=1)
    return float(np.sqrt(energy[energy >= energy.max() * 10**-2.5].mean()) + 1e-9)


class Mixer:
    def __init__(self, corpus: Corpus, mix: Mix) -> None:
        self.corpus, self.mix = corpus, mix
        self.wideband = corpus.speech.above(WIDEBAND_RATE)
        shares = {
            kind: share for kind, share in mix.noises.items() if kind in corpus.noise or kind not in RECORDED_KINDS
        }
        self.kinds = [kind for kind, share in shares.items() if share] or list(corpus.noise)
        self.shares = np.array([shares.get(kind) or 1 for kind in self.kinds], float)

    def room(self, rng: Generator, rate: int, length: int) -> list[np.ndarray]:
        return [fft.rfft(response, length) for response in acoustics.room(int(rng.integers(acoustics.ROOMS)), rate)]

    def speech(self, sounds: Sounds) -> tuple[np.ndarray, np.ndarray]:
        """The spectra of speech as the microphone hears it, and as we want it back."""
        rng, mix, hertz = sounds.rng, self.mix, sounds.hertz
        wide = sounds.rate > WIDEBAND_RATE and rng.random() < WIDEBAND_SHARE
        clips, speed = (self.wideband if wide else self.corpus.speech).draw(rng), sounds.speed(0.13)
        spectrum = fft.rfft(sounds.talk(clips, speed, rng.random() < mix.pauses))
        bandwidth = speed * clips[0].entry.bandwidth
        if 6500 < bandwidth < 0.8 * hertz[-1] and rng.random() < mix.extend:
            acoustics.extend(rng, spectrum, hertz, bandwidth)
        if rng.random() < mix.colour:
            spectrum *= acoustics.colouring(rng, hertz, 3, rng.uniform(-1.5, 1.5))
        heard, wanted = spectrum, spectrum.copy()
        if rng.random() < mix.room:
            heard, wanted = (spectrum * response for response in self.room(rng, sounds.rate, sounds.length))
        # Some "clean" recordings rumble. Left in the target, that would teach the model to keep rumble.
        rumble = wanted[: np.searchsorted(hertz, RUMBLE_HZ)]
        rumble *= min(1, decibels(mix.max_rumble_db) * float(np.linalg.norm(wanted) / (np.linalg.norm(rumble) + 1e-9)))
        return heard, wanted

    def noise(self, sounds: Sounds) -> np.ndarray:
        """The spectrum of a few layers of noise."""
        rng, mix, total = sounds.rng, self.mix, np.zeros(sounds.length, np.float32)
        for layer in range(MAX_LAYERS):
            samples = sounds.noise(self.kinds[rng.choice(len(self.kinds), p=self.shares / self.shares.sum())])
            samples *= decibels(rng.uniform(-15, 0) if layer else 0) / rms(samples)
            if rng.random() < mix.interrupt:
                at = int(rng.uniform(0.2, 0.8) * sounds.length)
                samples[slice(at) if rng.random() < 0.6 else slice(at, None)] *= rng.choice([0, 0.1, 0.3])
            total += samples
            if rng.random() >= mix.layer:
                break
        spectrum = fft.rfft(total)
        if rng.random() < mix.colour:
            spectrum *= acoustics.colouring(rng, sounds.hertz, 5, rng.uniform(-4.5, 1.5))
        if rng.random() < 1.5 * mix.room:
            spectrum *= self.room(rng, sounds.rate, sounds.length)[0]
        return spectrum

    def __call__(self, rng: Generator, rate: int, length: int) -> np.ndarray:
        """Return [2, length]: the noisy signal, then its target."""
        mix = self.mix
        sounds = Sounds(self.corpus, rng, rate, length, vary_speed=rng.random() < mix.speed)
        spectra = np.stack([*self.speech(sounds), self.noise(sounds)])
        if rng.random() < mix.telephone:
            spectra *= acoustics.band(sounds.hertz, rng.uniform(100, 350), rng.uniform(3400, 4000))
        elif rng.random() < mix.band_limit:
            spectra *= acoustics.band(sounds.hertz, rng.uniform(20, 200), rng.uniform(3800, max(4000, 0.45 * rate)))
        heard, clean, noise = fft.irfft(spectra, length)

        low, high = mix.snr_db[rng.integers(len(mix.snr_db))]
        snr = float(rng.integers(int(low), int(high) + 1)) if mix.whole_db else rng.uniform(low, high)
        gain = 0 if rng.random() < mix.noise_only else SPEECH_LEVEL / active_rms(clean, rate)
        # A lone click at the level of steady noise would be far louder than any real one.
        noise_level = max(rms(noise), 0.4 * active_rms(noise, rate))
        noisy = heard * gain + noise * (
            0 if rng.random() < mix.clean_only else SPEECH_LEVEL / noise_level / decibels(snr)
        )
        clean *= gain
        if rng.random() < mix.clip:
            ceiling = np.abs(noisy).max() * rng.uniform(0.4, 0.9)
            noisy = noisy.clip(-ceiling, ceiling)
        if rng.random() < mix.codec:
            noisy = acoustics.through_codec(rng, noisy, rate)
        return np.stack([noisy, clean]).astype(np.float32)
