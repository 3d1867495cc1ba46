import json
import os
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import snr, write
from msgspec.structs import replace

from tfr_cli.evaluation.metrics import resample, wideband_pesq
from tfr_cli.models.build import build
from tfr_cli.models.checkpoint import read_tensors, write_tensors
from tfr_cli.models.config import PRESETS
from tfr_cli.training.batches import batches
from tfr_cli.training.corpus import load_corpus
from tfr_cli.training.losses import Loss, analyse
from tfr_cli.training.mixer import Mixer, active_rms
from tfr_cli.training.optimise import Updater, learning_rate
from tfr_cli.training.perceptual import pesq_disturbance, power_frames
from tfr_cli.training.recipe import NOISE_SHARES, Mix, Optimiser, Pairs, Recipe, Source, find_recipe, load_recipe
from tfr_cli.training.validation import EVERYDAY
from tfr_cli.training.workers import supply

TINY = """
rates = [16000, 8000]
batch = 2
crop_seconds = 0.5
validation_clips = 1
{data}
steps = {steps}
[model]
architecture = "tf-refiner"
encoder = {{ blocks = 1, channels = 16, hidden = 16, heads = 1 }}
decoder = {{ blocks = 1, channels = 8, hidden = 8, heads = 1 }}
head_channels = 8
stride = 8
relative_features = true
[optimiser]
name = "{optimiser}"
rate = 0.01
warmup = 2
decay_share = 0.01
"""
PAIRED = 'pairs = { clean = "clean", noisy = "noisy" }'
MIXED = 'speech = [{ path = "clean" }]\nnoise = [{ path = "noise" }]'


@pytest.fixture
def recipe(clean, noisy):
    write("clean/a.wav", clean), write("noisy/a.wav", noisy), write("noise/a.wav", noisy - clean)

    def make(steps, data=PAIRED, optimiser="soap"):
        Path("tiny.toml").write_text(TINY.format(steps=steps, data=data, optimiser=optimiser))
        return "tiny.toml"

    return make


def log(folder="runs/tiny"):
    return [json.loads(line) for line in Path(folder, "log.jsonl").read_text().splitlines()]


def test_a_real_run_learns_resumes_and_cleans(tfr, recipe, clean, noisy):
    from tfr_cli import Enhancer

    tfr("train", recipe(60), "--minutes", 0)
    tfr("train", recipe(60))
    assert [(entry["step"], "validation" in entry) for entry in log()] == [(1, False), (60, False), (60, True)]
    assert snr(clean, Enhancer("runs/tiny").enhance(noisy, 48000)) > snr(clean, noisy) + 2
    assert list(Path("runs/tiny/tensorboard").glob("events.*"))

    tfr("train", recipe(1, MIXED), "--from", "runs/tiny", "-o", "tuned")
    assert snr(clean, Enhancer("tuned").enhance(noisy, 48000)) > snr(clean, noisy) + 1
    assert "another shape" in tfr("train", recipe(1), "--from", "default", "-o", "other", status=2).err
    assert "another model" in tfr("train", recipe(99, optimiser="adamp"), status=2).err


@pytest.mark.parametrize("causal", ["true", "false"])
def test_basenet_trains_with_its_phase_loss(tfr, recipe, causal):
    model = (
        f'model = {{ architecture = "basenet", causal = {causal}, channels = 4, growth = 2, gru = 4, expansion = 1 }}'
    )
    Path("b.toml").write_text(f"{PAIRED}\n{model}\nrates = [16000]\nbatch = 1\ncrop_seconds = 0.5\nloss.phase = 0.3")
    for _ in range(2):  # SOAP's first step only sets it up
        tfr("train", "b.toml", "--minutes", 0)
    assert 0 < log("runs/b")[0]["training"]["loss"]["phase"] < 1.5 * np.pi
    assert read_tensors(Path("runs/b/model.safetensors"))[0]["phase_decoder.predict.weight"].any()


def updater(name):
    return Updater(build(PRESETS["tf-refiner-t"]), Optimiser(name=name))


def take_steps(updater, *numbers):
    for number in numbers:
        updater.gradient.normal_(generator=torch.Generator().manual_seed(number))
        updater.step(number, 0, False, 0)


@pytest.mark.parametrize("optimiser", ["soap", "adamp"])
def test_resuming_restores_the_optimiser(optimiser):
    first, second = updater(optimiser), updater(optimiser)
    take_steps(first, 0, 1)
    write_tensors(Path("state"), first.tensors(), {})
    second.restore(read_tensors(Path("state"))[0])
    take_steps(first, 2, 3), take_steps(second, 2, 3)
    resumed = second.tensors()
    for name, expected in first.tensors().items():
        np.testing.assert_allclose(resumed[name], expected, rtol=1e-5, atol=1e-6, err_msg=name)


