"""Writing a recording's new audio together with everything else that it held: tags, cover art, picture, chapters."""

import base64
import heapq
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import av

from tfr_cli.audio import riff
from tfr_cli.audio.encoders import Encoder, MediaEncoder, PlainEncoder, create_media
from tfr_cli.audio.files import STANDARD, atomic, scratch
from tfr_cli.audio.formats import Container, choose, container_named, own_container, tags_of
from tfr_cli.audio.reading import Recording, open_media
from tfr_cli.audio.tracks import Track
from tfr_cli.errors import OutputError

WITH_COVERS = ("mp3", "flac", "mp4", "aiff", "matroska")
WITH_OWN_TAGS = ("mp3", "flac", "ogg", "mov", "asf", "aiff")
FRONT_COVER = 3


def is_cover(stream: av.stream.Stream) -> bool:
    return bool(stream.disposition & av.stream.Disposition.attached_pic)


def covers(recording: Recording) -> list[av.Packet]:
    if recording.is_pipe or not recording.container or not any(map(is_cover, recording.container.streams)):
        return []
    with open_media(recording.path) as source:
        wanted = [stream for stream in source.streams if is_cover(stream)]
        return [packet for packet, _ in zip(source.demux(wanted), wanted, strict=False) if packet.size]


def picture_comment(cover: av.Packet, codec: str) -> str:
    """Ogg keeps a cover in a tag: FLAC's picture block, in base64."""
    mime = f"image/{codec.replace('mjpeg', 'jpeg')}".encode()
    head = struct.pack(f">2I{len(mime)}s6I", FRONT_COVER, len(mime), mime, 0, 0, 0, 0, 0, cover.size)
    return base64.b64encode(head + bytes(cover)).decode()


def muxer_options(container: Container, tags: dict[str, str]) -> dict[str, str]:
    muxer = container.muxer
    if muxer == "mp4" and not container.video:
        return {"brand": "M4A "}
    if muxer == "wav":
        return {"rf64": "auto", "write_bext": str(int("time_reference" in tags))}
    if muxer in ("mov", "mp4") and any("." in key for key in tags):  # a phone's com.apple.* and com.android.* keys
        return {"movflags": "use_metadata_tags"}
    return {"write_id3v2": "1"} if tags and muxer in ("aiff", "adts") else {}


def copy_stream(
    output: av.container.OutputContainer, stream: av.stream.Stream, like: av.stream.Stream
) -> av.stream.Stream:
    copy = output.add_stream_from_template(stream, opaque=True)
    copy.metadata.update(like.metadata)
    copy.disposition = like.disposition
    return copy


def timeline(
    packets: Iterator[av.Packet], targets: dict[int, av.stream.Stream], shift: float
) -> Iterator[tuple[float, av.Packet]]:
    """Packets, moved in time and addressed to their new streams, each with the time by which to interleave it."""
    with suppress(av.InvalidDataError, av.EOFError):  # a truncated file, which reading has reported
        for packet in packets:
            if packet.size and packet.time_base:
                ticks = round(Fraction(shift) / packet.time_base)
                packet.pts, packet.dts = (None if time is None else time + ticks for time in (packet.pts, packet.dts))
                packet.stream = targets[packet.stream.index]
                yield float((packet.dts or packet.pts or 0) * packet.time_base), packet


