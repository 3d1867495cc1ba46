"""TF-Refiner (arXiv 2609.29463): a deep encoder below the cutoff, a light decoder over the whole band.

The frequency axis has three scales. A *bin* is 25 Hz. A *cell* is one bin, or `wide_bins` of them above 8 kHz.
A *position*, which the network attends over, is `stride` cells.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from tfr_cli.models.config import DEFAULT_CUTOFF, LEVEL_HZ, RefinerConfig
from tfr_cli.models.layers import TGRU, FCrossSelf, FSelf, zeroed
from tfr_cli.models.network import (
    COMPRESSION,
    MAX_FEATURE,
    Layout,
    Network,
    State,
    after,
    polar,
    power,
    running_mean,
    to_image,
    to_rows,
    with_past,
)


def times_conjugate(x: Tensor, y: Tensor) -> Tensor:
    (a, b), (c, d) = x.chunk(2, dim=1), y.chunk(2, dim=1)
    return torch.cat([a * c + b * d, b * c - a * d], dim=1)


class InputEncoder(nn.Module):
    """Compresses the spectrum, divides it by its running level, and embeds it with a frequency stride."""

    def __init__(self, config: RefinerConfig) -> None:
        super().__init__()
        self.config = config
        stride, channels = config.stride, config.encoder.channels
        features = 6 if config.relative_features else 2
        self.embed = nn.Conv2d(features, channels, (1, 2 * stride), (1, stride), padding=(0, stride // 2))
        self.norm = nn.LayerNorm(channels)
        positions = config.sizes(2 * config.top_hz, DEFAULT_CUTOFF)["positions"]
        self.frequency = nn.Parameter(torch.zeros(positions, channels)) if config.relative_features else None

    def to_cells(self, spectrum: Tensor, narrow: int, cells: int) -> Tensor:
        """Pad to whole positions. A wide cell holds the RMS of its bins, with no phase."""
        width = self.config.wide_bins
        padded = pad(spectrum, (0, narrow + (cells - narrow) * width - spectrum.shape[3]))
        if width == 1:
            return padded
        wide = power(padded[..., narrow:]).view(spectrum.shape[0], 1, -1, cells - narrow, width).mean(4).sqrt()
        return torch.cat([padded[..., :narrow], pad(wide, (0, 0, 0, 0, 0, 1))], dim=3)

    def forward(self, spectrum: Tensor, narrow: int, state: State, new: State) -> tuple[Tensor, Tensor]:
        """Return the embedding as rows, and the level [batch, 1, frames, 1] that was divided out."""
        config, positions = self.config, state["level"].shape[3]
        cells = self.to_cells(spectrum, narrow, positions * config.stride)
        magnitude, phase = polar(cells)
        usual, total, new["level_weight"] = running_mean(
            magnitude, state["level"].flatten(3), state["level_weight"], config.hop_ms
        )
        new["level"] = total.view_as(state["level"])
        level = usual[..., : config.bins(LEVEL_HZ)].mean(3, keepdim=True)
        relative = (magnitude / level).clamp(max=MAX_FEATURE)
        compressed = phase * relative
        if self.frequency is None:
            return self.norm(to_rows(self.embed(compressed))), level
        phases, last = with_past(phase, state["phase"].flatten(3))
        new["phase"] = last.view_as(state["phase"])
        features = [
            relative - 1,
            4 * (magnitude - usual) / (magnitude + usual),
            0.5 * times_conjugate(compressed, phases[:, :, :-1]),
            0.5 * times_conjugate(compressed, pad(phase[..., :-1], (1, 0))),
        ]
        z = to_rows(self.embed(torch.cat(features, dim=1)))
        return self.norm(z + self.frequency[:positions].to(z.dtype)), level


class BandMerge(nn.Module):
    """Turns the high band into queries, and joins it to the encoded low band at the decoder's width."""

    def __init__(self, config: RefinerConfig) -> None:
        super().__init__()
        self.config = config
        channels, kernel = config.encoder.channels, (config.delay + 1, 3)
        self.conv = zeroed(nn.Conv2d(channels, channels, kernel, padding=(0, 1))) if config.merge_convolution else None
        self.norm = nn.LayerNorm(channels)
        self.project = nn.Linear(channels, config.decoder.channels)

    def forward(self, low: Tensor, high: Tensor, state: State, new: State) -> tuple[Tensor, Tensor]:
        """Return the decoder's input, and the low band as aligned with it."""
        batch = state["level"].shape[0]
        around = high
        if self.config.lookahead:
            around, new["high"] = after(state["high"], high)
        if self.config.lookahead and not self.config.deep_lookahead:
            # The convolution is centred on the previous frame, so both bands wait for it.
            lows, new["low"] = after(state["low"], low)
            low, high = lows[:-batch], around[batch:-batch]
        if self.conv is not None:
            high = high + to_rows(self.conv(to_image(around, batch)))
        return self.project(torch.cat([low, self.norm(high)], dim=1)), low


