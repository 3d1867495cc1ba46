import json
from pathlib import Path

import numpy as np
import pytest
import torch
from msgspec.structs import replace

from tfr_cli import Enhancer
from tfr_cli.enhance.onnx_backend import OnnxRunner
from tfr_cli.enhance.stft import Stft
from tfr_cli.enhance.stream import Stream
from tfr_cli.enhance.torch_backend import TorchRunner
from tfr_cli.models.build import build, load_network, save_network, take_weights
from tfr_cli.models.config import PRESETS, BasenetConfig, bark
from tfr_cli.models.export import trace
from tfr_cli.models.gru import run_gru
from tfr_cli.models.macs import count
from tfr_cli.models.store import shipped

TINY = PRESETS["tf-refiner-t"]
SMALL_BASENET = BasenetConfig(causal=True, channels=8, growth=4, gru=8)
CONFIGS = {
    **{name: PRESETS[name] for name in PRESETS if name.startswith(("tf-refiner-t", "tf-refiner-fast"))},
    **{switch: replace(TINY, **{switch: False}) for switch in ("cross_attention", "merge_convolution", "deep_filter")},
    "basenet-causal": SMALL_BASENET,
    "basenet-8-bands-alone": replace(SMALL_BASENET, causal=False, bands=8, depths=(1,) * 8, cross_attention=False),
}
CAUSAL = [name for name, config in CONFIGS.items() if config.delay is not None]


def lively(name):
    """An untrained network passes its input through, which would make every test here pass."""
    torch.manual_seed(0)
    network = build(CONFIGS[name]).eval()
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return network.requires_grad_(False)


def spectrum_for(network, rate, frames, batch=1):
    return torch.randn(batch, 2, frames, network.config.sizes(rate, 3000)["bins"])


