"""BASENet (arXiv 2606.12662): a branch for each Bark-scale band, deeper where hearing is finer.

Features are rows, [frames * batch, bins, channels].
"""

from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, glu, hardsigmoid, hardswish, pad

from tfr_cli.models.config import LEVEL_HZ, BasenetConfig
from tfr_cli.models.gru import run_gru
from tfr_cli.models.layers import zeroed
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
)

SQUEEZE = 10  # how much narrower squeeze-excite's bottleneck is


@dataclass
class Call:
    """What every layer of one forward pass shares."""

    batch: int
    state: State
    new: State


class TimeConv(nn.Module):
    """A 3x3 convolution over time and frequency: centred, or causal with two frames of state."""

    def __init__(self, causal: bool, bins: int, inputs: int, outputs: int, dilation: int = 1, groups: int = 1) -> None:
        super().__init__()
        self.margin = int(not causal)  # frames of padding
        self.conv = nn.Conv2d(
            inputs, outputs, 3, padding=(self.margin, dilation), dilation=(1, dilation), groups=groups
        )
        self.shape = (2, "batch", bins, inputs) if causal else None
        self.key = ""  # named by the network

    def forward(self, x: Tensor, call: Call) -> Tensor:
        if self.shape:
            x, call.new[self.key] = after(call.state[self.key], x)
        conv, dilation = self.conv, self.conv.dilation[1]
        if dilation == 1 or not torch.is_grad_enabled():
            return to_rows(conv(to_image(x, call.batch)))
        # A dilated convolution's backward pass is many times slower on the CPU. With each run of `dilation` bins
        # laid side by side as channels, a plain convolution does the same sums.
        n, bins, channels = x.shape
        x = pad(x, (0, 0, 0, -bins % dilation)).view(n, -1, dilation * channels)
        weight, bias = (torch.cat([parameter] * dilation) for parameter in conv.parameters())
        y = conv2d(to_image(x, call.batch), weight, bias, padding=(self.margin, 1), groups=dilation * conv.groups)
        return to_rows(y).unflatten(2, (dilation, -1)).flatten(1, 2)[:, :bins]


class Stem(nn.Module):
    def __init__(self, config: BasenetConfig, bins: int, inputs: int) -> None:
        super().__init__()
        self.conv, self.norm = TimeConv(config.causal, bins, inputs, config.channels), nn.LayerNorm(config.channels)

    def forward(self, x: Tensor, call: Call) -> Tensor:
        return hardswish(self.norm(self.conv(x, call)))