class Output:
    """The file that a recording becomes. `tracks` lists those that it takes; write each with `encoder`."""

    def __init__(
        self, recording: Recording, path: Path, extension: str | None, audio_only: bool, stack: ExitStack
    ) -> None:
        self.recording, self.path, self.stack = recording, path, stack
        own = own_container(recording)
        self.container: Container | None = container_named(extension) if extension else own
        self.in_kind = self.container == own
        streams = recording.container.streams if recording.container and not recording.is_pipe else ()
        others = [stream for stream in streams if stream.type != "audio" and not is_cover(stream)]
        whole = not audio_only and not recording.is_pipe and self.container and (self.in_kind or self.container.video)
        self.tracks = recording.tracks if whole else [recording.main_track]
        if len(self.tracks) < len(recording.tracks) and not audio_only:
            recording.notes.append(f"the output holds one of its {len(recording.tracks)} audio tracks")
        self.others = others if whole else []
        self.encodings = [choose(recording, track, self.container, self.in_kind) for track in self.tracks]
        # Tracks that must join others, or that soundfile encodes for another container, are written apart first.
        self.apart = len(self.tracks) > 1 or self.others or any(e.plain and e.codec for e in self.encodings)
        self.parts: list[Path] = []

    def open_container(self) -> av.container.OutputContainer:
        assert self.container
        tags = tags_of(self.recording)
        output = create_media(self.path, self.container.muxer, muxer_options(self.container, tags))
        output.metadata.update(tags)
        if self.container.muxer == "wav" and "time_reference" in tags:  # FFmpeg writes these under other names
            names = {
                "comment": "description",
                "encoded_by": "originator",
                "date": "origination_date",
                "creation_time": "origination_time",
            }
            output.metadata.update({new: tags[old] for old, new in names.items() if old in tags})
        if self.recording.container:
            output.set_chapters(self.recording.container.chapters())
        return output

    def add_covers(self, output: av.container.OutputContainer) -> list[av.Packet]:
        """Add a stream for each cover, and return the packets to write once all streams are there."""
        assert self.container
        packets = covers(self.recording)
        streams = [s for s in self.recording.container.streams if is_cover(s)] if self.recording.container else []
        if packets and self.container.muxer == "ogg":
            output.metadata["METADATA_BLOCK_PICTURE"] = picture_comment(packets[0], streams[0].codec_context.name)
        if self.container.muxer not in WITH_COVERS:
            return []
        for packet, stream in zip(packets, streams, strict=False):
            if self.container.muxer == "matroska":
                kind = stream.codec_context.name.replace("mjpeg", "jpeg")
                output.add_attachment(stream.metadata.get("filename", f"cover.{kind}"), f"image/{kind}", bytes(packet))
            else:
                packet.stream, packet.pts, packet.dts = copy_stream(output, stream, stream), 0, 0
        return [] if self.container.muxer == "matroska" else packets

    def encoder(self, track: Track) -> Encoder:
        encoding, path = self.encodings[self.tracks.index(track)], self.path
        if self.apart:
            path = self.stack.enter_context(scratch(Path("tfr") if path == STANDARD else path))
            self.parts.append(path)
        if encoding.plain:
            plain = PlainEncoder(path, track, encoding)
            self.stack.callback(close_quietly, plain)
            return plain
        assert self.container
        output = create_media(path, self.container.muxer, {}) if self.apart else self.open_container()
        self.stack.callback(close_quietly, output)
        encoder = MediaEncoder(output, track, encoding)
        if not self.apart:
            if track.stream and self.in_kind and self.container.muxer != "ogg":
                encoder.stream.metadata.update(track.stream.metadata)
            output.mux(self.add_covers(output))
        return encoder

    def join(self) -> None:
        """Interleave the new tracks with the streams that are copied untouched, in their old order."""
        recording, stack = self.recording, self.stack
        output = self.open_container()
        stack.callback(close_quietly, output)
        new = {
            track.stream.index if track.stream else 0: (track, part)
            for track, part in zip(self.tracks, self.parts, strict=True)
        }
        copied, lines = {}, []
        for index in sorted([*new, *(stream.index for stream in self.others)]):
            if index in new:
                track, part = new[index]
                source = stack.enter_context(open_media(part))
                stream = source.streams[0]
                target = copy_stream(
                    output, stream, track.stream if track.stream and recording.kind != "ogg" else stream
                )
                start = recording.starts.get(index, 0) if self.others or len(new) > 1 else 0
                lines.append(timeline(source.demux(), {0: target}, start))
                continue
            assert recording.container
            stream = recording.container.streams[index]
            if stream.type == "data":  # the muxer makes chapter and timecode tracks anew
                if stream.name not in (None, "bin_data", "none"):
                    recording.notes.append(f"its data track ({stream.name}) cannot be copied")
                continue
            try:
                copied[index] = copy_stream(output, stream, stream)
            except ValueError as error:
                raise OutputError(f"its {stream.type} track cannot be copied into this container") from error
        if copied:
            source = stack.enter_context(open_media(recording.path))
            lines.append(timeline(source.demux([source.streams[index] for index in copied]), copied, 0))
        output.mux(self.add_covers(output))
        for _, packet in heapq.merge(*lines, key=lambda timed: timed[0]):
            output.mux(packet)
        output.start_encoding()
        output.close()

    def finish(self) -> None:
        if self.apart:
            self.join()
        recording = self.recording
        if not self.in_kind or self.path == STANDARD or recording.is_pipe:
            return
        if recording.kind == "wav":
            riff.carry_chunks(recording.path, self.path)
        elif recording.kind in WITH_OWN_TAGS and self.container and not self.container.video:
            from tfr_cli.audio.tags import copy_tags

            copy_tags(recording.path, self.path)


def close_quietly(file: Encoder | av.container.OutputContainer) -> None:
    """After a failure, whose own error is the one to report."""
    with suppress(av.FFmpegError, OSError, RuntimeError):
        file.close()


@contextmanager
def open_output(recording: Recording, path: Path, extension: str | None, audio_only: bool = False) -> Iterator[Output]:
    """The file appears at `path` only once it is whole. `extension` converts; None keeps the input's kind."""
    with ExitStack() as stack:
        target = path if path == STANDARD else stack.enter_context(atomic(path))
        output = Output(recording, target, extension, audio_only, stack)
        yield output
        output.finish()
        if path != STANDARD and not recording.is_pipe:
            with suppress(PermissionError):  # some file systems have no permissions to set
                # As with cp, the copy of a private recording is private.
                target.chmod(target.stat().st_mode & (recording.path.stat().st_mode | 0o600))
