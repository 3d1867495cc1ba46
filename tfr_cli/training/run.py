"""A training run's folder: its weights, what resuming needs, and its log."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec

from tfr_cli.audio.files import atomic
from tfr_cli.errors import ModelError, UsageError
from tfr_cli.models.build import save_network
from tfr_cli.models.checkpoint import RUN_WEIGHTS, read_tensors, write_tensors
from tfr_cli.models.config import AnyConfig
from tfr_cli.models.export import export_graph
from tfr_cli.training.optimise import Updater
from tfr_cli.training.recipe import Recipe


@dataclass
class Progress:
    step: int = 0
    seconds: float = 0.0  # spent in steps
    audio_seconds: float = 0.0

    def share(self, recipe: Recipe) -> float:
        return max(self.step / recipe.steps, self.seconds / 60 / recipe.minutes if recipe.minutes else 0)


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder, self.weights, self.state = folder, folder / RUN_WEIGHTS, folder / "state.safetensors"

    def resume(self, updater: Updater, recipe: Recipe) -> Progress:
        if not self.state.exists():
            if self.weights.exists():
                raise UsageError(f"{self.weights} exists, with no run to resume; train into another folder")
            return Progress()
        tensors, metadata = read_tensors(self.state)
        try:
            before = msgspec.json.decode(metadata["config"], type=AnyConfig), metadata["optimiser"]
            if before != (updater.network.config, recipe.optimiser.name):
                raise UsageError(f"{self.folder} holds a run of another model or optimiser; train into another folder")
            updater.restore(tensors)
            return msgspec.json.decode(metadata["progress"], type=Progress)
        except (KeyError, RuntimeError, msgspec.DecodeError) as error:
            raise ModelError(f"{self.state}: damaged, or not a training state") from error

    def save(self, updater: Updater, recipe: Recipe, progress: Progress) -> None:
        encoded = {"config": updater.network.config, "progress": progress, "recipe": recipe}
        metadata = {key: msgspec.json.encode(value).decode() for key, value in encoded.items()}
        write_tensors(self.state, updater.tensors(), metadata | {"optimiser": recipe.optimiser.name})
        save_network(updater.averaged, self.weights)

    def export(self) -> None:
        """With its graph beside it, the checkpoint runs on an install that has no torch."""
        with atomic(self.weights.with_suffix(".onnx")) as partial:
            partial.write_bytes(export_graph(self.weights))

    def log(self, progress: Progress, **record: Any) -> None:
        with (self.folder / "log.jsonl").open("a") as file:
            print(json.dumps(asdict(progress) | record), file=file)
