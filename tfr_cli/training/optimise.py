"""The optimisers, the learning-rate schedule and the averaged weights."""

import copy
import math
from functools import partial
from typing import Any

import numpy as np
import torch
from pytorch_optimizer import SOAP, AdamP
from torch import Tensor, distributed

from tfr_cli.models.network import Network
from tfr_cli.training.recipe import Optimiser
from tfr_cli.training.replay import ReplayedUpdate

CPU_SPAN, GPU_SPAN = 20, 40  # steps between renewals of SOAP's bases


def learning_rate(settings: Optimiser, step: int, progress: float) -> float:
    """Warm-up, a plateau, then a fall. A run that is still on its plateau can be lengthened freely."""
    left = min(1.0, max(0.0, 1 - progress) / settings.decay_share)
    if settings.decay == "cosine":
        left = (1 - math.cos(math.pi * left)) / 2
    elif settings.decay == "root":
        left = 1 - math.sqrt(1 - left)
    return min(1.0, (step + 1) / settings.warmup) * (settings.final_rate + (settings.rate - settings.final_rate) * left)


class Updater:
    """Turns gradients into new weights, the same on every process."""

    def __init__(self, network: Network, settings: Optimiser) -> None:
        self.network, self.settings = network, settings
        self.parameters = parameters = list(network.parameters())
        device = parameters[0].device
        self.averaged = copy.deepcopy(network).to(device).eval().requires_grad_(False)  # `to` packs the GRUs for cuDNN
        sizes = [parameter.numel() for parameter in parameters]
        # One buffer, so that sharing and clipping the gradients are one operation each.
        # Its last two elements carry the clock and any request to stop, on which all processes must agree.
        self.shared = torch.zeros(sum(sizes) + 2, device=device)
        self.gradient = self.shared[:-2]
        for parameter, gradient in zip(parameters, self.gradient.split(sizes), strict=True):
            parameter.grad = gradient.view_as(parameter)
        span = GPU_SPAN if device.type == "cuda" else CPU_SPAN
        make: Any = partial(SOAP, precondition_frequency=span, precondition_1d=True)
        self.optimiser = (make if settings.name == "soap" else AdamP)(
            parameters, betas=settings.betas, weight_decay=settings.weight_decay
        )
        # AdamP branches on its tensors' values, which a recording cannot do.
        replay = device.type == "cuda" and settings.name == "soap"
        self.update = ReplayedUpdate(self.optimiser, span) if replay else self.optimiser.step

    def step(self, step: int, progress: float, stop: bool, seconds: float) -> tuple[bool, float]:
        """Apply and clear the gradients. Returns whether any process asked to stop, and their mean `seconds`."""
        self.shared[-2], self.shared[-1] = seconds, stop
        if distributed.is_initialized():
            distributed.all_reduce(self.shared)
            self.shared /= distributed.get_world_size()
        stop, seconds, norm = bool(self.shared[-1]), float(self.shared[-2]), self.gradient.norm()
        if norm.isfinite():  # one bad batch must not end a run of many hours
            self.gradient *= (self.settings.clip / norm).clamp(max=1)
            (group,) = self.optimiser.param_groups  # the warm-up follows its own count, so a fresh one gets it again
            group["lr"] = learning_rate(self.settings, group.get("step", 0), progress)
            self.update()
        self.shared.zero_()
        decay = min(self.settings.average, step / (step + 12))
        with torch.no_grad():
            torch._foreach_lerp_(list(self.averaged.parameters()), list(self.parameters), 1 - decay)
        return stop, seconds

    def tensors(self) -> dict[str, np.ndarray]:
        """The weights and the optimiser's state. A list in the state is stored item by item."""
        flat: dict[str, Tensor | float] = {"count": self.optimiser.param_groups[0].get("step", 0)}
        for prefix, network in (("current", self.network), ("averaged", self.averaged)):
            flat |= {f"{prefix}/{name}": tensor for name, tensor in network.state_dict().items()}
        for index, state in self.optimiser.state_dict()["state"].items():
            for key, value in state.items():
                items = {f"{key}/{i}": x for i, x in enumerate(value)} if isinstance(value, list) else {key: value}
                flat |= {f"optimiser/{index}/{name}": x for name, x in items.items()}
        return {name: np.asarray(x.cpu() if isinstance(x, Tensor) else x, order="C") for name, x in flat.items()}

    def restore(self, tensors: dict[str, np.ndarray]) -> None:
        """The inverse of `tensors`. Given only the weights, the optimiser starts afresh."""

        def under(prefix: str) -> dict[str, Any]:
            found = {name.removeprefix(prefix): a for name, a in tensors.items() if name.startswith(prefix)}
            return {name: torch.tensor(a) if a.ndim else a.item() for name, a in sorted(found.items())}

        self.network.load_state_dict(under("current/"))
        self.averaged.load_state_dict(under("averaged/"))
        saved = self.optimiser.state_dict()
        for name, value in under("optimiser/").items():
            index, key, *in_list = name.split("/")
            state = saved["state"].setdefault(int(index), {})
            state[key] = [*state.get(key, []), value] if in_list else value
        if count := int(tensors.get("count", 0)):
            saved["param_groups"][0]["step"] = count
        self.optimiser.load_state_dict(saved)
