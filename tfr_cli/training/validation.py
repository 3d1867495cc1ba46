"""A fixed validation set from held-out speakers and noise, with a slice for each condition."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import torch
from msgspec.structs import replace
from torch import distributed

from tfr_cli.enhance.stream import Stream
from tfr_cli.enhance.torch_backend import TorchRunner
from tfr_cli.errors import AudioError
from tfr_cli.evaluation.dnsmos import dnsmos
from tfr_cli.evaluation.metrics import Scores, mean_scores, score
from tfr_cli.models.config import DEFAULT_CUTOFF
from tfr_cli.models.network import Network
from tfr_cli.training.batches import Examples
from tfr_cli.training.corpus import Corpus
from tfr_cli.training.mixer import Mixer
from tfr_cli.training.recipe import Mix

CLIP_SECONDS = 4
EVERYDAY = Mix(
    snr_db=((5, 25),),
    noises={"ambient": 1},
    pauses=1,
    max_rumble_db=0,
    interrupt=0,
    speed=0,
    colour=0,
    extend=0,
    room=0,
    band_limit=0,
    telephone=0,
    codec=0,
    clip=0,
    clean_only=0,
    noise_only=0,
)
CONDITIONS = {
    "everyday-16k": (16000, EVERYDAY),
    "everyday-48k": (48000, EVERYDAY),
    "hiss-48k": (48000, replace(EVERYDAY, noises={"coloured": 3, "hum": 1, "wind": 1})),
    "loud": (16000, replace(EVERYDAY, snr_db=((-5, 5),), interrupt=0.5)),
    "babble": (16000, replace(EVERYDAY, noises={"babble": 1}, snr_db=((5, 15),), layer=0)),
    "transients": (48000, replace(EVERYDAY, noises={"event": 3, "keys": 1, "clicks": 1})),
    "rooms": (16000, replace(EVERYDAY, room=1, colour=1, codec=0.3, clip=0.2)),
    "telephone": (16000, replace(EVERYDAY, telephone=1, snr_db=((5, 5),))),
    "clean": (48000, replace(EVERYDAY, clean_only=1)),
}


@dataclass(frozen=True)
class Case:
    condition: str
    rate: int
    noisy: np.ndarray
    clean: np.ndarray


def conditions(corpus: Corpus) -> dict[str, tuple[int, Examples]]:
    return {name: (rate, Mixer(corpus, mix)) for name, (rate, mix) in CONDITIONS.items()}


def make_cases(sources: dict[str, tuple[int, Examples]], clips: int) -> Iterator[Case]:
    for name, (rate, examples) in sources.items():
        for clip in range(clips):
            yield Case(name, rate, *examples(np.random.default_rng([clip, *name.encode()]), rate, CLIP_SECONDS * rate))


def score_cases(cases: list[Case], clean: Callable[[Case], np.ndarray]) -> dict[str, Scores]:
    """Mean scores by condition, and over all the noisy ones as `mean`. Each process passes its share."""
    rows = []
    for case in cases:
        estimate = clean(case)
        with suppress(AudioError):  # a clip with next to no speech
            rows.append((case.condition, score(case.clean, estimate, case.rate) | dnsmos(estimate, case.rate)))
    shares = [rows]
    if distributed.is_initialized():
        shares *= distributed.get_world_size()
        distributed.all_gather_object(shares, rows)
    grouped = defaultdict(list)
    for condition, scores in (row for share in shares for row in share):
        grouped[condition].append(scores)
    noisy = [scores for condition, group in grouped.items() if condition != "clean" for scores in group]
    return {condition: mean_scores(group) for condition, group in ({"mean": noisy} | grouped).items()}


@torch.no_grad()
def validate(network: Network, cases: list[Case]) -> dict[str, Scores]:
    """Score a network along the path that users' recordings take."""
    return score_cases(cases, lambda case: Stream(TorchRunner(network, case.rate, DEFAULT_CUTOFF)).run(case.noisy))
