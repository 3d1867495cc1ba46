import io
import os
import select
import struct
import subprocess

import numpy as np
import pytest
import soundfile
from conftest import COMMAND, NOISY, piped


@pytest.mark.parametrize("stated", [None, 0, 0x7FFFF000, 0xFFFFFFFF])
def test_wav_through_pipes(enhancer, noisy, stated):
    data = NOISY.read_bytes()
    data = data + b"LIST\4\0\0\0INFO" if stated is None else data[:40] + struct.pack("<I", stated) + data[44:]
    done = piped("enhance", "-", "-o", "-", data=data)
    assert done.stderr == b""
    np.testing.assert_allclose(
        soundfile.read(io.BytesIO(done.stdout))[0], enhancer.enhance(noisy, 48000), atol=1 / 32768
    )


@pytest.mark.parametrize(("name", "kind", "scale"), [("s16", "<i2", 32768), ("f32", "<f4", 1)])
def test_stream_equals_enhance(enhancer, noisy, name, kind, scale):
    stereo = np.stack([noisy, noisy[::-1]], axis=1)
    done = piped(
        "stream",
        "--rate",
        "48k",
        "--channels",
        2,
        "--sample-format",
        name,
        data=(stereo * scale).astype(kind).tobytes(),
    )
    got = np.frombuffer(done.stdout, kind).reshape(-1, 2) / scale
    np.testing.assert_allclose(got, enhancer.enhance(stereo, 48000), atol=1 / 32768)


def test_stream_answers_hop_by_hop():
    with subprocess.Popen(
        [*COMMAND, "stream", "--rate", "16000"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as live:
        live.stdin.write(bytes(3 * 640))
        for _ in range(5):
            live.stdin.write(bytes(333))  # a pipe may split a sample
            live.stdin.write(bytes(307))
            assert select.select([live.stdout], [], [], 60)[0]
            assert len(os.read(live.stdout.fileno(), 9999)) == 640
        live.stdin.close()
        assert len(live.stdout.read()) == 3 * 640


@pytest.mark.parametrize("arguments", [["stream", "--rate", "48000"], ["enhance", "-", "-o", "-"]])
def test_a_closed_pipe_ends_quietly(arguments):
    with NOISY.open("rb") as source:
        process = subprocess.Popen([*COMMAND, *arguments], stdin=source, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    with process:
        process.stdout.read(100)
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
