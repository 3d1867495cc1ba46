"""Reading any recording, block by block. PyAV decodes what it can, and soundfile the rest."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import av
import numpy as np
import soundfile

from tfr_cli.audio import riff
from tfr_cli.audio.files import STANDARD
from tfr_cli.audio.samples import check_limits, make_finite
from tfr_cli.audio.tracks import Plain, Track, describe_plain, describe_tracks
from tfr_cli.errors import AudioError

BLOCK_SAMPLES = 1 << 16
GAP_SECONDS = 0.04  # a longer jump in the timestamps is a gap, not rounding
MAX_GAP_SECONDS = 3600
MAX_PADDING = 2048  # samples
# For a WAV header that cannot be trusted. Allowed to seek, FFmpeg would comb the audio for further chunks.
TO_THE_END = {"ignore_length": "1", "seekable": "0"}
# No playlists: a file must not be able to make tfr open other files or the network.
DEMUXERS = (
    "wav,w64,aiff,au,caf,flac,ogg,mp3,aac,ac3,eac3,asf,mov,matroska,avi,mpegts,mpeg,flv,voc,nistsphere,ircam,wv,ape,amr"
)


def open_media(source: Path | riff.Pipe, **options: str) -> av.container.InputContainer:
    """Tags that are not UTF-8 pass through as the bytes that they were."""
    options |= {"protocol_whitelist": "file", "format_whitelist": DEMUXERS}
    options["max_probe_packets"] = "1"  # or FFmpeg spends 10 ms on each WAV file, looking for other codecs inside
    url: Any = f"file:{source}" if isinstance(source, Path) else source
    return av.open(url, "r", options=options, metadata_errors="surrogateescape")


def without_padding(blocks: Iterator[np.ndarray], length: int) -> Iterator[np.ndarray]:
    """Stop at the stated length, if no more follows than a decoder adds to fill its last packet."""
    excess: list[np.ndarray] = []
    for block in blocks:
        wanted, rest = np.split(block, [length])
        length, excess = length - len(wanted), [*excess, rest] if len(rest) else excess
        yield wanted
        if sum(map(len, excess)) >= MAX_PADDING:
            yield from chain(excess, blocks)
            return


@dataclass
class Recording:
    """An open file or pipe. `notes` gathers what was wrong with it, as it is read."""

    path: Path
    container: av.container.InputContainer | None
    plain: Plain | None
    tracks: list[Track]
    options: dict[str, str]
    notes: list[str] = field(default_factory=list)
    starts: dict[int, float] = field(default_factory=dict)  # the time of each stream's first sample, once read

    @property
    def is_pipe(self) -> bool:
        return self.path == STANDARD or not self.path.is_file()

    @property
    def kind(self) -> str:
        """FFmpeg's name for the container."""
        return self.container.format.name.split(",")[0] if self.container else ""

    @property
    def main_track(self) -> Track:
        default = av.stream.Disposition.default
        return next((t for t in self.tracks if t.stream and t.stream.disposition & default), self.tracks[0])

    def blocks(self, track: Track) -> Iterator[np.ndarray]:
        """Yield a track as finite float32 [samples, channels]."""
        bad = 0
        source = self.decode(track, track.stream) if track.stream and not track.plain else self.read_plain()
        if self.kind == "mov" and track.seconds and not track.bits:
            source = without_padding(source, round(track.seconds * track.rate))
        for raw in source:
            block, count = make_finite(raw)
            bad += count
            yield block
        if bad:
            self.notes.append(f"{bad} samples were not finite numbers, and count as zero")

    def read_plain(self) -> Iterator[np.ndarray]:
        with self.path.open("rb") as raw, soundfile.SoundFile(raw) as file:
            while len(block := file.read(BLOCK_SAMPLES, "float32", always_2d=True)):
                yield block
        if self.plain and self.plain.truncated:
            self.notes.append("truncated: the audio ends sooner than it should")

    def frames(self, stream: av.AudioStream) -> Iterator[av.AudioFrame | None]:
        """Yield a stream's decoded frames, and None for each packet that cannot be decoded."""
        assert self.container
        again = len(self.tracks) > 1 and not self.is_pipe  # each track is a pass of its own over the file
        container = open_media(self.path, **self.options) if again else self.container
        try:
            for packet in container.demux(container.streams[stream.index]):
                try:
                    yield from packet.decode()  # type: ignore[misc]
                except av.FFmpegError:
                    yield None
        except (av.InvalidDataError, av.EOFError):
            yield None
        finally:
            if again:
                container.close()

    def decode(self, track: Track, stream: av.AudioStream) -> Iterator[np.ndarray]:
        fed, damaged = 0, 0
        convert = av.AudioResampler("flt", frame_size=BLOCK_SAMPLES)  # the sample type only; the rate stays
        timed = self.kind in ("mov", "matroska", "avi", "mpegts", "mpeg", "flv")

        def arrays(frame: av.AudioFrame | None) -> Iterator[np.ndarray]:
            for converted in convert.resample(frame):
                yield converted.to_ndarray().reshape(-1, track.channels)

        for frame in self.frames(stream):
            if frame is None:
                damaged += 1
                continue
            if (frame.rate, frame.layout.nb_channels) != (track.rate, track.channels):
                raise AudioError(f"its sample rate or channel count changes at {fed / track.rate:.1f} s")
            if frame.time is not None:
                gap = frame.time - self.starts.setdefault(stream.index, frame.time) - fed / track.rate
                if (timed or damaged) and GAP_SECONDS < gap < MAX_GAP_SECONDS:  # silence keeps what follows in sync
                    yield from arrays(None)
                    convert, missing = av.AudioResampler("flt", frame_size=BLOCK_SAMPLES), round(gap * track.rate)
                    for start in range(0, missing, BLOCK_SAMPLES):
                        yield np.zeros((min(BLOCK_SAMPLES, missing - start), track.channels), np.float32)
                    fed += missing
            fed, frame.pts = fed + frame.samples, None
            yield from arrays(frame)
        yield from arrays(None)
        self.judge(track, stream, fed, damaged)

    def judge(self, track: Track, stream: av.AudioStream, samples: int, damaged: int) -> None:
        """Note a track that turned out shorter than stated, or damaged."""
        seconds = samples / track.rate
        if self.kind == "wav" and not self.is_pipe and riff.chunks(self.path):
            short = riff.missing_bytes(self.path) > 0
        elif self.kind == "ogg" and self.plain:
            short = self.plain.truncated
        else:
            # A raw stream's length is only a guess from its bitrate, and a video's picture may outlast its sound.
            # An MP3 states its length in the same header that gives it a start time.
            guessed = self.kind in ("aac", "ac3", "eac3", "amr") or (self.kind == "mp3" and not stream.start_time)
            stated = not guessed and track.seconds
            short = bool(stated and seconds < stated - (1 if self.kind == "matroska" else 0.2))
        if self.plain and self.plain.format in ("AU", "RF64", "W64"):  # FFmpeg takes their length from the file's
            short |= self.plain.truncated
        if not samples and (damaged or short):
            raise AudioError("none of its audio can be decoded")
        if short:
            self.notes.append(f"truncated: the audio ends at {seconds:.2f} s, sooner than it should")
        elif damaged:
            self.notes.append(f"damaged or truncated: {damaged} packets could not be decoded")


