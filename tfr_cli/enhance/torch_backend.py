"""The torch back end, for GPUs and for validation during training."""

import numpy as np
import torch

from tfr_cli.enhance.runner import check_device
from tfr_cli.errors import UsageError
from tfr_cli.models.network import Network, State


def find_device(name: str) -> torch.device:
    check_device(name)
    if not getattr(torch, name).is_available():
        raise UsageError(f"torch finds no {name} device on this machine")
    return torch.device(name)


class TorchRunner:
    block_frames = 500

    def __init__(self, network: Network, rate: int, cutoff: float) -> None:
        self.network, self.config, self.rate, self.cutoff = network, network.config, rate, cutoff
        self.device = next(network.parameters()).device

    def fresh_state(self) -> State:
        return self.network.fresh_state(1, self.rate, self.cutoff)

    def __call__(self, spectrum: np.ndarray, state: State) -> tuple[np.ndarray, State]:
        with torch.no_grad():
            cleaned, state = self.network(torch.from_numpy(spectrum).to(self.device), state)
        return cleaned.cpu().numpy(), state
