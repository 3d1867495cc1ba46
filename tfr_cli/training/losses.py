"""TF-Refiner's five-term loss, with optional phase, SNR and STOI terms, and the batched STFT that it needs."""

from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from tfr_cli.enhance.stft import windows
from tfr_cli.models.config import WIDE_ABOVE_HZ, ModelConfig
from tfr_cli.models.network import polar, power
from tfr_cli.training.perceptual import envelope_mismatch, pesq_disturbance, power_frames
from tfr_cli.training.recipe import LossWeights

FLOOR = 1e-8  # power; keeps the gradient of the compression finite
SNR_CEILING = 10**-3.5  # nothing is gained past 35 dB
AUDIBLE = 1e-5  # mean power of a crop that holds speech


@cache
def windows_on(device: torch.device, config: ModelConfig, rate: int) -> list[Tensor]:
    return [torch.from_numpy(window).to(device) for window in windows(config, rate)]


def analyse(wave: Tensor, config: ModelConfig, rate: int) -> Tensor:
    """[batch, samples] to [batch, 2, frames, bins], without padding."""
    window = windows_on(wave.device, config, rate)[0]
    spectra = torch.fft.rfft(wave.unfold(1, len(window), config.hop(rate)) * window)
    return torch.stack([spectra.real, spectra.imag], dim=1)


def synthesise(spectrum: Tensor, config: ModelConfig, rate: int) -> Tensor:
    """The samples that have all their frames: `analyse`'s input, less `overlap - 1` hops at each end."""
    window = windows_on(spectrum.device, config, rate)[1]
    parts = (torch.fft.irfft(torch.complex(*spectrum.unbind(1)), len(window)) * window).chunk(config.overlap, dim=2)
    whole = spectrum.shape[2] - config.overlap + 1
    return torch.stack([part[:, start : start + whole] for start, part in enumerate(reversed(parts))]).sum(0).flatten(1)


def compress(spectrum: Tensor) -> tuple[Tensor, Tensor]:
    """The compressed magnitude, and the compressed complex spectrum."""
    magnitude, phase = polar(spectrum, FLOOR)
    return magnitude, magnitude * phase


def phase_error(wanted: Tensor, got: Tensor, sounding: Tensor) -> Tensor:
    """BASENet's anti-wrapped error of the phase, and of its differences along frequency and time.

    Only bins that are `sounding` count: a silent target has no phase.
    """
    # The offset keeps the gradient of the angle finite at zero.
    error = torch.atan2(wanted[:, 1], wanted[:, 0] + 1e-5) - torch.atan2(got[:, 1], got[:, 0] + 1e-5)
    turns = [x / (2 * torch.pi) for x in (error, error.diff(dim=2), error.diff(dim=1))]
    counted = sounding, sounding[:, :, 1:] & sounding[:, :, :-1], sounding[:, 1:] & sounding[:, :-1]
    means = [((x - x.round()).abs() * mask).mean() for x, mask in zip(turns, counted, strict=True)]
    return 2 * torch.pi * torch.stack(means).sum()


class Loss:
    def __init__(self, config: ModelConfig, weights: LossWeights) -> None:
        self.config, self.weights = config, weights

    def terms(self, estimate: Tensor, clean: Tensor, rate: int) -> dict[str, Tensor]:
        """Compare an estimated spectrum with the clean samples that its frames cover."""
        config, edge = self.config, self.config.overlap - 1
        target = analyse(clean, config, rate)
        estimate = pad(estimate, (0, target.shape[3] - estimate.shape[3]))
        wave, clean = synthesise(estimate, config, rate), clean[:, edge * config.hop(rate) : -edge * config.hop(rate)]
        per_bin = torch.ones(target.shape[3], device=clean.device)
        per_bin[config.bins(WIDE_ABOVE_HZ) :] = self.weights.high_band
        (wanted_size, wanted), (size, got) = compress(target), compress(estimate)
        again = compress(analyse(wave, config, rate))[1]
        errors = size - wanted_size, got - wanted, again - wanted[:, :, edge:-edge]
        mag, cplx, cons = ((error * error).mean((0, 1, 2)) @ per_bin / per_bin.sum() for error in errors)

        level, error = clean.square().mean(1), wave - clean
        speech = level > AUDIBLE
        frames = power_frames(clean, rate), power_frames(wave, rate)
        terms = {"mag": mag, "cplx": cplx, "cons": cons, "wav": error.abs().mean()}
        terms["pesq"] = (pesq_disturbance(*frames) * speech).mean()
        terms["snr"] = 10 * (error.square().mean(1) / (level + 10 * AUDIBLE) + SNR_CEILING).log10().mean()
        terms["stoi"] = (envelope_mismatch(*frames) * speech).mean()
        if self.weights.phase:
            terms["phase"] = phase_error(wanted, got, power(target)[:, 0] > FLOOR)
        return terms

    def total(self, terms: dict[str, Tensor]) -> Tensor:
        weighted = [weight * term for name, term in terms.items() if (weight := getattr(self.weights, name))]
        return torch.stack(weighted).sum()
