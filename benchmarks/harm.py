"""harm.py VOICEBANK CORPUS SOUNDS: what the default model does to audio other than noisy speech.

CORPUS is the training data's folder. Only clips that the `universal` recipe leaves out are used from it.
SOUNDS is Media/Sounds from Debian's `scratch` package (MIT, CC BY-SA 3.0).
"""

import sys
from pathlib import Path

import numpy as np
from scipy.signal import butter, sosfiltfilt

from tfr_cli import Enhancer
from tfr_cli.audio.reading import read_audio
from tfr_cli.evaluation.metrics import mean_scores, resample, score

voicebank, corpus, sounds = map(Path, sys.argv[1:])
enhancer = Enhancer()


def read(path: Path, rate: int) -> np.ndarray:
    audio, own = read_audio(path)
    return resample(audio[:, 0].copy(), own, rate)


def pairs(rate: int, every: int = 16) -> list[tuple[np.ndarray, np.ndarray]]:
    files = sorted((voicebank / "clean").iterdir())[::every]
    return [(read(file, rate), read(voicebank / "noisy" / file.name, rate)) for file in files]


def report(name: str, cases: list[tuple[np.ndarray, np.ndarray]], rate: int) -> None:
    scores = mean_scores([score(clean, estimate, rate) for clean, estimate in cases])
    print(f"{name}: " + ", ".join(f"{key} {scores[key]:.3f}" for key in ("pesq", "stoi", "si_sdr")), flush=True)


def decibels(part: np.ndarray, whole: np.ndarray) -> float:
    return 10 * np.log10(np.sum(part**2) / np.sum(whole**2))


report("Clean speech", [(clean, enhancer.enhance(clean, 48000)) for clean, _ in pairs(48000)], 48000)

band, telephone = butter(4, [300, 3400], "band", fs=8000, output="sos"), []
for clean, noisy in pairs(8000):
    speech, noise = sosfiltfilt(band, clean), sosfiltfilt(band, noisy - clean)
    telephone.append((speech, speech + noise * 10 ** ((decibels(speech, noise) - 5) / 20)))
report("Telephone at 5 dB, noisy", telephone, 8000)
for rate in (8000, 48000):
    saved = [[resample(x, 8000, rate) for x in pair] for pair in telephone]
    report(f"Telephone, saved at {rate}", [(clean, enhancer.enhance(noisy, rate)) for clean, noisy in saved], rate)

minute = [np.concatenate(side)[: 60 * 16000] for side in zip(*pairs(16000), strict=True)]
stream, outputs = enhancer.stream(16000), []
for _ in range(60):
    outputs.append(stream.push(minute[1]))
hour = np.concatenate([*outputs, stream.finish()]).reshape(60, -1)
for number in (1, 60):
    report(f"Minute {number} of one stream", [(minute[0], hour[number - 1])], 16000)

for name, pattern in {"Music": "A New Journey.ogg", "A choir": "ambi_choir.flac"}.items():
    audio = read(next(corpus.rglob(pattern)), 48000)[: 60 * 48000]
    print(f"{name}: level changes by {decibels(enhancer.enhance(audio, 48000), audio):.1f} dB")

for pattern in ("Laugh-*", "Singer*"):
    clips = [read(file, 48000) for file in sorted(sounds.rglob(pattern))]
    changes = ", ".join(f"{decibels(enhancer.enhance(clip, 48000), clip):.1f}" for clip in clips)
    print(f"{pattern}: levels change by {changes} dB")

voices = [clean for clean, _ in pairs(16000)]
first, second = (np.concatenate(part)[: 30 * 16000] for part in (voices[:20], voices[-20:]))
for below in (6, 20):
    quiet = second * 10 ** ((decibels(first, second) - below) / 20)
    gains = np.linalg.lstsq(np.stack([first, quiet], axis=1), enhancer.enhance(first + quiet, 16000))[0]
    print("A second speaker {} dB down: gains {:.1f} and {:.1f} dB".format(below, *20 * np.log10(gains)))
