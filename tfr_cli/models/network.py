"""The interface through which every command reaches a model, and the parts that models share."""

import torch
from torch import Tensor, nn

from tfr_cli.models.config import ModelConfig

State = dict[str, Tensor]
Layout = dict[str, tuple[int | str, ...]]

COMPRESSION = 0.3
SILENCE = 1e-24  # power added before roots and divisions; 240 dB below a loud bin
LEVEL_SECONDS = 2.0
MAX_FEATURE = 16.0  # reached only when the band on which the level is measured is empty


class Network(nn.Module):
    """Maps `(spectrum, state)` to `(cleaned spectrum, next state)`.

    A spectrum is [batch, 2, frames, bins], real part first. The output trails by `config.delay` frames.
    The caller owns the state, so any split of the frames into calls gives the same output.
    """

    config: ModelConfig

    def layout(self) -> Layout:
        """The shape of each piece of state. A name is `batch` or an axis of `config.sizes`."""
        raise NotImplementedError

    def inherit(self, donor: "Network") -> dict[str, Tensor]:
        """Another network's weights, rearranged where the same place means something else in this one."""
        return donor.state_dict()

    def fresh_state(self, batch: int, rate: int, cutoff: float) -> State:
        sizes = self.config.sizes(rate, cutoff) | {"batch": batch}
        device = next(self.parameters()).device
        return {
            name: torch.zeros([sizes[axis] if isinstance(axis, str) else axis for axis in shape], device=device)
            for name, shape in self.layout().items()
        }


def power(spectrum: Tensor) -> Tensor:
    """[batch, 2, frames, bins] to [batch, 1, frames, bins]."""
    real, imag = spectrum.chunk(2, dim=1)
    return real * real + imag * imag + SILENCE


def polar(spectrum: Tensor, floor: float = 0) -> tuple[Tensor, Tensor]:
    """The compressed magnitude [batch, 1, frames, bins], and the phase as a unit vector."""
    energy = power(spectrum) + floor if floor else power(spectrum)
    return (energy.log() * (COMPRESSION / 2)).exp(), spectrum / energy.sqrt()


def running_mean(x: Tensor, total: Tensor, weight: Tensor, hop_ms: float) -> tuple[Tensor, Tensor, Tensor]:
    """A causal exponential mean over the frames of [batch, 1, frames, n], unbiased from the first frame.

    `total` [batch, 1, 1, n] and `weight` [batch, 1, 1, 1] are the state, returned updated after the mean.
    """
    with torch.autocast(x.device.type, enabled=False):
        index = torch.arange(x.shape[2] + 1, device=x.device, dtype=x.dtype)
        age = index[1:, None] - index
        decay = torch.exp(age.abs() * (-hop_ms / 1000 / LEVEL_SECONDS)) * (age >= 0)
        totals = decay @ torch.cat([total, x], dim=2)
        weights = decay[:, :1] * weight + decay[:, 1:].sum(dim=1, keepdim=True)
    return totals / weights, totals[:, :, -1:], weights[:, :, -1:]


def to_rows(x: Tensor) -> Tensor:
    """[batch, channels, frames, positions] to [frames * batch, positions, channels]."""
    x = x.permute(0, 2, 3, 1)
    # ONNX Runtime folds this permutation into its convolution, but only if no other is merged with it.
    return x.view(x.shape[1:]) if len(x) == 1 else x.transpose(0, 1).flatten(0, 1)


def to_image(x: Tensor, batch: int) -> Tensor:
    """The inverse of `to_rows`."""
    return (x[None] if batch == 1 else x.reshape(-1, batch, *x.shape[1:]).transpose(0, 1)).permute(0, 3, 1, 2)


def after(past: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Put remembered frames [frames, batch, positions, channels] before rows; also return those to remember next."""
    joined = torch.cat([past.flatten(0, 1).to(rows.dtype), rows])
    return joined, joined[rows.shape[0] :].view_as(past)


def with_past(x: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
    """Put remembered frames before [batch, channels, frames, n]; also return the frames to remember next."""
    joined = torch.cat([past.to(x.dtype), x], dim=2)
    return joined, joined[:, :, x.shape[2] :]
