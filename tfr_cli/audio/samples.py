"""The limits on audio, and what is done to samples that are not numbers. Audio is float32 [samples, channels]."""

import numpy as np

from tfr_cli.errors import AudioError

MIN_RATE, MAX_RATE = 8000, 384000  # Hz
MAX_CHANNELS = 32
MAX_SAMPLE = 1e12  # the power of a spectrum must fit in float32
# The depth of soundfile's subtypes, where it is not 16.
PLAIN_BITS = {"PCM_S8": 8, "PCM_U8": 8, "PCM_24": 24, "PCM_32": 32, "ALAC_20": 20, "ALAC_24": 24, "ALAC_32": 32}


def check_limits(rate: int, channels: int) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise AudioError(f"a sample rate of {rate} Hz is outside the limits, {MIN_RATE} to {MAX_RATE} Hz")
    if not 1 <= channels <= MAX_CHANNELS:
        raise AudioError(f"{channels} channels is outside the limits, 1 to {MAX_CHANNELS}")


def make_finite(block: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the block with zeros for NaN and infinity, and how many there were."""
    if block.min(initial=0) >= -MAX_SAMPLE and block.max(initial=0) <= MAX_SAMPLE:
        return block, 0
    finite = np.isfinite(block)
    return np.where(finite, block, 0).clip(-MAX_SAMPLE, MAX_SAMPLE), block.size - int(finite.sum())


def to_integers(block: np.ndarray, bits: int) -> np.ndarray:
    """Round to a bit depth, clipping at full scale. The result fills an int16, or above 16 bits an int32."""
    scale, width = 2.0 ** (bits - 1), 16 if bits <= 16 else 32
    rounded = np.rint(block * (np.float64(scale) if bits > 24 else scale)).clip(-scale, scale - 1)
    return np.ascontiguousarray(rounded, f"i{width // 8}") << (width - bits)
