"""The optimisers, the learning-rate schedule and the averaged weights."""

import copy
import math

import numpy as np
import torch
from torch import Tensor, distributed

from tfr_cli.models.network import Network
from tfr_cli.training.muon import Muon
from tfr_cli.training.recipe import Optimiser

# Muon suits the hidden matrices; the first and last layers and all vectors take AdamW.
EDGE_LAYERS = ("embed.", "predict.", "input_encoder.frequency")


def learning_rate(settings: Optimiser, step: int, progress: float) -> float:
    """Warm-up, a plateau, then a fall. A run that is still on its plateau can be lengthened freely."""
    left = min(1.0, max(0.0, 1 - progress) / settings.decay_share)
    if settings.decay == "cosine":
        left = (1 - math.cos(math.pi * left)) / 2
    return min(1.0, (step + 1) / settings.warmup) * (settings.final_rate + (settings.rate - settings.final_rate) * left)


class Updater:
    """Turns gradients into new weights, the same on every process."""

    def __init__(self, network: Network, settings: Optimiser) -> None:
        self.network, self.settings = network, settings
        self.averaged = copy.deepcopy(network).eval().requires_grad_(False)
        named = dict(network.named_parameters())
        sizes = [parameter.numel() for parameter in named.values()]
        # One buffer, so that sharing and clipping the gradients are one operation each.
        # Its last two elements carry the clock and any request to stop, on which all processes must agree.
        self.shared = torch.zeros(sum(sizes) + 2, device=next(network.parameters()).device)
        self.gradient = self.shared[:-2]
        matrices: list[Tensor] = []
        others: list[Tensor] = []
        for (name, parameter), gradient in zip(named.items(), self.gradient.split(sizes), strict=True):
            parameter.grad = gradient.view_as(parameter)
            if settings.name == "muon" and parameter.ndim > 1 and not any(edge in name for edge in EDGE_LAYERS):
                matrices.append(parameter)
            else:
                others.append(parameter)
        self.optimisers: list[torch.optim.Optimizer]
        if settings.name == "muon":
            self.optimisers = [
                Muon(matrices, settings.weight_decay),
                torch.optim.AdamW(others, betas=settings.betas, weight_decay=0, fused=True),
            ]
        else:
            from pytorch_optimizer import AdamP

            self.optimisers = [AdamP(others, betas=settings.betas, weight_decay=settings.weight_decay)]

    def step(self, step: int, progress: float, stop: bool, seconds: float) -> tuple[bool, float]:
        """Apply and clear the gradients. Returns whether any process asked to stop, and their mean `seconds`."""
        self.shared[-2], self.shared[-1] = seconds, stop
        if distributed.is_initialized():
            distributed.all_reduce(self.shared)
            self.shared /= distributed.get_world_size()
        stop, seconds, norm = bool(self.shared[-1]), float(self.shared[-2]), self.gradient.norm()
        if norm.isfinite():  # one bad batch must not end a run of many hours
            self.gradient *= (self.settings.clip / norm).clamp(max=1)
            for optimiser in self.optimisers:
                for group in optimiser.param_groups:
                    group["lr"] = learning_rate(self.settings, step, progress)
                optimiser.step()
        self.shared.zero_()
        decay = min(self.settings.average, step / (step + 12))
        with torch.no_grad():
            for averaged, current in zip(self.averaged.parameters(), self.network.parameters(), strict=True):
                averaged.lerp_(current, 1 - decay)
        return stop, seconds

    def tensors(self) -> dict[str, np.ndarray]:
        """Everything that resuming needs."""
        flat: dict[str, Tensor] = {}
        for prefix, network in (("current", self.network), ("averaged", self.averaged)):
            flat |= {f"{prefix}/{name}": tensor for name, tensor in network.state_dict().items()}
        for i, optimiser in enumerate(self.optimisers):
            saved = optimiser.state_dict()
            for index, state in saved["state"].items():
                flat |= {f"optimiser{i}/{index}/{key}": torch.as_tensor(value) for key, value in state.items()}
            if "step" in saved["param_groups"][0]:  # AdamP counts its steps here
                flat[f"count/{i}"] = torch.tensor(saved["param_groups"][0]["step"])
        return {name: tensor.cpu().contiguous().numpy() for name, tensor in flat.items()}

    def restore(self, tensors: dict[str, np.ndarray]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {
                name.removeprefix(prefix): torch.tensor(a) for name, a in tensors.items() if name.startswith(prefix)
            }

        self.network.load_state_dict(under("current/"))
        self.averaged.load_state_dict(under("averaged/"))
        for i, optimiser in enumerate(self.optimisers):
            saved = optimiser.state_dict()
            for name, tensor in under(f"optimiser{i}/").items():
                index, key = name.split("/")
                saved["state"].setdefault(int(index), {})[key] = tensor
            if f"count/{i}" in tensors:
                saved["param_groups"][0]["step"] = tensors[f"count/{i}"].item()
            optimiser.load_state_dict(saved)
