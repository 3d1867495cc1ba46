"""The forward and backward pass over one batch, made as fast as the processor allows."""

import torch

from tfr_cli.evaluation.metrics import Scores
from tfr_cli.models.network import Network, State
from tfr_cli.training.batches import Batch
from tfr_cli.training.losses import Loss, analyse
from tfr_cli.training.recipe import Recipe


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class Stepper:
    def __init__(self, network: Network, recipe: Recipe) -> None:
        self.network, self.loss = network.train(), Loss(network.config, recipe.loss)
        self.device = next(network.parameters()).device
        self.bfloat16 = recipe.bfloat16 and has_bfloat16(self.device)
        self.states: dict[int, State] = {}

    def __call__(self, batch: Batch) -> Scores:
        """Add this batch's gradients to the network's, and return the terms of its loss."""
        network, config = self.network, self.network.config
        noisy, clean = (torch.from_numpy(x).to(self.device) for x in (batch.noisy, batch.clean))
        state = network.fresh_state(len(noisy), batch.rate, batch.cutoff) if batch.fresh else self.states[batch.lane]
        spectrum = analyse(noisy, config, batch.rate)[..., : config.sizes(batch.rate, batch.cutoff)["bins"]]
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            estimate, state = network(spectrum, state)
        self.states[batch.lane] = {name: tensor.detach().float().contiguous() for name, tensor in state.items()}
        terms = self.loss.terms(estimate.float(), clean, batch.rate)
        total = self.loss.total(terms)
        total.backward()
        return {name: term.item() for name, term in (terms | {"total": total}).items()}