def test_a_state_with_only_the_weights_resumes_and_warms_up_again():
    first, second = updater("soap"), updater("soap")
    weights = {name: x for name, x in first.tensors().items() if name.startswith(("current/", "averaged/"))}
    second.restore(weights)
    take_steps(second, 5000, 5001, 5002)
    after = second.tensors()
    assert 0 < max(np.abs(after[name] - x).max() for name, x in weights.items()) < second.settings.rate


def test_two_processes_share_a_run(recipe):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    subprocess.run(
        [
            *launch,
            "--rdzv-backend=c10d",
            "--rdzv-endpoint=127.0.0.1:0",
            "--local-addr=127.0.0.1",
            "-m",
            "tfr_cli",
            "train",
            recipe(4),
        ],
        check=True,
    )
    assert [(entry["step"], entry["audio_seconds"]) for entry in log()] == [(4, 8), (4, 8)]
    assert read_tensors(Path("runs/tiny/model.safetensors"))[0]["filter_head.predict.weight"].any()


def test_leaving_frees_the_process_group():
    """A group that outlives the run keeps its threads, which can abort the process as Python shuts down."""
    script = """
import torch, weakref
from tfr_cli.training.loop import joined
with joined("cpu"):
    group = weakref.ref(torch.distributed.group.WORLD)
    torch.optim.AdamW([torch.ones(1, requires_grad=True)])
assert group() is None
"""
    alone = {"TORCHELASTIC_RUN_ID": "0", "RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    subprocess.run([sys.executable, "-c", script], env=os.environ | alone, check=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("step = 3", "unknown field `step`"),
        ("steps = 3", "needs `speech`"),
        (f"{PAIRED}\nmodel = 'big'", "tf-refiner-b"),
        ("=", "line 1"),
        ("extends = 'r.toml'", "universal"),
        ("extends = 'universal'\noptimiser = 3", "optimiser"),
    ],
)
def test_a_wrong_recipe_is_explained(tfr, text, message):
    Path("r.toml").write_text(text)
    assert message in tfr("train", "r.toml", status=2).err


def test_a_recipe_changes_only_its_own_keys_of_the_one_it_extends():
    Path("r.toml").write_text("extends = 'paper'\nrates = [16000]\noptimiser.rate = 0.5")
    paper = load_recipe(find_recipe("paper"))
    assert load_recipe(Path("r.toml")) == replace(paper, rates=(16000,), optimiser=replace(paper.optimiser, rate=0.5))


@pytest.mark.parametrize(("name", "latency"), [("low-latency", 40), ("basenet-causal", 25), ("basenet", None)])
def test_the_other_models_train_on_the_defaults_data(name, latency):
    own, universal = (load_recipe(find_recipe(name)) for name in (name, "universal"))
    assert (own.config.latency_ms, own.speech, own.noise) == (latency, universal.speech, universal.noise)


def test_the_papers_schedule():
    paper = load_recipe(find_recipe("paper"))
    rates = [learning_rate(paper.optimiser, step, step / paper.steps) for step in (499, 1000, 200500, 400000)]
    assert rates == pytest.approx([1e-3, 2e-3, 1.0005e-3, 1e-6])


def test_the_default_models_rate_has_halved_a_quarter_into_its_fall():
    settings = load_recipe(find_recipe("universal")).optimiser
    rates = [learning_rate(settings, 1000, progress) / settings.rate for progress in (0.1, 0.4, 0.55, 1, 1.01)]
    assert rates == pytest.approx([1, 1, 0.5, 0, 0])


def test_pesq_term_follows_the_reference_code(clean, noisy):
    white = np.random.default_rng(0).normal(0, clean.std(), len(clean)).astype(np.float32)
    dull = np.convolve(clean, np.ones(31, np.float32) / 31, "same") - clean
    chopped = -clean * (np.arange(len(clean)) % 9600 < 1200)
    damaged = [
        clean + gain * harm for harm in (noisy - clean, white, dull, chopped) for gain in (0.003, 0.03, 0.1, 0.5, 1)
    ]
    real = [wideband_pesq(resample(clean, 48000, 16000), resample(x, 48000, 16000)) for x in damaged]
    frames = power_frames(torch.tensor(np.stack([clean, *damaged])), 48000)
    raw = 4.5 - pesq_disturbance(frames[:1].expand_as(frames[1:]), frames[1:]).numpy()
    assert np.corrcoef(real, 0.999 + 4 / (1 + np.exp(3.8224 - 1.3669 * raw)))[0, 1] > 0.97  # P.862.2's mapping


