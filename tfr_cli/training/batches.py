"""Batches of crops, in lanes that carry the network's state from one crop to the next."""

from collections.abc import Callable, Iterator, Mapping
from itertools import cycle
from typing import NamedTuple

import numpy as np
import torch
from numpy.random import Generator

from tfr_cli.training.acoustics import decibels
from tfr_cli.training.recipe import Recipe

Examples = Callable[[Generator, int, int], np.ndarray]  # (rng, rate, length) to [noisy and clean, length]

MIN_LANES = 8  # taken in turn, so that successive steps do not hear the same scene
SCENE_CROPS = 4
# Most recordings are short, but a GRU that never meets an old state drifts in a long one.
LIFETIMES = {1: 0.3, 2: 0.4, 3: 0.15, 4: 0.1, 8: 0.04, 48: 0.01}


class Batch(NamedTuple):
    lane: int
    rate: int
    cutoff: int
    fresh: bool  # whether the lane starts from a fresh state
    # [noisy and clean, batch, samples], led by the samples that the first frame shares with the last crop.
    # The clean side trails by the model's delay.
    audio: torch.Tensor


def lane(index: int, rate: int, recipe: Recipe, examples: Examples, plan: Generator, rng: Generator) -> Iterator[Batch]:
    config = recipe.config
    hop = config.hop(rate)
    crop = round(recipe.crop_seconds * 1000 / config.hop_ms) * hop
    shared, delay = (config.overlap - 1) * hop, (config.delay or 0) * hop
    cutoffs = [cutoff for cutoff in recipe.cutoffs if cutoff < rate / 2] or [rate // 2]
    carry = recipe.carry and config.delay is not None
    while True:
        cutoff = int(plan.choice(cutoffs))
        lifetime = int(plan.choice(list(LIFETIMES), p=list(LIFETIMES.values()))) if carry else 1
        audio = np.zeros((2, recipe.batch, shared + delay), np.float32)
        for age in range(lifetime):
            if age % SCENE_CROPS == 0:
                length = min(SCENE_CROPS, lifetime - age) * crop
                scenes = [
                    examples(rng, rate, length) * decibels(rng.uniform(-9, 6) * (age > 0)) for _ in range(recipe.batch)
                ]
                audio = np.concatenate([audio, np.stack(scenes, axis=1)], axis=2)
            pair = np.stack([audio[0, :, delay:][:, : shared + crop], audio[1, :, : shared + crop]])
            yield Batch(index, rate, cutoff, age == 0, torch.from_numpy(pair))
            audio = audio[..., crop:]


def batches(recipe: Recipe, examples: Mapping[int, Examples], step: int, rank: int) -> Iterator[Batch]:
    """Every process follows one plan of rates and cutoffs, so that none waits for another, with its own audio."""
    plan, rng = np.random.default_rng([recipe.seed, step]), np.random.default_rng([recipe.seed, step, rank + 1])
    rates = recipe.rates * -(-MIN_LANES // len(recipe.rates))
    return map(next, cycle([lane(i, rate, recipe, examples[rate], plan, rng) for i, rate in enumerate(rates)]))
