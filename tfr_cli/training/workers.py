"""Batches mixed by several processes at once, which is what it takes to keep a GPU busy."""

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import torch
from msgspec.structs import replace
from torch.utils.data import DataLoader, IterableDataset, get_worker_info

from tfr_cli.training.batches import Batch, Examples, batches
from tfr_cli.training.recipe import Recipe

AHEAD = 16  # batches; scenes are mixed several crops at a time, so the work comes in bursts


def spare_cores(device: torch.device) -> int:
    """Cores that this process can give to mixing. Workers are forked, so that they share the corpus."""
    if device.type == "cpu" or sys.platform != "linux":
        return 0
    return max(0, len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)) - 2)


@dataclass
class Shares(IterableDataset[Batch]):
    """Each worker mixes its own rows of every batch."""

    recipe: Recipe
    examples: Mapping[int, Examples]
    step: int
    rank: int

    def __iter__(self) -> Iterator[Batch]:
        worker = get_worker_info()
        assert worker is not None
        share = replace(self.recipe, batch=len(range(worker.id, self.recipe.batch, worker.num_workers)))
        return batches(share, self.examples, self.step, self.rank * self.recipe.batch + worker.id)


def supply(
    recipe: Recipe, examples: Mapping[int, Examples], step: int, rank: int, device: torch.device, workers: int
) -> Iterator[Batch]:
    workers = min(workers, recipe.batch)
    if not workers:
        yield from batches(recipe, examples, step, rank)
        return
    loader = DataLoader(
        Shares(recipe, examples, step, rank),
        batch_size=None,
        num_workers=workers,
        prefetch_factor=AHEAD,
        pin_memory=device.type == "cuda",
        multiprocessing_context="fork",
    )
    shares = iter(loader)
    while parts := list(islice(shares, workers)):
        yield parts[0]._replace(audio=torch.cat([part.audio.to(device, non_blocking=True) for part in parts], dim=1))
