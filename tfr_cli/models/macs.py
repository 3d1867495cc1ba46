"""Multiply-accumulates, counted on a real forward pass over one second of audio."""

from collections import defaultdict
from functools import partial

import torch
from torch.utils.flop_counter import FlopCounterMode

from tfr_cli.models.build import build
from tfr_cli.models.config import ModelConfig
from tfr_cli.models.layers import Rotary


def count(config: ModelConfig, rate: int, cutoff: float) -> dict[str, dict[str, int]]:
    """Parameters and MACs for each top-level module: every matrix product and convolution, attention included."""
    network, counter = build(config).eval(), FlopCounterMode(display=False)
    flops: dict[str, int] = defaultdict(int)

    def add(name: str, sign: int, *_: object) -> None:
        flops[name] += sign * counter.get_total_flops()

    for name, child in network.named_children():
        counted = [(1, part) for part in (child if isinstance(child, torch.nn.ModuleList) else [child])]
        # RoPE's matrix only reorders channels.
        counted += [(-1, part) for part in child.modules() if isinstance(part, Rotary)]
        for sign, part in counted:
            part.register_forward_pre_hook(partial(add, name, -sign))
            part.register_forward_hook(partial(add, name, sign))
    spectrum = torch.zeros(1, 2, round(1000 / config.hop_ms), config.sizes(rate, cutoff)["bins"])
    with counter, torch.no_grad():
        network(spectrum, network.fresh_state(1, rate, cutoff))
    return {
        name: {"parameters": sum(weight.numel() for weight in child.parameters()), "macs_per_second": flops[name] // 2}
        for name, child in network.named_children()
    }


def macs_per_second(config: ModelConfig, rate: int, cutoff: float) -> int:
    return sum(module["macs_per_second"] for module in count(config, rate, cutoff).values())
