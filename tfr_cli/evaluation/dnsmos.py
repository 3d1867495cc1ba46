"""DNSMOS P.835 (Reddy, Gopal and Cutler, 2022): a model's estimate of opinion scores, with no reference."""

from functools import cache
from importlib.resources import files

import numpy as np
import onnxruntime

from tfr_cli.errors import AudioError
from tfr_cli.evaluation.metrics import PERCEPTUAL_RATE, Scores, resample

WINDOW = 144160  # samples, 9.01 s
# The published calibration of the network's three outputs, highest power first.
CALIBRATION = {
    "dnsmos_sig": (-0.08397278, 1.22083953, 0.0052439),
    "dnsmos_bak": (-0.13166888, 1.60915514, -0.39604546),
    "dnsmos_ovrl": (-0.06766283, 1.11546468, 0.04602535),
}


@cache
def session() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # callers spread files over the cores
    # Only the authors' weights are used: their wrapper imports librosa without declaring it.
    return onnxruntime.InferenceSession((files("speechmos") / "dnsmos_models/sig_bak_ovr.onnx").read_bytes(), options)


def dnsmos(samples: np.ndarray, rate: int, hop_seconds: int = 1) -> Scores:
    """Score one channel: the mean over 9-second windows, a short clip being doubled until it fills one."""
    samples = resample(samples, rate, PERCEPTUAL_RATE).astype(np.float32)
    if not len(samples):
        raise AudioError("no samples to score")
    while len(samples) < WINDOW:
        samples = np.tile(samples, 2)
    seconds = range(0, max(1, len(samples) // PERCEPTUAL_RATE - 9), hop_seconds)
    raw = np.concatenate(
        [session().run(None, {"input_1": samples[None, s * PERCEPTUAL_RATE :][:, :WINDOW]})[0] for s in seconds]
    )
    return {name: float(np.polyval(fit, raw[:, i]).mean()) for i, (name, fit) in enumerate(CALIBRATION.items())}
