"""headroom.py CORPUS: the default model's validation scores with one kind of error put right from the clean speech.

CORPUS is the training data's folder.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.signal import istft, stft

from tfr_cli import Enhancer
from tfr_cli.evaluation.metrics import mean_scores, score
from tfr_cli.training.loop import load_data
from tfr_cli.training.recipe import find_recipe, load_recipe

enhancer, rows = Enhancer(), defaultdict(list)
for case in load_data(load_recipe(find_recipe("universal")), Path(sys.argv[1]))[1]:
    if case.condition == "clean":
        continue
    hertz, _, (got, wanted) = stft(
        np.stack([enhancer.enhance(case.noisy, case.rate), case.clean]), case.rate, nperseg=case.rate // 25
    )
    phase = np.exp(1j * np.angle(got))
    for name, spectrum in {
        "Nothing": got,
        "Bins that are too quiet": np.maximum(abs(got), abs(wanted)) * phase,
        "Bins that are too loud": np.minimum(abs(got), abs(wanted)) * phase,
        "The phase": abs(got) * np.exp(1j * np.angle(wanted)),
        "Everything above 5 kHz": np.where(hertz[:, None] > 5000, wanted, got),
    }.items():
        rows[name].append(score(case.clean, istft(spectrum)[1][: len(case.clean)], case.rate))
for name, scores in rows.items():
    print("{}: pesq {pesq:.3f}, stoi {stoi:.3f}, si_sdr {si_sdr:.2f}".format(name, **mean_scores(scores)))
