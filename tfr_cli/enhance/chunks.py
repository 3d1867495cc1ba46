"""Long recordings in overlapping chunks, spread over threads and joined by overlap-add.

The chunks are fixed by the recording alone, so the result does not depend on the number of threads.
"""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event

import numpy as np

from tfr_cli.enhance.runner import Runner
from tfr_cli.enhance.stream import Stream

# In seconds: a chunk; the warm-up before it, in which the network meets the noise; the cross-fade; and the
# look-ahead after that. The warm-up and the look-ahead are heard and thrown away.
CAUSAL_CHUNKS = (30, 2.0, 0.2, 0.2)
WHOLE_CHUNKS = (3, 0.5, 0.2, 0.3)  # for a model that takes a chunk in one call, whose memory grows with it


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Workers:
    """The threads that run the network, shared by all the recordings in progress."""

    def __init__(self, jobs: int) -> None:
        self.jobs, self.pool = jobs, ThreadPoolExecutor(jobs, "tfr-network")
        self.recordings: list[object] = []
        self.stopping = Event()

    @property
    def share(self) -> int:
        """How many pieces one recording may have under way: its part of the threads, and one in waiting."""
        return self.jobs // max(1, len(self.recordings)) + 1


def cut(blocks: Iterable[np.ndarray], stride: int, before: int, after: int) -> Iterator[tuple[np.ndarray, bool]]:
    """Yield every `stride` samples with their context, and whether they are the last."""
    held, count, size = [], 0, stride + after
    for block in blocks:
        held.append(block)
        count += len(block)
        if count > size:
            joined = np.concatenate(held) if len(held) > 1 else block
            while len(joined) > size:
                yield joined[:size], False
                joined, size = joined[size - after - before :], before + stride + after
            held, count = [joined], len(joined)
    if count:
        yield np.concatenate(held), True


def clean_blocks(
    blocks: Iterable[np.ndarray], runner: Runner, workers: Workers
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the input and its cleaned form, both [samples, channels], in pieces that are aligned."""
    config = runner.config
    # Whole hops, so that neighbouring chunks see the same frames.
    stride, warm_up, fade, tail = (
        round(length * 1000 / config.hop_ms) * config.hop(runner.rate)
        for length in (WHOLE_CHUNKS if config.delay is None else CAUSAL_CHUNKS)
    )
    pending: deque[tuple[np.ndarray, bool, list[Future[np.ndarray]]]] = deque()
    ramp = np.linspace(0, 1, fade, dtype=np.float32)[:, None]
    overlap = None

    def submit(chunk: np.ndarray) -> list[Future[np.ndarray]]:
        futures: list[Future[np.ndarray]] = []
        for channel in chunk.T:
            twins = [future for other, future in zip(chunk.T, futures, strict=False) if np.array_equal(other, channel)]
            futures.append(twins[0] if twins else workers.pool.submit(Stream(runner).run, channel))
        return futures

    def collect() -> tuple[np.ndarray, np.ndarray]:
        nonlocal overlap
        noisy, last, futures = pending.popleft()
        cleaned = np.stack([future.result() for future in futures], axis=1)
        if overlap is not None:
            noisy, cleaned = noisy[warm_up:], cleaned[warm_up:]
            cleaned[:fade] = overlap + ramp * (cleaned[:fade] - overlap)
        overlap = cleaned[stride : stride + fade].copy()
        return (noisy, cleaned) if last else (noisy[:stride], cleaned[:stride])

    workers.recordings.append(token := object())
    try:
        for chunk, last in cut(blocks, stride, warm_up, fade + tail):
            if workers.stopping.is_set():
                raise KeyboardInterrupt
            pending.append((chunk, last, submit(chunk)))
            while len(pending) > 1 and sum(len(set(futures)) for *_, futures in list(pending)[1:]) >= workers.share - 1:
                yield collect()
        while pending:
            yield collect()
    finally:
        workers.recordings.remove(token)
        for *_, futures in pending:
            for future in futures:
                future.cancel()