def test_the_loss_vanishes_on_the_target_and_survives_silence(clean):
    config, target = PRESETS["tf-refiner-t"], torch.tensor(np.stack([clean[:96000], 0 * clean[:96000]]))
    loss, spectrum = (
        Loss(config, load_recipe(find_recipe("universal")).loss),
        analyse(target, config, 48000).requires_grad_(),
    )
    terms = loss.terms(spectrum, target, 48000)
    assert [terms[name].item() for name in ("mag", "cplx", "cons", "wav", "pesq", "stoi")] == pytest.approx(
        [0] * 6, abs=0.02
    )
    loss.total(terms).backward()
    assert spectrum.grad.isfinite().all()


def test_the_phase_term_counts_sound_and_not_silence():
    config, hiss = PRESETS["basenet"], torch.tensor(np.random.default_rng(0).normal(0, 0.1, (2, 1, 16000))).float()
    loss, estimate = Loss(config, load_recipe(find_recipe("basenet")).loss), analyse(hiss[0], config, 16000)
    right, unrelated, silent = (loss.terms(estimate, x, 16000)["phase"].item() for x in (*hiss, 0 * hiss[0]))
    assert right < 0.01
    assert silent == 0
    assert unrelated > 3  # three errors, each of the order of a quarter turn


def test_crops_continue_one_another_and_targets_trail_by_the_delay():
    def ramp(rng, rate, length):
        return np.tile(np.arange(1, length + 1, dtype=np.float32), (2, 1))

    supply = batches(Recipe(pairs=Pairs("c", "n"), batch=1), {16000: ramp, 48000: ramp}, 0, 0)
    lane = [batch for batch, _ in zip(supply, range(200), strict=False) if batch.lane == 0]
    assert {batch.fresh for batch in lane} == {True, False}
    for before, after in zip(lane, lane[1:], strict=False):  # noqa: RUF007
        noisy, clean = after.audio[:, 0].numpy()
        np.testing.assert_array_equal(noisy[:320], 0 if after.fresh else before.audio[0, 0, -320:])
        np.testing.assert_array_equal(clean[640:], noisy[:-640])
        assert after.cutoff < 8000


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_workers_mix_different_rows_that_continue_in_their_lanes():
    def hiss(rng, rate, length):
        return rng.random((2, length), np.float32)

    recipe, last = Recipe(pairs=Pairs("c", "n"), batch=3, crop_seconds=0.5), {}
    for batch in islice(supply(recipe, {16000: hiss, 48000: hiss}, 0, 0, torch.device("cpu"), workers=2), 40):
        noisy, hop = batch.audio[0], batch.rate // 50
        assert len(set(noisy[:, -1].tolist())) == len(noisy) == 3
        np.testing.assert_array_equal(noisy[:, :hop], 0 if batch.fresh else last[batch.lane][:, -hop:])
        last[batch.lane] = noisy


def test_mixing(recipe):
    noise = [Source("noise", kind=kind) for kind in ("ambient", "event", "keys", "music")]
    corpus, _ = load_corpus(Path(), [Source("clean")], noise)
    rng = np.random.default_rng(0)
    noisy, clean = Mixer(corpus, replace(EVERYDAY, snr_db=((7, 7),), layer=0))(rng, 16000, 32000)
    assert 20 * np.log10(active_rms(clean, 16000) / (noisy - clean).std()) == pytest.approx(7, abs=0.1)
    for kind in NOISE_SHARES:
        for rate in (8000, 44100):
            example = Mixer(corpus, Mix(noises={kind: 1}, room=0.5, codec=0.5, clip=0.5, telephone=0.3))(
                rng, rate, rate
            )
            assert example.shape == (2, rate)
            assert 0 < np.abs(example).max() < 100


def test_validation_shares_no_speaker_or_noise_with_training(clean):
    for name in ("s/ann/1", "s/ann/2", "s/bo/1", "s/bo/2", "n/rain", "n/wind"):
        write(f"{name}.wav", clean[:48000])
    corpora = load_corpus(Path(), [Source("s", holdout="bo/1")], [Source("n", holdout="rain")])
    names = [
        [clip.entry.name for pool in (c.speech, c.noise["ambient"]) for _, clips in pool.weighted for clip in clips]
        for c in corpora
    ]
    assert names == [["ann/1.wav", "ann/2.wav", "wind.wav"], ["bo/1.wav", "bo/2.wav", "rain.wav"]]