@pytest.mark.parametrize("name", CAUSAL)
@pytest.mark.parametrize(("rate", "cutoff"), [(8000, 5000), (22050, 3100)])
def test_in_pieces_equals_whole(name, rate, cutoff):
    network = lively(name)
    spectrum, fresh = spectrum_for(network, rate, 12, batch=2), network.fresh_state(2, rate, cutoff)
    pieces, state = [], fresh
    for block in spectrum.split([1, 1, 7, 3], dim=2):
        piece, state = network(block, state)
        pieces.append(piece)
    torch.testing.assert_close(torch.cat(pieces, dim=2), network(spectrum, fresh)[0], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", [name for name in CAUSAL if name != "merge_convolution"])  # which looks ahead
def test_looks_ahead_exactly_as_far_as_stated(name):
    network, rate = lively(name), 16000
    hop, latency = network.config.hop(rate), round(network.config.latency_ms * rate / 1000)
    audio = np.random.default_rng(0).normal(size=20 * hop).astype(np.float32)
    changed, at = audio.copy(), 15 * hop - 1
    changed[at:] += 100
    before, after = (Stream(TorchRunner(network, rate, 3000)).run(x) for x in (audio, changed))
    assert at - latency < np.flatnonzero(before != after)[0] < at - latency + hop


def test_a_basenet_that_sees_ahead_starts_where_the_causal_one_stopped():
    causal, centred = lively("basenet-causal"), build(replace(SMALL_BASENET, causal=False))
    for name, weight in causal.named_parameters():  # leave out the two things that the centred form cannot copy
        if name.endswith(".conv.weight"):
            weight[:, :, 0] = 0  # the frame before last
        if name.endswith("excite.0.weight"):
            weight.zero_()  # a summary of one frame
    take_weights(centred, causal)
    spectrum = spectrum_for(causal, 16000, 8)
    before, after = (network(spectrum, network.fresh_state(1, 16000, 3000))[0] for network in (causal, centred))
    torch.testing.assert_close(after, before, atol=1e-3, rtol=1e-3)


def test_a_refiner_without_look_ahead_starts_from_its_donors_filter():
    ahead, causal = lively("tf-refiner-fast"), build(PRESETS["tf-refiner-fast-causal"])
    predict = ahead.filter_head.predict
    for convolution in predict, ahead.band_merge.conv:  # leave out what the causal form cannot copy
        convolution.weight[:, :, :2] = 0  # other frames' features
    for parameter in predict.parameters():
        parameter.unflatten(0, (3, 3, 3))[1:, ::2] = 0  # the taps on other frames
    take_weights(causal, ahead)
    steady = spectrum_for(ahead, 16000, 1).repeat(1, 1, 8, 1)  # the same with or without a delay
    before, after = (network(steady, network.fresh_state(1, 16000, 3000))[0] for network in (ahead, causal))
    torch.testing.assert_close(after[:, :, 2:], before[:, :, 2:], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("name", CONFIGS)
def test_training_sees_the_network_that_users_run(name):
    network = lively(name)
    inputs = spectrum_for(network, 16000, 6, batch=2), network.fresh_state(2, 16000, 3000)
    with torch.no_grad():
        expected = network(*inputs)
    torch.testing.assert_close(network(*inputs), expected, atol=1e-3, rtol=1e-3)


def test_latencies_are_the_papers():
    assert [PRESETS[name].latency_ms for name in ("tf-refiner-b", "tf-refiner-b-causal")] == [80, 40]


@pytest.mark.parametrize("name", CONFIGS)
def test_one_graph_matches_torch_at_every_rate_and_cutoff(name):
    network = lively(name)
    graph = trace(network, {})
    for rate, cutoff in [(8000, 5000), (11025, 500), (16000, 8000), (44056, 3050), (48000, 24000), (96000, 12000)]:
        audio = np.random.default_rng(rate).normal(size=rate // 8).astype(np.float32)
        expected = Stream(TorchRunner(network, rate, cutoff)).run(audio)
        got = Stream(OnnxRunner(graph, network.config, rate, cutoff)).run(audio)
        np.testing.assert_allclose(got, expected, atol=2e-3 * np.abs(expected).max())


@pytest.mark.parametrize("name", shipped())
def test_shipped_graph_matches_its_checkpoint(name, noisy):
    network = load_network(shipped()[name])
    fast = OnnxRunner(shipped()[name].with_suffix(".onnx").read_bytes(), network.config, 48000, 5000)
    np.testing.assert_allclose(Stream(fast).run(noisy), Stream(TorchRunner(network, 48000, 5000)).run(noisy), atol=1e-4)


@pytest.mark.parametrize("rate", [8000, 11025, 44100, 48000])
def test_stft_is_the_same_at_every_rate_and_inverts(rate):
    stft, tone = Stft(TINY, rate), np.sin(2 * np.pi * 1000 * np.arange(rate) / rate, dtype=np.float32)
    spectra = stft.analyse(tone)
    assert np.abs(spectra[5]).argmax() == 40
    assert np.abs(spectra[5]).max() == pytest.approx(640 / np.pi, rel=0.02)
    back = stft.synthesise(spectra)[stft.delay :]
    np.testing.assert_allclose(back, tone[: len(back)], atol=1e-5)


def test_gru_backward_matches_torch():
    torch.manual_seed(0)
    gru = torch.nn.GRU(5, 6).double()
    x, hidden, pull = (torch.randn(*shape).double().requires_grad_() for shape in [(9, 3, 5), (1, 3, 6), (9, 3, 6)])

    def gradients(y, last):
        return y, *torch.autograd.grad((y * pull).sum() + last.square().sum(), [x, hidden, *gru.parameters()])

    torch.testing.assert_close(gradients(*run_gru(gru, x, hidden)), gradients(*gru(x, hidden)))


@pytest.mark.parametrize(("rate", "published", "saving"), [("16k", 2.17e9, 0.29), ("48k", 4.35e9, 0.16)])
def test_cost_matches_the_paper(tfr, rate, published, saving):
    usual, cheap = (
        json.loads(tfr("macs", "--preset", "tf-refiner-b", "--rate", rate, "--cutoff", cutoff, "--json").out)
        for cutoff in ("5k", "3k")
    )
    assert usual["parameters"] == pytest.approx(0.47e6, rel=0.05)
    assert usual["macs_per_second"] == pytest.approx(published, rel=0.05)
    assert 1 - cheap["macs_per_second"] / usual["macs_per_second"] == pytest.approx(saving, abs=0.015)


def test_counter_agrees_with_a_count_by_hand():
    modules, positions, pairs, c, h = count(PRESETS["tf-refiner-b"], 48000, 5000), 101, 51, 48, 144
    feed = pairs * 3 * (c * 2 * h + h * c) // 2
    attention = positions * 4 * c * c + 2 * positions * positions * c
    assert modules["encoder_frequency"]["macs_per_second"] == 50 * 4 * (2 * feed + attention)
    assert modules["encoder_time"]["macs_per_second"] == 50 * 4 * 2 * positions * 6 * c * c


@pytest.mark.parametrize(
    ("name", "parameters", "macs"), [("basenet", 0.83e6, 7.3e9), ("basenet-causal", 0.81e6, 7.1e9)]
)
def test_basenet_cost_matches_the_paper(tfr, name, parameters, macs):
    said = tfr("macs", "--preset", name, "--rate", "16k", "--cutoff", "3k", "--json")
    counted = json.loads(said.out)
    assert (counted["parameters"], counted["macs_per_second"]) == pytest.approx((parameters, macs), rel=0.1)
    assert "no cutoff" in said.err


def test_basenet_depths_follow_critical_band_density():
    assert BasenetConfig().band_depths == (4, 1, 1)
    twelve = BasenetConfig(bands=12)
    assert np.diff([bark(edge) for edge in twelve.edges]) == pytest.approx(bark(8000) / 12, rel=0.02)
    assert list(twelve.band_depths) == sorted(twelve.band_depths, reverse=True)


def test_a_model_that_sees_the_future_goes_in_chunks_and_does_not_stream(tfr, noisy):
    save_network(build(replace(SMALL_BASENET, causal=False)), Path("b.safetensors"))
    assert "cannot stream" in tfr("stream", "--rate", "16k", "--model", "b.safetensors", status=2).err
    # Untrained, it is the identity: so the chunks must join exactly, and the band above 8 kHz must pass.
    np.testing.assert_allclose(Enhancer("b.safetensors").enhance(noisy, 44100), noisy, atol=1e-4)
