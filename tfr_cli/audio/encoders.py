"""Writing one track to one file, block by block."""

import sys
from fractions import Fraction
from pathlib import Path
from typing import Any, Protocol

import av
import numpy as np
import soundfile

from tfr_cli.audio.files import STANDARD
from tfr_cli.audio.formats import Encoding
from tfr_cli.audio.reading import BLOCK_SAMPLES
from tfr_cli.audio.samples import PLAIN_BITS, to_integers
from tfr_cli.audio.tracks import Track
from tfr_cli.errors import OutputError

# For containers that cannot record it: the samples by which a round trip is late, and those that the encoder keeps.
UNRECORDED_DELAY = {
    ("adts", "aac"): (1024, 0),
    ("mp2", "mp2"): (481, 481),
    ("ac3", "ac3"): (256, 256),
    ("wav", "libmp3lame"): (1105, 0),
}
# Vorbis takes a quality, not a bitrate: bit/s for one channel at 44.1 kHz, at qualities 0 to 1.
VORBIS_RATES = (48000, 60000, 70000, 80000, 86000, 96000, 110000, 120000, 140000, 160000, 240000)
FFMPEG_TO_VORBIS = {
    3: [0, 2, 1],
    5: [0, 2, 1, 3, 4],
    6: [0, 2, 1, 4, 5, 3],
    7: [0, 2, 1, 5, 6, 4, 3],
    8: [0, 2, 1, 6, 7, 4, 5, 3],
}


class Encoder(Protocol):
    def write(self, block: np.ndarray) -> None: ...

    def finish(self) -> None: ...

    def close(self) -> None: ...


class PlainEncoder:
    """Through soundfile."""

    def __init__(self, path: Path, track: Track, encoding: Encoding) -> None:
        assert encoding.plain
        container, self.subtype, endian = encoding.plain
        self.order: list[int] | slice = slice(None)
        level = None
        if encoding.bit_rate:
            self.order = FFMPEG_TO_VORBIS.get(track.channels, self.order)
            # Stereo shares much, and a narrower band needs fewer bits.
            usual = encoding.bit_rate / track.channels**0.6 * (44100 / min(track.rate, 44100)) ** 0.65
            level = 1 - float(np.interp(usual, VORBIS_RATES, np.linspace(0, 1, len(VORBIS_RATES))))
        self.raw = path.open("w+b")
        self.file = soundfile.SoundFile(
            self.raw.fileno(), "w", track.rate, track.channels, self.subtype, endian, container, False, level
        )

    def write(self, block: np.ndarray) -> None:
        # libsndfile's Vorbis encoder overflows the stack on long blocks.
        for start in range(0, len(block), BLOCK_SAMPLES):
            part = block[start : start + BLOCK_SAMPLES, self.order]
            floating = self.subtype in ("FLOAT", "DOUBLE", "VORBIS")
            try:
                self.file.write(part if floating else to_integers(part, PLAIN_BITS.get(self.subtype, 16)))
            except (soundfile.SoundFileError, AssertionError) as error:  # soundfile asserts on a short write
                raise OutputError("the output cannot be written to its end; the disk may be full") from error

    def finish(self) -> None:
        self.file.close()

    def close(self) -> None:
        with self.raw:
            self.file.close()


def create_media(path: Path, muxer: str, options: dict[str, str]) -> av.container.OutputContainer:
    target: Any = sys.stdout.buffer if path == STANDARD else f"file:{path}"
    return av.open(target, "w", muxer, container_options=options, metadata_errors="surrogateescape")


class MediaEncoder:
    """Through PyAV, into a container that the caller has opened."""

    def __init__(self, output: av.container.OutputContainer, track: Track, encoding: Encoding) -> None:
        self.output, self.track, self.position = output, track, 0
        self.layout = track.stream.layout if track.stream else av.AudioLayout(f"{track.channels}c")
        if self.layout.name.endswith("channels") and (track.channels <= 2 or not encoding.codec.startswith("pcm")):
            self.layout = av.AudioLayout(f"{track.channels}c")  # the usual layout for so many channels
        stream = output.add_stream(encoding.codec, track.rate, layout=self.layout)
        assert isinstance(stream, av.AudioStream)
        self.stream, offered = stream, [sample.name for sample in stream.codec.audio_formats or ()]
        if encoding.bit_rate:
            stream.bit_rate = encoding.bit_rate
        self.bits = None if encoding.bit_rate or encoding.codec.startswith("pcm_f") else track.bits or 16
        if self.bits and encoding.codec in ("flac", "alac"):
            self.bits = min(self.bits, 24)
        wanted = "flt" if self.bits is None else "s16" if self.bits <= 16 else "s32"
        self.sample_format = wanted
        stream.format = next((name for name in offered if name.startswith(wanted)), offered[0])
        self.late, self.unflushed = UNRECORDED_DELAY.get((output.format.name, encoding.codec), (0, 0))
        # FFmpeg's WMA decoder drops one frame more than its encoder adds.
        wma_frame = 512 if track.rate <= 16000 else 1024 if track.rate <= 22050 else 2048
        self.lead = wma_frame if encoding.codec == "wmav2" else 0

    def write(self, block: np.ndarray) -> None:
        if self.lead:
            block, self.lead = np.pad(block, ((self.lead, 0), (0, 0))), 0
        block, self.late = block[self.late :], max(0, self.late - len(block))
        for start in range(0, len(block), BLOCK_SAMPLES):
            part = block[start : start + BLOCK_SAMPLES]
            samples = part if self.bits is None else to_integers(part, min(32, self.bits))
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), self.sample_format, self.layout)
            frame.rate, frame.time_base, frame.pts = self.track.rate, Fraction(1, self.track.rate), self.position
            self.position += len(part)
            self.output.mux(self.stream.encode(frame))

    def finish(self) -> None:
        self.write(np.zeros((self.unflushed, self.track.channels), np.float32))
        self.output.start_encoding()  # a file with no samples still needs its header
        self.output.mux(self.stream.encode(None))
        self.output.close()

    def close(self) -> None:
        self.output.close()
