"""Examples cut from ready-made clean and noisy pairs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile
from numpy.random import Generator

from tfr_cli.errors import AudioError, UsageError
from tfr_cli.evaluation.metrics import resample
from tfr_cli.evaluation.pairs import match


class PairReader:
    def __init__(self, pairs: Sequence[Sequence[Path]]) -> None:
        self.pairs = pairs

    def __call__(self, rng: Generator, rate: int, length: int) -> np.ndarray:
        """Return [2, length]: the noisy signal, then its target. Short pairs are joined end to end."""
        pieces, missing = [], length
        while missing > 0:
            pair = self.pairs[int(rng.integers(len(self.pairs)))]
            info = soundfile.info(pair[0])
            frames = missing * info.samplerate // rate + 2
            start = rng.integers(max(1, info.frames - frames))
            both = [soundfile.read(path, frames, start, dtype="float32", always_2d=True)[0][:, 0] for path in pair]
            pieces.append(resample(np.stack(both, axis=1), info.samplerate, rate))
            missing -= len(pieces[-1])
        return np.concatenate(pieces)[:length].T


def load_pairs(clean: Path, noisy: Path) -> tuple[PairReader, PairReader]:
    """Return the training pairs, and every tenth pair for validation."""
    matched, problems = match([noisy, clean])
    if problems or not matched:
        raise UsageError(problems[0] if problems else f"{clean}: no audio to train on")
    pairs = list(matched.values())
    for pair in pairs:
        try:
            shapes = {(info.frames, info.samplerate) for info in map(soundfile.info, pair)}
        except soundfile.SoundFileError as error:
            raise AudioError(str(error)) from error
        if len(shapes) > 1 or not shapes.pop()[0]:
            raise AudioError(f"{pair[0]}: empty, or differs from its clean file in length or rate")
    training = [pair for index, pair in enumerate(pairs) if index % 10 != 1]
    return PairReader(training), PairReader(pairs[1::10] or pairs)
