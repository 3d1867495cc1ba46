"""What the two libraries say a recording holds, and which of them decodes it."""

import re
from dataclasses import dataclass
from pathlib import Path

import av
import soundfile

from tfr_cli.audio.samples import PLAIN_BITS
from tfr_cli.errors import AudioError

# PyAV copes better with damage and wrong headers; in the other codecs that both know, it misreads libsndfile's files.
COMMON_SUBTYPES = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW", "VORBIS", "OPUS", "MPEG")
# libsndfile reports a cut only in its log.
CUT_SHORT = re.compile(r"Junk after the last page|(?:data|riff|SSND|Data Size) +: \d{1,9} \(should be")


@dataclass(frozen=True)
class Plain:
    """A file as soundfile sees it."""

    format: str
    subtype: str
    endian: str
    samplerate: int
    channels: int
    frames: int
    truncated: bool


def describe_plain(path: Path) -> Plain | None:
    try:
        with path.open("rb") as raw, soundfile.SoundFile(raw) as file:
            cut = bool(CUT_SHORT.search(file.extra_info))
            return Plain(file.format, file.subtype, file.endian, file.samplerate, file.channels, file.frames, cut)
    except (soundfile.SoundFileError, TypeError):  # a TypeError asks for the rate of a .raw file
        return None


@dataclass(frozen=True)
class Track:
    """One audio stream of a recording."""

    rate: int
    channels: int
    seconds: float | None  # as the header states it
    bits: int | None  # of lossless audio
    is_float: bool = False
    stream: av.AudioStream | None = None  # None if PyAV cannot read it
    plain: bool = True  # whether soundfile decodes it


def describe(stream: av.AudioStream, plain: Plain | None) -> Track:
    context = stream.codec_context
    if context is None or context.format is None:
        raise AudioError("its audio is damaged, or in a codec that cannot be decoded")
    bits = None
    if context.codec.lossless and not context.codec.lossy:
        # 24-bit audio is decoded to 32, and FLAC and ALAC hold no more than 24.
        wide = any(size in context.name for size in ("32", "64"))
        bits = context.format.bits if wide else min(24, context.format.bits)
        bits = 8 if plain and plain.subtype == "PCM_S8" else bits
    seconds = None
    if stream.duration and stream.time_base:
        seconds = float(stream.duration * stream.time_base)
    elif duration := stream.container.duration:  # type: ignore[attr-defined]
        seconds = duration / av.time_base
    if plain and plain.subtype == "OPUS" and plain.samplerate < context.rate and context.channels <= 2:
        return Track(plain.samplerate, context.channels, seconds, None, stream=stream)  # PyAV would give 48 kHz
    rare = plain is not None and not plain.subtype.startswith(COMMON_SUBTYPES)
    return Track(context.rate, context.channels, seconds, bits, context.name.startswith("pcm_f"), stream, rare)


def describe_tracks(container: av.container.InputContainer | None, plain: Plain | None) -> list[Track]:
    streams = container.streams.audio if container else ()
    if plain and not (streams and streams[0].codec_context and streams[0].codec_context.format):
        return [
            Track(plain.samplerate, plain.channels, plain.frames / plain.samplerate, PLAIN_BITS.get(plain.subtype, 16))
        ]
    if not streams:
        raise AudioError("it has no audio track" if container else "not audio that tfr can read, or damaged")
    return [describe(stream, plain) for stream in streams]
