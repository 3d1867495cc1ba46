"""The two things about WAV files that neither library does: doubting a header, and keeping unknown chunks."""

import os
import re
import struct
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

MAX_SIZE = 2**32 - 1
PLACEHOLDER = 0x7FF00000  # writers that cannot seek back state a size of about 2 or 4 GB
SLACK = 1024  # bytes of padding or stray tags that may follow the last chunk
MAX_CHUNKS = 1000
HEAD_BYTES = 8192
# These describe the samples or pad the file, so the new file has its own.
OWN_CHUNKS = {b"fmt ", b"data", b"fact", b"PEAK", b"levl", b"MD5 ", b"JUNK", b"junk", b"FLLR", b"PAD ", b"ds64"}


@dataclass(frozen=True)
class Chunk:
    name: bytes  # a LIST has its type appended
    start: int
    size: int

    @property
    def end(self) -> int:
        return self.start + 8 + self.size + self.size % 2


def walk(file: BinaryIO) -> list[Chunk]:
    """The chunks of a little-endian RIFF file, as far as they make sense. RF64 and RIFX give none."""
    found: list[Chunk] = []
    length, _ = file.seek(0, os.SEEK_END), file.seek(0)
    if file.read(12)[:4] != b"RIFF":
        return []
    while len(head := file.read(12)) >= 8 and len(found) < MAX_CHUNKS:
        name, size = struct.unpack_from("<4sI", head)
        chunk = Chunk(name + head[8:] if name == b"LIST" else name, file.tell() - len(head), size)
        if not (name == b"data" or chunk.end <= length + 1) or not re.fullmatch(rb"[\w ]+", name):
            break
        found.append(chunk)
        file.seek(chunk.end)
    return found


def chunks(path: Path) -> list[Chunk]:
    with path.open("rb") as file:
        return walk(file)


class Pipe:
    """A pipe whose header has been looked at, and is then read again."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, self.head = file, BytesIO(file.read(HEAD_BYTES))
        self.endless = any(chunk.name == b"data" and chunk.size >= PLACEHOLDER for chunk in walk(self.head))
        self.head.seek(0)

    def read(self, size: int) -> bytes:
        return self.head.read(size) or self.file.read(size)


def missing_bytes(path: Path) -> int:
    """How much more audio the header promises than the file holds. Negative if audio goes on past its stated end."""
    found = chunks(path)
    if not found or found[-1].name != b"data":
        return 0
    data, length = found[-1], path.stat().st_size
    missing = data.start + 8 + data.size - length
    if missing > 0:
        return missing if data.size < PLACEHOLDER else 0
    with path.open("rb") as file:
        file.seek(data.end)
        tagged = file.read(3) in (b"ID3", b"id3")
    return missing if (missing < -SLACK or not data.size) and not tagged else 0


def carry_chunks(source: Path, target: Path) -> None:
    """Append the chunks that the target lacks, such as iXML, markers and ID3. They still hold: no sample moved."""
    present = {chunk.name for chunk in chunks(target)}
    wanted = [chunk for chunk in chunks(source) if chunk.name not in present | OWN_CHUNKS]
    if not present or not wanted or target.stat().st_size + sum(c.end - c.start for c in wanted) > MAX_SIZE:
        return
    with source.open("rb") as old, target.open("r+b") as new:
        new.write(bytes(new.seek(0, os.SEEK_END) % 2))
        for chunk in wanted:
            old.seek(chunk.start)
            new.write(old.read(8 + chunk.size) + bytes(chunk.size % 2))
        size = new.tell() - 8
        new.seek(4)
        new.write(struct.pack("<I", size))
