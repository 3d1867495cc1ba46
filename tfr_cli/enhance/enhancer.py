"""The Enhancer: a model, loaded once, that cleans arrays, files and live streams."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock

import numpy as np

from tfr_cli.audio.samples import MAX_CHANNELS, check_limits, make_finite
from tfr_cli.enhance.chunks import Workers, clean_blocks, usable_cores
from tfr_cli.enhance.jobs import Job, Result, Setup
from tfr_cli.enhance.onnx_backend import OnnxRunner
from tfr_cli.enhance.runner import Runner, check_device
from tfr_cli.enhance.stream import Stream
from tfr_cli.errors import AudioError, UsageError, warn
from tfr_cli.extras import needs
from tfr_cli.models.checkpoint import read_config
from tfr_cli.models.store import DEFAULT_MODEL, graph_for, locate

KEPT_RATES = 8  # a network is prepared for each sample rate; so many are kept


def as_columns(audio: np.ndarray) -> np.ndarray:
    """Check a caller's array, and return it as finite float32 [samples, channels]."""
    if audio.dtype.kind != "f":
        raise AudioError(f"audio must be floating point, not {audio.dtype}; divide 16-bit samples by 32768")
    if audio.ndim not in (1, 2) or (audio.ndim == 2 and audio.shape[1] > MAX_CHANNELS):
        raise AudioError(
            f"audio must be [samples] or [samples, channels], with at most {MAX_CHANNELS} channels, "
            f"not {list(audio.shape)}; if channels come first, pass audio.T"
        )
    columns, bad = make_finite(audio[:, None] if audio.ndim == 1 else audio)
    if bad:
        warn(f"{bad} samples were not finite numbers, and count as zero")
    return columns.astype(np.float32, copy=False)


class LiveStream:
    """Cleans audio as it arrives. Joined, what `push` and `finish` return is aligned with the input."""

    def __init__(self, runner: Runner, channels: int, limit: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
        self._streams, self._limit = [Stream(runner) for _ in range(channels)], limit
        self._waiting, self._flat, self._finished = np.zeros((0, channels), np.float32), channels == 1, False

    def push(self, block: np.ndarray) -> np.ndarray:
        """Take float [samples] or [samples, channels], of any length, and return the cleaned samples that are ready."""
        block = np.asarray(block)
        columns, self._flat = as_columns(block), block.ndim == 1
        if columns.shape[1] != len(self._streams):
            raise AudioError(f"a block must be [samples, {len(self._streams)}], not {list(block.shape)}")
        return self._advance(Stream.push, columns)

    def finish(self) -> np.ndarray:
        """Return the samples that were held back. The stream then takes no more."""
        rest, self._finished = self._advance(Stream.run, self._waiting[:0]), True
        return rest

    def _advance(self, step: Callable[[Stream, np.ndarray], np.ndarray], columns: np.ndarray) -> np.ndarray:
        if self._finished:
            raise UsageError("the stream is finished; open another")
        cleaned = np.stack([step(*pair) for pair in zip(self._streams, columns.T, strict=True)], axis=1)
        waiting = np.concatenate([self._waiting, columns])
        cleaned, self._waiting = self._limit(waiting[: len(cleaned)], cleaned), waiting[len(cleaned) :]
        return cleaned[:, 0] if self._flat else cleaned


class Enhancer:
    """A loaded model with its settings. One instance serves every sample rate, and any number of threads.

    model: a shipped name, a checkpoint, a training run's folder, or hf://owner/repo[@revision].
    cutoff: in Hz, the top of the band that the deep encoder analyses; lower is faster. 5000 by default.
    max_attenuation: in dB, the most by which noise is turned down. No limit by default.
    device: cpu, or with torch installed, cuda or mps.
    jobs: threads for long recordings; all cores by default. The result does not depend on it.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        cutoff: float | None = None,
        max_attenuation: float | None = None,
        device: str = "cpu",
        jobs: int | None = None,
    ) -> None:
        if max_attenuation is not None and not max_attenuation >= 0:
            raise UsageError(f"the maximum attenuation must be 0 dB or more, not {max_attenuation:g}")
        check_device(device)
        if jobs is not None and jobs < 1:
            raise UsageError(f"jobs must be at least 1, not {jobs}")
        self.checkpoint = locate(model)
        self.config = read_config(self.checkpoint)
        self.cutoff, self.workers = self.config.checked_cutoff(cutoff), Workers(jobs or usable_cores())
        portable = model if isinstance(model, str) and not Path(model).exists() else str(self.checkpoint.absolute())
        self.setup = Setup(portable, cutoff, max_attenuation, device)
        self._kept = 0.0 if max_attenuation is None else 10 ** (-max_attenuation / 20)
        prepare: Callable[[int, float], Runner]
        if device == "cpu":
            prepare = partial(OnnxRunner, graph_for(self.checkpoint), self.config)
        else:
            with needs("train", f"the {device} device"):
                from tfr_cli.enhance.torch_backend import TorchRunner, find_device
                from tfr_cli.models.build import load_network
            prepare = partial(TorchRunner, load_network(self.checkpoint).to(find_device(device)))
        self._prepare = lru_cache(KEPT_RATES)(lambda rate: prepare(rate, self.cutoff))
        self._preparing = Lock()

    def _runner(self, rate: int, channels: int) -> Runner:
        check_limits(rate, channels)
        with self._preparing:
            return self._prepare(int(rate))

    def _limit(self, noisy: np.ndarray, cleaned: np.ndarray) -> np.ndarray:
        return cleaned + self._kept * (noisy - cleaned) if self._kept else cleaned

    def blocks(self, blocks: Iterable[np.ndarray], rate: int, channels: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Take finite float32 [samples, channels] blocks; yield aligned (input, cleaned) pieces, in constant memory."""
        for noisy, cleaned in clean_blocks(blocks, self._runner(rate, channels), self.workers):
            yield noisy, self._limit(noisy, cleaned)

    def enhance(self, audio: np.ndarray, rate: int) -> np.ndarray:
        """Clean float [samples] or [samples, channels]. The result has the same shape and type."""
        audio = np.asarray(audio)
        columns = as_columns(audio)
        result, at = np.empty(columns.shape, audio.dtype), 0
        for _, cleaned in self.blocks([columns], rate, columns.shape[1]):
            result[at : at + len(cleaned)] = cleaned
            at += len(cleaned)
        return result.reshape(audio.shape)

    def enhance_file(
        self,
        source: str | os.PathLike[str],
        output: str | os.PathLike[str] | None = None,
        *,
        removed: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
    ) -> Result:
        """Clean a file, by default to NAME_enhanced beside it. Another extension on `output` converts."""
        from tfr_cli.enhance.files import clean_file
        from tfr_cli.enhance.plan import beside, refuse_clashes

        source = Path(source)
        job = Job(source, Path(output) if output else beside(source), Path(removed) if removed else None, overwrite)
        refuse_clashes([job])
        return clean_file(self.blocks, job)

    def stream(self, rate: int, channels: int = 1) -> LiveStream:
        """Open a live stream, which holds back no more than `config.latency_ms`."""
        if self.config.delay is None:
            raise UsageError("this model needs the whole recording, so it cannot stream; choose a causal one")
        return LiveStream(self._runner(rate, channels), channels, self._limit)
