"""The Muon optimiser (Jordan and others, 2024), in float32.

`torch.optim.Muon` always multiplies in bfloat16, which takes a tenth of each step on a processor that must emulate it.
"""

from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
QUINTIC, ITERATIONS = (3.4445, -4.7750, 2.0315), 5
ADAMW_RMS = 0.2  # of a typical AdamW update; matching it lets one learning rate serve both


def orthogonalise(matrix: Tensor) -> Tensor:
    """Move every singular value near to one, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    (a, b, c), x = QUINTIC, matrix / (matrix.norm() + 1e-7)
    for _ in range(ITERATIONS):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x


class Muon(torch.optim.Optimizer):
    """A weight with more than two axes counts as a matrix with a row for each output."""

    def __init__(self, weights: list[Tensor], weight_decay: float) -> None:
        super().__init__(weights, {"lr": 1e-3, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                gradient = weight.grad.flatten(1)
                mean = self.state[weight].setdefault("momentum_buffer", torch.zeros_like(gradient))
                direction = orthogonalise(gradient.lerp(mean.lerp_(gradient, 1 - MOMENTUM), MOMENTUM))
                change = direction.reshape_as(weight) * ADAMW_RMS * max(gradient.shape) ** 0.5
                weight -= group["lr"] * (change + group["weight_decay"] * weight)