class InvertedBottleneck(nn.Module):
    """1x1 expansion, depthwise 3x3, squeeze-excite, 1x1 projection."""

    def __init__(self, config: BasenetConfig, bins: int, inputs: int, outputs: int, dilation: int = 1) -> None:
        super().__init__()
        self.causal, wide = config.causal, config.expansion * inputs
        self.norm, self.expand = nn.LayerNorm(inputs), nn.Linear(inputs, wide)
        self.depthwise = TimeConv(config.causal, bins, wide, wide, dilation, groups=wide)
        self.excite = nn.Sequential(
            nn.Linear(wide, wide // SQUEEZE + 1), nn.ReLU(), nn.Linear(wide // SQUEEZE + 1, wide)
        )
        self.project = nn.Linear(wide, outputs)

    def forward(self, x: Tensor, call: Call) -> Tensor:
        y = hardswish(self.depthwise(hardswish(self.expand(self.norm(x))), call))
        y = y.reshape(-1, call.batch, *y.shape[1:])
        summary = y.mean(2 if self.causal else (0, 2), keepdim=True)  # a mean over time would see the future
        return self.project((y * hardsigmoid(self.excite(summary))).flatten(0, 1))


class DenseBlock(nn.Module):
    """Each layer sees the outputs of all before it, and twice as far along frequency as the last."""

    def __init__(self, config: BasenetConfig, bins: int, depth: int) -> None:
        super().__init__()
        widths = [config.channels + i * config.growth for i in range(depth + 1)]
        self.layers = nn.ModuleList(
            InvertedBottleneck(config, bins, widths[i], config.growth, 2**i) for i in range(depth)
        )
        self.transition = nn.Linear(widths[-1], config.channels)

    def forward(self, x: Tensor, call: Call) -> Tensor:
        y = x
        for layer in self.layers:
            y = torch.cat([y, layer(y, call)], dim=2)
        return x + self.transition(y)


class Branch(nn.Module):
    def __init__(self, config: BasenetConfig, bins: int, depth: int) -> None:
        super().__init__()
        self.embed, self.dense = Stem(config, bins, 3), DenseBlock(config, bins, depth)
        self.refine = InvertedBottleneck(config, bins, config.channels, config.channels)

    def forward(self, x: Tensor, call: Call) -> Tensor:
        x = self.dense(self.embed(x, call), call)
        return x + self.refine(x, call)


class CrossBandAttention(nn.Module):
    """Each bin attends to one key and value from each band, averaged over that band's bins in the same frame."""

    def __init__(self, channels: int, bands: int) -> None:
        super().__init__()
        self.scale = (channels // 4) ** -0.5
        self.query, self.key, self.value, self.out = (
            nn.ModuleList(nn.Linear(channels, size) for _ in range(bands))
            for size in (channels // 4, channels // 4, channels, channels)
        )

    def forward(self, bands: list[Tensor]) -> list[Tensor]:
        means = [band.mean(1, keepdim=True) for band in bands]  # a projection of the mean is the projections' mean
        keys, values = (
            torch.cat([layer(mean) for layer, mean in zip(layers, means, strict=True)], dim=1)
            for layers in (self.key, self.value)
        )
        return [
            band + out((query(band) @ keys.transpose(1, 2) * self.scale).softmax(dim=2) @ values)
            for band, query, out in zip(bands, self.query, self.out, strict=True)
        ]


class CRN(nn.Module):
    """One GRU along time, shared by all bins, then a gated convolution."""

    def __init__(self, config: BasenetConfig, bins: int) -> None:
        super().__init__()
        channels, directions = config.channels, 1 if config.causal else 2
        self.shape = (directions, "batch", bins, config.gru)
        self.gru = nn.GRU(channels, config.gru, bidirectional=not config.causal)
        self.project, self.norm = nn.Linear(directions * config.gru, channels), nn.LayerNorm(channels)
        self.gated = TimeConv(config.causal, bins, channels, 2 * channels)

    def forward(self, x: Tensor, call: Call) -> Tensor:
        hidden = call.state["gru"].flatten(1, 2)
        y, last = run_gru(self.gru, x.reshape(-1, hidden.shape[1], x.shape[2]), hidden)
        call.new["gru"] = last.view_as(call.state["gru"])
        x = x + self.norm(self.project(y)).view_as(x)
        return x + glu(self.gated(x, call), dim=2)


class Decoder(nn.Module):
    def __init__(self, config: BasenetConfig, bins: int, outputs: int) -> None:
        super().__init__()
        self.bins, channels = bins, config.channels
        self.dense = DenseBlock(config, (bins + 1) // 2, config.decoder_depth)
        self.upsample = nn.Linear(channels, 2 * channels)
        self.refine = InvertedBottleneck(config, bins, channels, channels)
        self.predict = zeroed(nn.Linear(channels, outputs))

    def forward(self, x: Tensor, call: Call) -> Tensor:
        """Returns [batch, outputs, frames, bins]."""
        x = self.upsample(self.dense(x, call)).view(x.shape[0], -1, x.shape[2])[:, : self.bins]
        return to_image(self.predict(x + self.refine(x, call)), call.batch).float()


class BASENet(Network):
    config: BasenetConfig

    def __init__(self, config: BasenetConfig) -> None:
        super().__init__()
        self.config, self.bins = config, config.bins(config.top_hz)
        self.widths = [high - low for low, high in pairwise([0, *map(config.bins, config.edges[1:])])]
        self.branches = nn.ModuleList(
            Branch(config, *band) for band in zip(self.widths, config.band_depths, strict=True)
        )
        self.attention = CrossBandAttention(config.channels, config.bands) if config.cross_attention else None
        self.fusion = Stem(config, self.bins, config.channels)
        self.crn = CRN(config, (self.bins + 1) // 2)
        self.mask_decoder, self.phase_decoder = Decoder(config, self.bins, 1), Decoder(config, self.bins, 2)
        self.mask_decoder.register_parameter("slope", nn.Parameter(torch.ones(self.bins)))
        self.convolutions = [module for module in self.modules() if isinstance(module, TimeConv)]
        for index, convolution in enumerate(self.convolutions):
            convolution.key = f"conv{index}"

    def layout(self) -> Layout:
        layout: Layout = {"level": ("batch", 1, 1, 1), "level_weight": ("batch", 1, 1, 1), "gru": self.crn.shape}
        return layout | {conv.key: conv.shape for conv in self.convolutions if conv.shape}

    def inherit(self, donor: Network) -> dict[str, Tensor]:
        """From the causal form, start blind to the future, and with the other taps on the frames that they know."""
        weights = super().inherit(donor)
        if isinstance(donor, BASENet) and donor.config.causal and not self.config.causal:
            for name, kernel in weights.items():
                if name.endswith(".conv.weight"):
                    oldest, last, present = kernel.unbind(2)
                    weights[name] = torch.stack([oldest + last, present, torch.zeros_like(present)], dim=2)
            weights["crn.project.weight"] = pad(weights["crn.project.weight"], (0, donor.config.gru))
        return weights

    def forward(self, spectrum: Tensor, state: State) -> tuple[Tensor, State]:
        config, call = self.config, Call(spectrum.shape[0], state, dict(state))
        padded = pad(spectrum, (0, self.bins))[..., : self.bins]  # rates below 16 kHz leave the top bins empty
        magnitude, phase = polar(padded)
        loudness = magnitude[..., : config.bins(LEVEL_HZ)].mean(3, keepdim=True)
        level, call.new["level"], call.new["level_weight"] = running_mean(
            loudness, state["level"], state["level_weight"], config.hop_ms
        )
        x = to_rows(torch.cat([(magnitude / level).clamp(max=MAX_FEATURE), phase], dim=1))

        bands = [branch(band, call) for branch, band in zip(self.branches, x.split(self.widths, dim=1), strict=True)]
        x = self.fusion(torch.cat(self.attention(bands) if self.attention else bands, dim=1), call)
        x = torch.cat([x, x[:, -1:]], dim=1)
        x = self.crn(0.5 * (x[:, 0::2] + x[:, 1::2]), call)

        mask = 2 * torch.sigmoid(self.mask_decoder.get_parameter("slope") * self.mask_decoder(x, call))
        # The two outputs are the arguments of atan2; they start at the noisy phase.
        direction = phase + self.phase_decoder(x, call)
        size = (padded * phase).sum(1, keepdim=True) * mask ** (1 / COMPRESSION)
        return (size * direction / (power(direction) + 1e-8).sqrt())[..., : spectrum.shape[3]], call.new
