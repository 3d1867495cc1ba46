"""Scoring folders of recordings, a file at a time on each core."""

import signal
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from tqdm import tqdm

from tfr_cli.audio.reading import read_audio
from tfr_cli.audio.samples import check_limits
from tfr_cli.enhance.chunks import usable_cores
from tfr_cli.enhance.enhancer import Enhancer
from tfr_cli.errors import AudioError
from tfr_cli.evaluation.dnsmos import dnsmos
from tfr_cli.evaluation.metrics import Scores, mean_scores, resample, score
from tfr_cli.evaluation.pairs import match

SLACK_SECONDS = 0.1  # tools that pad or trim by a frame or two are still scored, on what all have


@dataclass(frozen=True)
class Study:
    folders: dict[str, Path]  # noisy, and perhaps clean and enhanced
    rates: tuple[int | None, ...] = (None,)
    cutoffs: tuple[int | None, ...] = (None,)
    model: str = "default"
    device: str = "cpu"
    dnsmos: bool = False


@dataclass(frozen=True)
class Row:
    """One file at one setting."""

    name: str
    setting: tuple[int | None, int | None]  # the rate and cutoff that were asked for
    rate: int
    seconds: float
    cpu_seconds: float
    noisy: Scores
    enhanced: Scores


@cache
def load(model: str, cutoff: int | None, device: str) -> Enhancer:
    return Enhancer(model, cutoff=cutoff, device=device, jobs=1)


def at_rate(recordings: dict[str, tuple[np.ndarray, int]], rate: int) -> dict[str, np.ndarray]:
    audio = {role: resample(samples, own, rate) for role, (samples, own) in recordings.items()}
    lengths = [len(samples) for samples in audio.values()]
    if len({samples.shape[1] for samples in audio.values()}) > 1:
        raise AudioError("its versions differ in their number of channels")
    if max(lengths) - min(lengths) > SLACK_SECONDS * rate:
        raise AudioError(f"its versions differ in length by {(max(lengths) - min(lengths)) / rate:.2f} s")
    return {role: samples[: min(lengths)] for role, samples in audio.items()}


def measure(study: Study, clean: np.ndarray | None, estimate: np.ndarray, rate: int) -> Scores:
    """The mean over the channels."""
    return mean_scores(
        [
            ({} if clean is None else score(clean[:, index], channel, rate))
            | (dnsmos(channel, rate) if study.dnsmos else {})
            for index, channel in enumerate(estimate.T)
        ]
    )


def score_file(study: Study, item: tuple[str, list[Path]]) -> list[Row] | str:
    """A row for each setting, or a line that says why there are none."""
    (name, paths), recordings, rows = item, {}, []
    for role, path in zip(study.folders, paths, strict=True):
        try:
            recordings[role] = read_audio(path)
        except AudioError as error:
            return f"{path}: {error}"
    try:
        for asked in study.rates:
            rate = asked or recordings["noisy"][1]
            audio = at_rate(recordings, rate)
            noisy, clean = audio["noisy"], audio.get("clean")
            before = measure(study, clean, noisy, rate)
            for cutoff in study.cutoffs:
                estimate, cpu = audio.get("enhanced"), 0.0
                if estimate is None:
                    enhancer = load(study.model, cutoff, study.device)
                    enhancer.enhance(noisy[:0], rate)  # preparing for a rate is not part of the speed
                    began = time.process_time()
                    estimate = enhancer.enhance(noisy, rate)
                    cpu = time.process_time() - began
                rows.append(
                    Row(
                        name,
                        (asked, cutoff),
                        rate,
                        noisy.size / rate,
                        cpu,
                        before,
                        measure(study, clean, estimate, rate),
                    )
                )
    except AudioError as error:
        return f"{name}: {error}"
    return rows


def evaluate(study: Study, jobs: int | None) -> tuple[list[Row], list[str]]:
    """Return the rows, and a line for each file that has none."""
    for rate in study.rates:
        if rate is not None:
            check_limits(rate, 1)
    if "enhanced" not in study.folders:
        for cutoff in study.cutoffs:  # a wrong model or cutoff is refused here, once
            load(study.model, cutoff, study.device)
    matched, problems = match(list(study.folders.values()))
    rows = []
    # Processes, since PESQ holds the interpreter's lock. Ctrl-C is left to this one.
    workers = max(1, min(jobs or usable_cores(), len(matched)))
    pool = ProcessPoolExecutor(workers, get_context("spawn"), signal.signal, (signal.SIGINT, signal.SIG_IGN))
    try:
        outcomes = pool.map(partial(score_file, study), matched.items())
        for outcome in tqdm(outcomes, total=len(matched), unit="file", leave=False, disable=None):
            if isinstance(outcome, str):
                problems.append(outcome)
            else:
                rows += outcome
    finally:
        pool.shutdown(cancel_futures=True)
    return rows, problems
