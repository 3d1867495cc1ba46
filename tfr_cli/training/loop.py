"""The training loop, for one process or for several under torchrun."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event

import torch

# The first optimiser would import this, and its default arguments would then keep the process group for good.
# The group's threads must end with the run: one that wakes as Python shuts down aborts the process.
import torch.distributed.nn
from torch import distributed
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from tfr_cli.enhance.torch_backend import find_device
from tfr_cli.errors import warn
from tfr_cli.evaluation.metrics import Scores, mean_scores
from tfr_cli.models.build import build, load_network, take_weights
from tfr_cli.training.batches import Examples
from tfr_cli.training.corpus import load_corpus
from tfr_cli.training.mixer import Mixer
from tfr_cli.training.optimise import Updater
from tfr_cli.training.pairs import load_pairs
from tfr_cli.training.recipe import Recipe
from tfr_cli.training.run import Progress, Run
from tfr_cli.training.step import Stepper
from tfr_cli.training.validation import Case, conditions, make_cases, validate
from tfr_cli.training.workers import spare_cores, supply

SAVE_EVERY = 100  # steps


def load_data(recipe: Recipe, root: Path) -> tuple[dict[int, Examples], list[Case]]:
    """The source of examples for each rate, and the validation cases."""
    examples: dict[int, Examples] = {}
    held_out: dict[str, tuple[int, Examples]] = {}
    if recipe.pairs:
        pairs, spare = load_pairs(root / recipe.pairs.clean, root / recipe.pairs.noisy)
        examples |= {rate: pairs for rate in recipe.rates if recipe.paired(rate)}
        held_out |= {f"pairs-{rate}": (rate, spare) for rate in examples}
    if mixed := [rate for rate in recipe.rates if rate not in examples]:
        training, validation = load_corpus(root, recipe.speech, recipe.noise)
        examples |= dict.fromkeys(mixed, Mixer(training, recipe.mix))
        held_out |= conditions(validation)
    return examples, list(make_cases(held_out, recipe.validation_clips))


@contextmanager
def joined(device_name: str) -> Iterator[tuple[torch.device, int, int]]:
    """Join torchrun's other processes, if there are any. Yields the device, our rank and the number of processes."""
    device = find_device(device_name)
    if not distributed.is_torchelastic_launched():
        yield device, 0, 1
        return
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device, distributed.get_rank(), distributed.get_world_size()
    finally:
        distributed.destroy_process_group()


@contextmanager
def stop_requests() -> Iterator[Event]:
    """Turn Ctrl-C and SIGTERM into a request to stop after this step, so that nothing is lost."""
    asked = Event()
    before = {number: signal.signal(number, lambda *_: asked.set()) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Reporter:
    """Progress on the terminal, in the run's log and as TensorBoard curves."""

    def __init__(self, run: Run, recipe: Recipe, progress: Progress) -> None:
        self.run, self.progress = run, progress
        self.board = SummaryWriter(run.folder / "tensorboard", purge_step=progress.step + 1)
        self.bar = tqdm(
            total=None if recipe.minutes else recipe.steps, initial=progress.step, unit="step", disable=None
        )

    def record(self, kind: str, groups: dict[str, Scores]) -> None:
        rounded = {
            group: {k: round(v, 4) for k, v in scores.items() if v is not None} for group, scores in groups.items()
        }
        self.run.log(self.progress, **{kind: rounded})
        for group, scores in rounded.items():
            for name, value in scores.items():
                self.board.add_scalar(f"{kind}-{name}/{group}", value, self.progress.step)
        self.bar.update(self.progress.step - self.bar.n)
        if kind == "validation":
            self.bar.write(
                f"step {self.progress.step}: " + ", ".join(f"{k} {v:.3f}" for k, v in rounded["mean"].items())
            )

    def close(self) -> None:
        self.bar.close()
        self.board.close()


def train(
    recipe: Recipe,
    data: Path,
    folder: Path,
    start: Path | None = None,
    minutes: float | None = None,
    device: str = "cpu",
) -> bool:
    """Train until the schedule ends or `minutes` pass, resuming the folder's run. Returns False if interrupted."""
    deadline = time.monotonic() + 60 * (float("inf") if minutes is None else minutes)
    torch.set_flush_denormal(True)
    with joined(device) as (where, rank, processes):
        torch.manual_seed(recipe.seed)
        network = build(recipe.config)
        if start is not None:
            take_weights(network, load_network(start))
        run, updater = Run(folder), Updater(network.to(where), recipe.optimiser)
        progress, stepper = run.resume(updater, recipe), Stepper(network, recipe)
        if start is not None and progress.step:
            warn(f"resuming {folder} at step {progress.step}; the starting checkpoint applies only to a new run")
        examples, cases = load_data(recipe, data)
        batches, losses = supply(recipe, examples, progress.step, rank, where, spare_cores(where)), []
        reporter = Reporter(run, recipe, progress) if rank == 0 else None
        stop = progress.share(recipe) >= 1
        with stop_requests() as asked:
            while not stop:
                began = time.monotonic()
                losses.append(stepper(next(batches)))
                seconds = time.monotonic() - began
                stop, seconds = updater.step(
                    progress.step, progress.share(recipe), asked.is_set() or began > deadline, seconds
                )
                progress.step += 1
                progress.seconds += seconds
                progress.audio_seconds += processes * recipe.batch * recipe.crop_seconds
                stop |= progress.share(recipe) >= 1
                if stop or progress.step % SAVE_EVERY == 0:
                    if reporter:
                        run.save(updater, recipe, progress)
                        reporter.record("training", {"loss": mean_scores(losses)})
                    losses.clear()
                if progress.step % recipe.validate_every == 0 or progress.share(recipe) >= 1:
                    scores = validate(updater.averaged, cases[rank::processes])
                    if reporter:
                        reporter.record("validation", scores)
            if reporter:
                reporter.close()
                run.export()
        return not asked.is_set()