@contextmanager
def open_recording(path: Path) -> Iterator[Recording]:
    """Open a file, or a pipe. Raises `AudioError` with the cause, and without the file's name."""
    with ExitStack() as stack:
        container, pipe, plain = None, None, None
        try:
            if path == STANDARD or path.is_fifo():
                pipe = riff.Pipe(sys.stdin.buffer if path == STANDARD else stack.enter_context(path.open("rb")))
            elif not path.stat().st_size:
                raise AudioError("the file is empty")
            options = TO_THE_END if (pipe.endless if pipe else riff.missing_bytes(path) < 0) else {}
            with suppress(av.FFmpegError):
                container = stack.enter_context(open_media(pipe or path, **options))
        except OSError as error:
            raise AudioError(error.strerror) from error
        # libsndfile's MP3 decoder writes its doubts to stderr, so it is not asked about what PyAV found to be MP3.
        if not pipe and (container is None or container.format.name != "mp3"):
            plain = describe_plain(path)
        tracks = describe_tracks(container, plain)
        for track in tracks:
            check_limits(track.rate, track.channels)
        yield Recording(path, container, plain, tracks, options)


def read_audio(path: Path) -> tuple[np.ndarray, int]:
    """A whole recording as float32 [samples, channels], and its rate."""
    with open_recording(path) as recording:
        track = recording.main_track
        return np.concatenate([np.zeros((0, track.channels), np.float32), *recording.blocks(track)]), track.rate
