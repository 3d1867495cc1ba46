"""Choosing the container and codec of an output: the input's own, unless an extension asks for another."""

from dataclasses import dataclass
from functools import cache

import av

from tfr_cli.audio import riff
from tfr_cli.audio.reading import Recording
from tfr_cli.audio.tracks import Plain, Track
from tfr_cli.errors import OutputError, UsageError


@dataclass(frozen=True)
class Container:
    muxer: str
    demuxer: str
    codec: str  # used when converting; `le` and `be` stand for PCM at the input's depth
    video: bool = False


CONTAINERS = {
    extension: container
    for extensions, container in {
        "wav wave bwf rf64": Container("wav", "wav", "le"),
        "w64": Container("w64", "w64", "le"),
        "aiff aif aifc": Container("aiff", "aiff", "be"),
        "au snd": Container("au", "au", "be"),
        "caf": Container("caf", "caf", "le"),
        "flac": Container("flac", "flac", "flac"),
        "ogg oga": Container("ogg", "ogg", "vorbis"),
        "opus": Container("ogg", "ogg", "opus"),
        "mp3": Container("mp3", "mp3", "mp3"),
        "mp2": Container("mp2", "mp3", "mp2"),
        "aac": Container("adts", "aac", "aac"),
        "ac3": Container("ac3", "ac3", "ac3"),
        "wma": Container("asf", "asf", "wmav2"),
        "mp4 m4v": Container("mp4", "mov", "aac", video=True),
        "m4a m4b": Container("mp4", "mov", "aac"),
        "mov": Container("mov", "mov", "aac", video=True),
        "mkv": Container("matroska", "matroska", "flac", video=True),
        "mka": Container("matroska", "matroska", "flac"),
        "webm": Container("webm", "matroska", "opus", video=True),
    }.items()
    for extension in extensions.split()
}
ENCODERS = {"mp3": "libmp3lame", "opus": "libopus"}
LOSSY_RATE = 96000  # bit/s for each channel, when the input has no rate to match


@dataclass(frozen=True)
class Encoding:
    """How one track is written: by PyAV with `codec`, or by soundfile if `plain` is set."""

    codec: str = ""
    bit_rate: int | None = None
    plain: tuple[str, str, str] | None = None  # soundfile's format, subtype and byte order


def container_named(extension: str) -> Container:
    name = extension.lower().lstrip(".")
    if name not in CONTAINERS:
        raise UsageError(f"cannot convert to {extension!r}; the formats are {', '.join(sorted(CONTAINERS))}")
    return CONTAINERS[name]


def own_container(recording: Recording) -> Container | None:
    """The container that the file really is, whatever its name says."""
    fitting = [container for container in CONTAINERS.values() if container.demuxer == recording.kind]
    named = CONTAINERS.get(recording.path.suffix.lower()[1:])
    if recording.kind == "mp3":
        return CONTAINERS.get(codec_of(recording.main_track))
    return named if named in fitting else next(iter(fitting), None)


def codec_of(track: Track) -> str:
    return track.stream.codec_context.codec.canonical_name if track.stream else ""


@cache
def can_encode(codec: str) -> bool:
    try:
        return not av.Codec(ENCODERS.get(codec, codec), "w").experimental
    except ValueError:
        return False


def tags_of(recording: Recording) -> dict[str, str]:
    """The file's tags, without those that only describe the old encoding."""
    tags = dict(recording.container.metadata) if recording.container else {}
    stream = recording.main_track.stream
    if stream and recording.kind == "ogg":
        tags |= stream.metadata
    stale = ("encoder", "major_brand", "minor_version", "compatible_brands", "itunsmpb")
    return {key: value for key, value in tags.items() if key.lower() not in stale}


def suits_soundfile(recording: Recording, plain: Plain, pyav_can: bool) -> bool:
    """Only soundfile writes the rarer formats and keeps a plain WAV header plain, but it carries nothing else."""
    stream = recording.main_track.stream
    if plain.format == "OGG" or plain.subtype.startswith("MPEG"):
        return False
    if not pyav_can or recording.container is None or stream is None:
        return True
    if tags_of(recording) or len(recording.container.streams) > 1:
        return False
    if plain.format == "FLAC":  # PyAV has no 8-bit FLAC, and soundfile's empty one has no header
        return plain.subtype == "PCM_S8"
    too_big = plain.format in ("WAV", "WAVEX") and recording.path.stat().st_size > riff.MAX_SIZE - 4096
    own_layout = stream.channels > 2 and plain.format != "WAV"
    return not (too_big or own_layout)


def bit_rate_of(recording: Recording, track: Track) -> int:
    if track.stream is None or track.bits or codec_of(track).startswith(("pcm_", "adpcm_", "gsm")):
        return min(LOSSY_RATE, 3 * track.rate) * track.channels
    assert recording.container
    alone = recording.container.bit_rate if len(recording.container.streams) == 1 else None
    return track.stream.bit_rate or alone or LOSSY_RATE * track.channels


def pcm(track: Track, order: str) -> str:
    return f"pcm_{'f' if track.is_float else 's'}{max(16, track.bits or 16)}{order}"


def choose(recording: Recording, track: Track, container: Container | None, in_kind: bool) -> Encoding:
    codec, plain = codec_of(track), recording.plain
    if in_kind and plain and suits_soundfile(recording, plain, can_encode(codec) and container is not None):
        return Encoding(plain=(plain.format, plain.subtype, plain.endian))
    if container is None:
        raise OutputError("tfr cannot write this kind of file; choose another with --format")
    if not in_kind or not (can_encode(codec) or codec == "vorbis"):
        if in_kind:
            recording.notes.append(f"there is no {codec} encoder, so the output has another codec")
        codec = pcm(track, container.codec) if container.codec in ("le", "be") else container.codec
    if codec == "vorbis":  # PyAV's wheels have no usable Vorbis encoder
        return Encoding(codec, bit_rate_of(recording, track), ("OGG", "VORBIS", "FILE"))
    encoder = av.Codec(ENCODERS.get(codec, codec), "w")
    if track.rate not in (encoder.audio_rates or [track.rate]):
        raise OutputError(f"{codec} cannot hold audio at {track.rate} Hz, and tfr never resamples")
    lossy = encoder.lossy and not codec.startswith(("pcm_", "adpcm_"))
    return Encoding(encoder.name, bit_rate_of(recording, track) if lossy else None)
