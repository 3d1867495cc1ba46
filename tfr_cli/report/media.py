"""Sounds and spectrograms as data URLs, small enough to embed."""

import base64
import io

import av
import numpy as np

from tfr_cli.enhance.stft import Stft
from tfr_cli.models.config import preset

PLAYER_RATE, PLAYER_BITS = 44100, 80000  # MP3, which every browser plays
HEIGHT, RANGE_DB, TOP_HZ = 200, 80, 24000
PALETTE = np.array([[8, 8, 20], [60, 20, 110], [170, 50, 120], [250, 130, 70], [255, 250, 200]])


def data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def sound(samples: np.ndarray, rate: int) -> str:
    file = io.BytesIO()
    with av.open(file, "w", "mp3") as output:
        stream = output.add_stream("libmp3lame", PLAYER_RATE, layout="mono", bit_rate=PLAYER_BITS)
        assert isinstance(stream, av.AudioStream)
        frame = av.AudioFrame.from_ndarray(samples.astype(np.float32)[None], "fltp", "mono")
        frame.rate = rate
        output.mux(stream.encode(frame) + stream.encode(None))
    return data_url("audio/mpeg", file.getvalue())


def levels(samples: np.ndarray, rate: int) -> np.ndarray:
    """Decibels [rows, frames], top row first. Frequency grows as the square of the height, to give speech room."""
    config = preset("tf-refiner-b")  # for its 40 ms window
    stft = Stft(config, rate)
    power = np.abs(stft.analyse(np.pad(samples, (0, stft.hop)))[:, : config.bins(TOP_HZ)]) ** 2
    edges = (np.linspace(0, 1, HEIGHT, endpoint=False) ** 2 * power.shape[1]).astype(int)
    return 10 * np.log10(np.maximum.reduceat(power, edges, axis=1).T[::-1] + 1e-20)


def picture(decibels: np.ndarray, top: float) -> str:
    shade = (decibels - top) / RANGE_DB + 1
    colours = np.stack([np.interp(shade, np.linspace(0, 1, len(PALETTE)), channel) for channel in PALETTE.T], axis=2)
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(colours, np.uint8), "rgb24")
    encoder = av.CodecContext.create("mjpeg", "w")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.width, encoder.height, encoder.pix_fmt, encoder.qmin, encoder.qmax = (
        frame.width,
        frame.height,
        "yuvj420p",
        4,
        4,
    )
    return data_url("image/jpeg", b"".join(map(bytes, encoder.encode(frame) + encoder.encode(None))))