class FilterHead(nn.Module):
    """Predicts a complex filter over each bin's neighbours, and applies it to the uncompressed spectrum."""

    def __init__(self, config: RefinerConfig) -> None:
        super().__init__()
        self.config = config
        channels, frames = config.decoder.channels, config.delay + 1
        self.taps = 3 * frames
        self.norm = nn.LayerNorm(channels)
        self.mix = nn.Linear(channels, channels)
        # A transposed convolution whose kernel equals its stride is one matrix.
        self.restore = nn.Linear(channels, config.stride * config.head_channels)
        outputs = 3 * self.taps if config.deep_filter else 2
        self.predict = nn.Conv2d(config.head_channels, outputs, (frames, 3), padding=(0, 1))
        if config.deep_filter:
            start = torch.zeros(3, self.taps)
            start[0] = -1.5
            start[:2, self.taps // 2] = 1.0  # softplus(1) * tanh(1) = 1.0: the identity
            zeroed(self.predict).load_state_dict({"bias": start.flatten()}, strict=False)

    def forward(self, x: Tensor, around: Tensor, past: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
        """Filter `around`, the narrow bins with their context. Also return each cell's gain, and the state."""
        batch, narrow = around.shape[0], around.shape[3]
        y = silu(self.restore(silu(self.mix(self.norm(x)))))
        if past is not None:
            y, past = after(past, y)
        y = self.predict(to_image(y.view(y.shape[0], -1, self.config.head_channels), batch))
        if not self.config.deep_filter:
            return y[..., :narrow], y[:, :1], past
        size, real, imag = y.contiguous().chunk(3, dim=1)
        size = (1 + size.clamp(max=30).exp()).log()  # softplus, whose own ONNX Runtime kernel is ten times slower
        real, imag = size * real.tanh(), size * imag.tanh()
        padded, frames = pad(around.to(y.dtype), (1, y.shape[3] - narrow + 1)), y.shape[2]
        shifts = [(t, f) for t in range(self.taps // 3) for f in range(3)]
        a, b = (
            torch.cat([part[:, :, t : t + frames, f : f + y.shape[3]] for t, f in shifts], dim=1)
            for part in padded.chunk(2, dim=1)
        )
        filtered = torch.stack([(a * real - b * imag).sum(1), (a * imag + b * real).sum(1)], dim=1)
        return filtered[..., :narrow], real[:, self.taps // 2 : self.taps // 2 + 1], past


class TFRefiner(Network):
    config: RefinerConfig

    def __init__(self, config: RefinerConfig) -> None:
        super().__init__()
        self.config = config
        encoder, decoder = config.encoder, config.decoder
        self.input_encoder = InputEncoder(config)
        self.encoder_frequency = nn.ModuleList(FSelf(encoder) for _ in range(encoder.blocks))
        self.encoder_time = nn.ModuleList(TGRU(encoder.channels) for _ in range(encoder.blocks))
        self.encoder_norm = nn.LayerNorm(encoder.channels)
        self.band_merge = BandMerge(config)
        self.decoder_frequency = nn.ModuleList(
            FCrossSelf(decoder, encoder.channels, config.cross_attention) for _ in range(decoder.blocks)
        )
        self.decoder_time = nn.ModuleList(TGRU(decoder.channels) for _ in range(decoder.blocks))
        self.filter_head = FilterHead(config)

    def layout(self) -> Layout:
        config, encoder, decoder = self.config, self.config.encoder, self.config.decoder
        layout: Layout = {"level": ("batch", 1, 1, "positions", config.stride), "level_weight": ("batch", 1, 1, 1)}
        layout |= {f"encoder{i}": (2, "batch", "low", encoder.channels) for i in range(encoder.blocks)}
        layout |= {f"decoder{i}": (2, "batch", "positions", decoder.channels) for i in range(decoder.blocks)}
        layout["narrow"] = ("batch", 2, 1, "narrow")
        if config.relative_features:
            layout["phase"] = ("batch", 2, 1, "positions", config.stride)
        if config.lookahead:
            layout["spectrum"] = ("batch", 2, 2, "bins")
            layout["high"] = (2, "batch", "high", encoder.channels)
            layout["head"] = (2, "batch", "positions", config.stride * config.head_channels)
        if config.lookahead and not config.deep_lookahead:
            layout["low"] = (1, "batch", "low", encoder.channels)
        return layout

    def inherit(self, donor: Network) -> dict[str, Tensor]:
        """From the form with look-ahead, fold each kernel's frames into one, and keep the filter's middle taps."""
        weights = super().inherit(donor)
        if isinstance(donor, TFRefiner) and donor.config.lookahead and not self.config.lookahead:
            weights = {name: x.sum(2, keepdim=True) if x.ndim == 4 else x for name, x in weights.items()}
            if donor.config.deep_filter:
                for name in "filter_head.predict.weight", "filter_head.predict.bias":
                    weights[name] = weights[name].unflatten(0, (3, 3, 3))[:, 1].flatten(0, 1)
        return weights

    def forward(self, spectrum: Tensor, state: State) -> tuple[Tensor, State]:
        config, new = self.config, dict(state)
        # The state's shape carries the rate and the cutoff, so one graph serves them all.
        narrow, low = state["narrow"].shape[3], state["encoder0"].shape[2]
        z, level = self.input_encoder(spectrum, narrow, state, new)

        x = z[:, :low]
        for i, (frequency, time) in enumerate(zip(self.encoder_frequency, self.encoder_time, strict=True)):
            x, new[f"encoder{i}"] = time(frequency(x), state[f"encoder{i}"])
        x, encoded = self.band_merge(self.encoder_norm(x), z[:, low:], state, new)
        for i, (frequency, time) in enumerate(zip(self.decoder_frequency, self.decoder_time, strict=True)):
            x, new[f"decoder{i}"] = time(frequency(x, encoded), state[f"decoder{i}"])

        around = spectrum[..., :narrow]
        if config.lookahead:
            # The frame to filter is two back, and its taps reach one frame either side of it.
            delayed, new["spectrum"] = with_past(spectrum, state["spectrum"])
            around = torch.cat([state["narrow"], delayed[:, :, :-1, :narrow]], dim=2)
            spectrum, new["narrow"] = delayed[:, :, :-2], around[:, :, -2:-1]
        cleaned, gain, past = self.filter_head(x, around, state.get("head"))
        if past is not None:
            new["head"] = past
        if not config.deep_filter:
            # Direct mapping predicts the compressed spectrum, relative to the level that the input lost.
            cleaned = cleaned * level * power(cleaned * level) ** ((1 / COMPRESSION - 1) / 2)
        if config.wide_bins > 1:
            gain = pad(gain[..., narrow:].repeat_interleave(config.wide_bins, dim=3), (narrow, 0))
            cleaned = pad(cleaned, (0, spectrum.shape[3] - narrow)) + spectrum * gain[..., : spectrum.shape[3]]
        return cleaned, new
