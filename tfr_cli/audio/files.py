"""Finding recordings, and putting files in place whole or not at all."""

import os
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from tfr_cli.errors import AudioError

EXTENSIONS = frozenset(
    {".wav", ".wave", ".bwf", ".rf64", ".w64", ".aif", ".aiff", ".aifc", ".au", ".snd", ".caf", ".flac", ".ogg"}
    | {".oga", ".opus", ".mp3", ".mp2", ".sph", ".nist", ".voc", ".ircam", ".sf", ".paf", ".pvf", ".avr", ".8svx"}
    | {".m4a", ".m4b", ".aac", ".ac3", ".wma", ".mka", ".mp4", ".m4v", ".mov", ".mkv", ".webm"}
)
SUFFIX = "_enhanced"
STANDARD = Path("-")  # standard input or output


def find_audio(folder: Path) -> list[Path]:
    """List the recordings below a folder by their extension, without the `._` files that macOS leaves."""

    def refuse(error: OSError) -> None:
        raise AudioError(f"{error.filename}: {error.strerror}")

    return sorted(
        Path(parent, name)
        for parent, _, names in os.walk(folder, onerror=refuse)
        for name in names
        if os.path.splitext(name)[1].lower() in EXTENSIONS and not name.startswith("._")
    )


def partial_prefix(path: Path) -> str:
    return f".tfr-{zlib.crc32(os.fsencode(path.name)):08x}"


@contextmanager
def scratch(path: Path) -> Iterator[Path]:
    """Yield a hidden path beside `path`, and remove whatever is left there afterwards."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{partial_prefix(path)}.{os.urandom(6).hex()}.partial")
    try:
        yield partial
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write to. It takes the name `path` only if the block ends well."""
    path = Path(os.path.realpath(path))  # through a link, not over it
    with scratch(path) as partial:
        yield partial
        partial.replace(path)


def sweep(finished: Collection[Path]) -> None:
    """Remove what killed processes left of files that have since been finished."""
    prefixes = {path.with_name(partial_prefix(path)) for path in finished}
    for folder in {path.parent for path in finished}:
        for partial in folder.glob(".tfr-*.partial"):
            if partial.with_suffix("").with_suffix("") in prefixes:
                partial.unlink(missing_ok=True)
