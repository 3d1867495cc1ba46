import csv
import json
from pathlib import Path

import numpy as np
import pytest
from conftest import write

from tfr_cli import AudioError
from tfr_cli.evaluation.metrics import lsd, resample, score, si_sdr, wideband_pesq


def test_measures_with_known_answers():
    signal, noise = np.random.default_rng(0).normal(size=(2, 48000))
    assert si_sdr(signal, 3 * (signal + 0.1 * noise)) == pytest.approx(20, abs=0.1)
    assert lsd(signal, 10 * signal, 48000) == pytest.approx((2, 2), abs=1e-3)
    assert lsd(signal, signal, 16000) == (0, None)


def test_too_little_to_score_is_an_error_not_a_number(clean):
    for part in (clean[:0], clean[48000:49000], clean[48000:62000]):
        with pytest.raises(AudioError):
            score(part, part, 48000)


def test_pesq_takes_long_recordings_in_parts(clean):
    long = np.tile(resample(clean, 48000, 16000), 5)
    assert wideband_pesq(long, long) == pytest.approx(4.64, abs=0.01)


def test_eval_scores_pairs_and_names_the_rest(tfr, clean, noisy):
    for name, reference in {"=good": clean, "silent": 0 * clean, "longer": np.tile(clean, 2)}.items():
        write(f"set/clean_testset_wav/{name}.flac", reference)
        write(f"set/noisy_testset_wav/{name}.wav", noisy)
    write("set/noisy_testset_wav/lonely.wav", noisy)
    said = tfr("eval", "set", "--json", "--csv", "scores.csv", status=1)
    assert all(name in said.err for name in ("silent", "longer", "lonely"))
    result = json.loads(said.out)
    assert (result["files"], len(result["not_scored"])) == (1, 3)
    assert result["noisy"] == pytest.approx(score(clean, noisy, 48000))
    assert result["enhanced"]["pesq"] > result["noisy"]["pesq"]
    (row,) = csv.DictReader(Path("scores.csv").read_text().splitlines())
    assert (row["file"], float(row["enhanced_stoi"])) == ("'=good", result["enhanced"]["stoi"])


def test_eval_scores_another_tools_output(tfr, clean, noisy):
    write("c/a.wav", clean), write("n/a.wav", noisy), write("e/a_enhanced.wav", clean[:-100])
    result = json.loads(tfr("eval", "--clean", "c", "--noisy", "n", "--enhanced", "e", "--rate", "16k", "--json").out)
    assert (result["enhanced"]["pesq"], result["enhanced"]["lsd_high"]) == (pytest.approx(4.64, abs=0.01), None)


def test_eval_compares_cutoffs_and_rates(tfr, clean, noisy):
    write("set/clean/a.wav", clean), write("set/noisy/a.wav", noisy)
    results = json.loads(tfr("eval", "set", "--cutoff", "2k,5k", "--rate", "16k,48k", "--plot", "p.png", "--json").out)[
        "results"
    ]
    assert [(r["rate"], r["cutoff"]) for r in results] == [(16000, 2000), (16000, 5000), (48000, 2000), (48000, 5000)]
    assert results[0]["macs_per_second"] < results[1]["macs_per_second"] < results[3]["macs_per_second"]
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_dnsmos_needs_no_reference(tfr, noisy):
    write("real/a.wav", noisy)
    assert "--dnsmos" in tfr("eval", "real", status=2).err
    *_, before, after = tfr("eval", "real", "--dnsmos").out.splitlines()
    assert float(after.split()[-1]) > float(before.split()[-1]) + 0.3
