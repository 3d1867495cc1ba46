"""The forward and backward pass over one batch, made as fast as the processor allows."""

import torch

from tfr_cli.evaluation.metrics import Scores
from tfr_cli.models.network import Network, State
from tfr_cli.training.batches import Batch
from tfr_cli.training.losses import Loss, analyse
from tfr_cli.training.recipe import Recipe
from tfr_cli.training.replay import Replayed, Tensors


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies in bfloat16; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def detached(tensors: Tensors) -> Tensors:
    return {name: tensor.detach().float().contiguous() for name, tensor in tensors.items()}


class Stepper:
    def __init__(self, network: Network, recipe: Recipe) -> None:
        self.network, self.loss = network.train(), Loss(network.config, recipe.loss)
        self.device = next(network.parameters()).device
        self.bfloat16 = recipe.bfloat16 and has_bfloat16(self.device)
        self.states: dict[int, State] = {}
        self.run = Replayed(self.descend) if self.device.type == "cuda" else self.descend

    def descend(self, shape: tuple[int, int], inputs: Tensors) -> tuple[Tensors, Tensors]:
        """From the audio and the state, at a rate and a cutoff, to the loss terms and the next state."""
        config, state, rate = self.network.config, dict(inputs), shape[0]
        noisy, clean = state.pop("audio")
        spectrum = analyse(noisy, config, rate)[..., : config.sizes(*shape)["bins"]]
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
            estimate, state = self.network(spectrum, state)
        terms = self.loss.terms(estimate.float(), clean, rate)
        terms["total"] = self.loss.total(terms)
        terms["total"].backward()
        return detached(terms), detached(state)

    def __call__(self, batch: Batch) -> Scores:
        """Add this batch's gradients to the network's, and return the terms of its loss."""
        shape = batch.rate, batch.cutoff
        state = self.network.fresh_state(batch.audio.shape[1], *shape) if batch.fresh else self.states[batch.lane]
        terms, self.states[batch.lane] = self.run(shape, state | {"audio": batch.audio.to(self.device)})
        return {name: term.item() for name, term in terms.items()}
