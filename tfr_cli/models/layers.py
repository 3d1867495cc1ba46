"""TF-Refiner's building blocks. Frequency modules take [n, positions, channels], one row per frame."""

from functools import cache
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from tfr_cli.models.config import Stack
from tfr_cli.models.gru import run_gru

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)
ROPE_BASE = 10000


def zeroed(layer: Layer) -> Layer:
    """A residual branch that starts at zero lets the untrained network pass its input through."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class ConvEFN(nn.Module):
    """A gated, two-group convolutional feed-forward network on a sequence of half the length."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.gate = nn.Conv2d(channels, hidden, (1, 3), padding=(0, 1), groups=2)
        self.value = nn.Conv2d(channels, hidden, (1, 3), padding=(0, 1), groups=2)
        self.out = zeroed(nn.Conv2d(hidden, channels, (1, 3), padding=(0, 1), groups=2))

    def forward(self, x: Tensor) -> Tensor:
        n, positions, channels = x.shape
        y = pad(self.norm(x), (0, 0, 0, positions % 2)).view(1, n, -1, 2 * channels)
        first, second = y.chunk(2, dim=3)
        y = (0.5 * (first + second)).permute(0, 3, 1, 2)
        y = 0.5 * self.out(silu(self.gate(y)) * self.value(y)).permute(0, 2, 3, 1)
        return x + torch.cat([y, y], dim=3).view(n, -1, channels)[:, :positions]


@cache
def rotary_tables(channels: int, heads: int, device: torch.device) -> list[Tensor]:
    size = channels // heads
    speed = ROPE_BASE ** -(np.arange(channels) % size // 2 * 2 / size).astype(np.float32)
    # (a, b) to (-b, a). As a matrix it is several times faster than slicing rows this short.
    quarter_turn = np.kron(np.eye(channels // 2), [[0, 1], [-1, 0]]).astype(np.float32)
    return [torch.from_numpy(table).to(device) for table in (speed, quarter_turn)]


class Rotary(nn.Module):
    """Rotary position encoding of [n, positions, channels], turning neighbouring channels in pairs."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.channels, self.heads = channels, heads

    def forward(self, x: Tensor) -> Tensor:
        speed, quarter_turn = rotary_tables(self.channels, self.heads, x.device)
        angle = torch.arange(x.shape[1], device=x.device)[:, None] * speed
        return x * angle.cos().to(x.dtype) + (x @ quarter_turn) * angle.sin().to(x.dtype)


class Attention(nn.Module):
    """Self-attention along frequency with RoPE, or cross-attention if given the width of a context."""

    def __init__(self, channels: int, heads: int, context_channels: int | None = None) -> None:
        super().__init__()
        self.heads, self.scale = heads, (channels // heads) ** -0.5
        self.rotary = Rotary(channels, heads)
        self.norm = nn.LayerNorm(channels)
        self.query = nn.Linear(channels, channels)
        # A bias on the values would only add to the output's own.
        self.key = nn.Linear(context_channels or channels, channels, bias=context_channels is None)
        self.value = nn.Linear(context_channels or channels, channels, bias=False)
        self.out = zeroed(nn.Linear(channels, channels))

    def forward(self, x: Tensor, context: Tensor | None = None) -> Tensor:
        y = self.norm(x)
        source = y if context is None else context
        q, k, v = self.query(y), self.key(source), self.value(source)
        if context is None:
            q, k = self.rotary(q), self.rotary(k)
        q, k, v = (z.view(*z.shape[:2], self.heads, -1).transpose(1, 2) for z in (q * self.scale, k, v))
        # Plain products: the fused kernel's bfloat16 backward pass is slow on CPUs, and MAC counters miss it.
        if q.dtype == torch.bfloat16:  # its softmax is up to ten times faster down columns than along short rows
            weights = (k @ q.transpose(2, 3)).softmax(dim=2).transpose(2, 3)
        else:
            weights = (q @ k.transpose(2, 3)).softmax(dim=3)
        return x + self.out((weights @ v).transpose(1, 2).flatten(2))


class FSelf(nn.Sequential):
    """The encoder's frequency module."""

    def __init__(self, shape: Stack) -> None:
        super().__init__(
            ConvEFN(shape.channels, shape.hidden),
            Attention(shape.channels, shape.heads),
            ConvEFN(shape.channels, shape.hidden),
        )


class FCrossSelf(nn.Module):
    """The decoder's frequency module: the high band queries the encoder, then all positions attend to all."""

    def __init__(self, shape: Stack, encoder_channels: int, cross_attention: bool) -> None:
        super().__init__()
        self.cross = Attention(shape.channels, shape.heads, encoder_channels) if cross_attention else None
        self.full = Attention(shape.channels, shape.heads)
        self.feed = ConvEFN(shape.channels, shape.hidden)

    def forward(self, x: Tensor, encoded: Tensor) -> Tensor:
        if self.cross is not None:
            low = encoded.shape[1]
            x = torch.cat([x[:, :low], self.cross(x[:, low:], encoded)], dim=1)
        return self.feed(self.full(x))


class TGRU(nn.Module):
    """Two residual GRU units along time, shared by all positions."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in range(2))
        self.grus = nn.ModuleList(nn.GRU(channels, channels) for _ in range(2))

    def forward(self, x: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
        """x is [frames * batch, positions, channels]; hidden is [2, batch, positions, channels]."""
        before, after = hidden.flatten(1, 2), []
        y = x.reshape(-1, *before.shape[1:])
        for unit, (norm, gru) in enumerate(zip(self.norms, self.grus, strict=True)):
            assert isinstance(gru, nn.GRU)
            change, last = run_gru(gru, norm(y), before[unit : unit + 1])
            y = y + change
            after.append(last)
        return y.view_as(x), torch.cat(after).view_as(hidden)
