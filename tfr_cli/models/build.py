"""Torch networks from configs and checkpoints, and back."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import torch

from tfr_cli.errors import ModelError, UsageError, warn
from tfr_cli.models.basenet import BASENet
from tfr_cli.models.checkpoint import read_config, read_tensors, write_tensors
from tfr_cli.models.config import BasenetConfig, ModelConfig, RefinerConfig
from tfr_cli.models.network import Network
from tfr_cli.models.refiner import TFRefiner

NETWORKS: dict[type[ModelConfig], Callable[[Any], Network]] = {RefinerConfig: TFRefiner, BasenetConfig: BASENet}


def build(config: ModelConfig) -> Network:
    return NETWORKS[type(config)](config)


def load_network(path: Path) -> Network:
    with torch.device("meta"):  # a config that lies about its size allocates nothing
        network = build(read_config(path))
    weights = {name: torch.from_numpy(array).float() for name, array in read_tensors(path)[0].items()}
    try:
        network.load_state_dict(weights, assign=True)
    except RuntimeError as error:
        raise ModelError(f"{path}: damaged: its weights do not fit its config") from error
    return network.eval()


def take_weights(network: Network, donor: Network) -> None:
    """Start from another network of the same family: every weight whose name and shape match is copied."""
    own = network.state_dict()
    fitting = {name: x for name, x in network.inherit(donor).items() if name in own and own[name].shape == x.shape}
    copied, total = (sum(x.numel() for x in weights.values()) for weights in (fitting, own))
    if copied < total / 2:
        raise UsageError("the starting checkpoint has another shape than the recipe's model")
    if copied < total:
        warn(f"{total - copied} of {total} weights have no match in the starting checkpoint, and start afresh")
    network.load_state_dict(fitting, strict=False)


def save_network(network: Network, path: Path) -> None:
    weights = {name: tensor.cpu().contiguous().numpy() for name, tensor in network.state_dict().items()}
    write_tensors(path, weights, {"config": msgspec.json.encode(network.config).decode()})
