"""What the shipped weights do to real speech. The clip's speaker and noises were not trained on."""

import json

import numpy as np
import pytest
from conftest import snr
from scipy.signal import butter, sosfiltfilt

from tfr_cli import Enhancer
from tfr_cli.evaluation.metrics import resample, score
from tfr_cli.models.macs import macs_per_second
from tfr_cli.models.store import shipped


def level(samples):
    return 10 * np.log10(np.mean(samples**2) + 1e-30)


@pytest.mark.parametrize(
    ("rate", "cutoff"), [(16000, 5000), (22050, 5000), (48000, 5000), (48000, 3000), (96000, 5000)]
)
def test_gain_on_the_example(clean, noisy, rate, cutoff):
    clean, noisy = resample(clean, 48000, rate), resample(noisy, 48000, rate)
    before, after = score(clean, noisy, rate), score(clean, Enhancer(cutoff=cutoff).enhance(noisy, rate), rate)
    assert after["pesq"] > before["pesq"] + 0.6
    assert after["si_sdr"] > before["si_sdr"] + 5
    assert after["stoi"] > before["stoi"]


@pytest.mark.parametrize("name", sorted(shipped().keys() - {"default"}))
@pytest.mark.parametrize("rate", [16000, 48000])
def test_the_other_models_gain_too(clean, noisy, name, rate):
    clean, noisy = resample(clean, 48000, rate), resample(noisy, 48000, rate)
    before, after = score(clean, noisy, rate), score(clean, Enhancer(name).enhance(noisy, rate), rate)
    assert after["pesq"] > before["pesq"] + 0.5
    assert after["si_sdr"] > before["si_sdr"] + 3


@pytest.mark.parametrize("name", shipped())
def test_clean_speech_is_left_alone(name, clean):
    assert score(clean, Enhancer(name).enhance(clean, 48000), 48000)["pesq"] > 4.1


@pytest.mark.parametrize("gain", [0.01, 1e-4, 32768])
def test_level_does_not_matter(enhancer, noisy, gain):
    assert snr(enhancer.enhance(noisy, 48000), enhancer.enhance(noisy * gain, 48000) / gain) > 60


def test_an_offset_is_removed(enhancer, clean, noisy):
    assert snr(clean, enhancer.enhance(noisy + 0.05, 48000)) > snr(clean, enhancer.enhance(noisy, 48000)) - 1


@pytest.mark.parametrize("floor", [0, 1e-3])
def test_the_first_word_after_a_long_silence_survives(enhancer, clean, floor):
    speech = resample(clean, 48000, 16000)[: 3 * 8000]
    audio = np.concatenate([speech, np.zeros(20 * 16000), speech])
    audio += np.random.default_rng(0).normal(0, floor, len(audio))
    assert snr(speech, enhancer.enhance(audio, 16000)[-len(speech) :]) > 15


@pytest.mark.parametrize(("rate", "above"), [(48000, 8000), (192000, 26000)])
def test_hiss_goes_from_the_top_of_the_band(enhancer, clean, rate, above):
    speech, high_pass = resample(clean, 48000, rate), butter(8, above, "high", fs=rate, output="sos")
    noisy = speech + np.random.default_rng(0).normal(0, 0.01, len(speech))
    frames = len(speech) // (rate // 50)
    wanted, before, after = (
        sosfiltfilt(high_pass, audio)[: frames * (rate // 50)].reshape(frames, -1)
        for audio in (speech, noisy, enhancer.enhance(noisy, rate))
    )
    gaps = wanted.std(axis=1) <= np.median(wanted.std(axis=1))  # sibilants are not hiss
    assert level(after[gaps]) < level(before[gaps]) - 25
    assert level(after - wanted) < level(before - wanted) - 12


def test_sibilants_stay(enhancer, clean):
    high_pass = butter(8, 8000, "high", fs=48000, output="sos")
    noisy = clean + np.random.default_rng(0).normal(0, 0.001, len(clean))
    assert level(sosfiltfilt(high_pass, enhancer.enhance(noisy, 48000))) > level(sosfiltfilt(high_pass, clean)) - 3


def test_the_listed_cost_is_the_real_one(tfr):
    for model in json.loads(tfr("models", "--json").out):
        for row in model["measured"]:
            assert row["macs_per_second"] == macs_per_second(Enhancer(model["name"]).config, row["rate"], 5000)
