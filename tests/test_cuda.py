"""What a GPU computes, against the CPU. Skipped where there is none."""

import copy
from itertools import islice

import numpy as np
import pytest
import torch
from conftest import snr

from tfr_cli import Enhancer
from tfr_cli.models.build import build, load_network
from tfr_cli.models.config import PRESETS
from tfr_cli.models.store import locate
from tfr_cli.training.batches import batches
from tfr_cli.training.optimise import GPU_SPAN, Updater
from tfr_cli.training.recipe import Optimiser, Pairs, Recipe
from tfr_cli.training.step import Stepper

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("rate", [16000, 48000])
def test_cleaning_agrees_with_the_cpu(noisy, rate):
    assert snr(Enhancer().enhance(noisy, rate), Enhancer(device="cuda").enhance(noisy, rate)) > 40


def test_replayed_steps_give_the_cpus_losses_and_gradients(clean, noisy):
    def examples(rng, rate, length):
        return np.roll([noisy, clean], rng.integers(len(clean)), axis=1)[:, :length]

    recipe = Recipe(pairs=Pairs("c", "n"), batch=2, crop_seconds=0.5, cutoffs=(5000,), bfloat16=False)
    networks = [load_network(locate("default")).to(device) for device in ("cpu", "cuda")]
    updaters = [Updater(network, recipe.optimiser) for network in networks]
    steppers = [Stepper(network, recipe) for network in networks]
    for batch in islice(batches(recipe, dict.fromkeys(recipe.rates, examples), 0, 0), 16):
        expected, got = (stepper(batch) for stepper in steppers)
        assert got == pytest.approx(expected, rel=0.02, abs=1e-3)
    assert snr(*(updater.gradient.cpu().numpy() for updater in updaters)) > 15


def test_replayed_updates_follow_the_optimiser():
    network, settings = build(PRESETS["tf-refiner-fast"]).filter_head, Optimiser(warmup=1, rate=1e-3)
    replayed, plain = (Updater(copy.deepcopy(network).cuda(), settings) for _ in range(2))
    plain.update = plain.optimiser.step
    for step in range(3 * GPU_SPAN + 5):
        replayed.gradient.copy_(plain.gradient.normal_())
        replayed.step(step, 0, False, 0), plain.step(step, 0, False, 0)
    start, expected, got = (
        torch.nn.utils.parameters_to_vector(x.parameters()).detach().cpu().numpy()
        for x in (network, plain.network, replayed.network)
    )
    assert snr(expected - start, got - start) > 20
