import numpy as np
import pytest
import soxr
from conftest import NOISY, snr

import tfr_cli
from tfr_cli.audio.reading import read_audio
from tfr_cli.enhance import chunks

RATES = [8000, 11025, 16000, 22050, 44056, 44100, 48000, 96000, 384000]


@pytest.mark.parametrize("seed", range(18))
def test_any_rate_length_channels_and_block_size(enhancer, seed):
    rng, rate = np.random.default_rng(seed), RATES[seed % len(RATES)]
    length, channels = rng.choice([0, 1, rate // 50, *rng.integers(rate // 2, size=4)]), rng.integers(1, 4)
    audio = rng.normal(0, 0.1, (length, channels)).astype(np.float32)
    stream, pieces, pushed = enhancer.stream(rate, channels), [], 0
    for block in np.split(audio, np.sort(rng.integers(length + 1, size=rng.integers(30)))):
        pieces.append(stream.push(block))
        pushed += len(block)
        assert pushed - sum(map(len, pieces)) <= 4 * round(rate / 50 + 0.01)
    whole = enhancer.enhance(audio, rate)
    assert whole.shape == audio.shape
    np.testing.assert_allclose(np.concatenate([*pieces, stream.finish()]), whole, atol=1e-5)


def test_channels_are_cleaned_apart_and_twins_once(enhancer, noisy, monkeypatch):
    runs, run = [], chunks.Stream.run
    monkeypatch.setattr(chunks.Stream, "run", lambda self, samples: runs.append(1) or run(self, samples))
    three = enhancer.enhance(np.stack([noisy, noisy[::-1], noisy], axis=1), 48000)
    assert len(runs) == 2
    np.testing.assert_array_equal(three[:, 2], enhancer.enhance(noisy, 48000))
    np.testing.assert_array_equal(three[:, 1], enhancer.enhance(noisy[::-1], 48000))


@pytest.mark.parametrize("length", [1, 2, 2.4, 2.4 + 1 / 8000, 4.4, 7.77])
def test_chunks_cover_the_input_whatever_the_jobs(length, noisy, monkeypatch):
    monkeypatch.setattr(chunks, "CAUSAL_CHUNKS", (2, 1, 0.2, 0.2))
    audio = np.resize(noisy[::6], (round(length * 8000), 1))
    one, four = (tfr_cli.Enhancer(jobs=jobs) for jobs in (1, 4))
    heard, cleaned = map(np.concatenate, zip(*four.blocks(np.array_split(audio, 7), 8000, 1), strict=True))
    np.testing.assert_array_equal(heard, audio)
    np.testing.assert_array_equal(cleaned, one.enhance(audio, 8000))


def test_chunk_joins_cost_nothing_on_real_speech(enhancer, noisy, clean):
    audio, reference = (np.resize(soxr.resample(x, 48000, 16000), 35 * 16000) for x in (noisy, clean))
    stream = enhancer.stream(16000)
    unbroken, chunked = np.concatenate([stream.push(audio), stream.finish()]), enhancer.enhance(audio, 16000)
    join = slice(29 * 16000, 33 * 16000)
    assert snr(unbroken[join], chunked[join]) > snr(reference[join], unbroken[join]) + 6
    assert snr(reference[join], chunked[join]) > snr(reference[join], unbroken[join]) - 0.5


def test_max_attenuation_is_a_limit(noisy):
    hiss = np.random.default_rng(0).normal(0, 0.01, 48000)
    assert 20 * np.log10(tfr_cli.Enhancer(max_attenuation=12).enhance(hiss, 48000).std() / 0.01) == pytest.approx(
        -12, abs=0.5
    )
    np.testing.assert_allclose(tfr_cli.Enhancer(max_attenuation=0).enhance(noisy, 48000), noisy, atol=1e-6)


def test_awkward_samples(enhancer, noisy, caplog):
    assert not enhancer.enhance(np.zeros(9000), 16000).any()
    holed, zeroed = noisy.copy(), noisy.copy()
    holed[[5, 9000]], zeroed[[5, 9000]] = [np.nan, -np.inf], 0
    np.testing.assert_array_equal(enhancer.enhance(holed, 48000), enhancer.enhance(zeroed, 48000))
    assert np.isfinite(enhancer.enhance(noisy * 1e36, 48000)).all()


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        (np.zeros((2, 8000)), 8000, "audio.T"),
        (np.zeros(8000, np.int16), 8000, "floating point"),
        (np.zeros(8000), 7999, "8000 to 384000"),
        (np.zeros((9, 0)), 8000, "1 to 32"),
    ],
)
def test_wrong_arrays_are_refused(enhancer, audio, rate, message):
    with pytest.raises(tfr_cli.AudioError, match=message):
        enhancer.enhance(audio, rate)


def test_a_stream_checks_its_use(enhancer):
    stream = enhancer.stream(16000, channels=2)
    with pytest.raises(tfr_cli.AudioError, match=r"\[samples, 2\]"):
        stream.push(np.zeros(100))
    stream.finish()
    with pytest.raises(tfr_cli.UsageError, match="finished"):
        stream.push(np.zeros((100, 2)))


def test_file_equals_array(enhancer, noisy):
    result = enhancer.enhance_file(NOISY, "out.wav")
    assert (result.status, result.rate, result.seconds) == ("done", 48000, len(noisy) / 48000)
    np.testing.assert_allclose(read_audio(result.output)[0][:, 0], enhancer.enhance(noisy, 48000), atol=0.51 / 32768)
    with pytest.raises(tfr_cli.OutputError, match="exists"):
        enhancer.enhance_file(NOISY, "out.wav")
    with pytest.raises(tfr_cli.UsageError, match="never writes over an input"):
        enhancer.enhance_file("out.wav", "out.wav", overwrite=True)
