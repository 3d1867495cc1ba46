"""From the paths on a command line to a list of jobs, refusing any plan that could harm a file."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfr_cli.audio.files import STANDARD, SUFFIX, find_audio
from tfr_cli.audio.formats import container_named
from tfr_cli.enhance.jobs import Job
from tfr_cli.errors import UsageError, warn


def beside(source: Path) -> Path:
    return source.with_name(source.stem + SUFFIX + source.suffix)


def identity(path: Path) -> object:
    """Equal for two names of one file, by way of any link, and for two names that will be one file."""
    try:
        status = os.fstat(0) if path == STANDARD else path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def refuse_clashes(jobs: Sequence[Job], others: Sequence[Path] = ()) -> None:
    """Refuse outputs that are inputs, or each other. `others` are further files that will be written."""
    sources = {identity(job.source): job.source for job in jobs}
    taken: dict[object, str] = {}
    targets = [(path, str(job.source)) for job in jobs for path in job.targets]
    for path, origin in targets + [(path, "the report") for path in others]:
        key = STANDARD if path == STANDARD else identity(path)
        if key in sources:
            raise UsageError(f"the output {path} is the input {sources[key]}; tfr never writes over an input")
        if key in taken:
            raise UsageError(f"{taken[key]} and {origin} would both be written to {path}")
        taken[key] = origin


def gather(inputs: Sequence[Path], destinations: Sequence[Path]) -> Iterator[tuple[Path, Path, bool]]:
    """Yield each input file, its name below an output folder, and whether a walk found it."""
    for given in inputs:
        if given == STANDARD or not given.is_dir():
            yield given, Path(given.name), False
            continue
        root = given.resolve()
        inner = [path.relative_to(root) for path in map(Path.resolve, destinations) if root in path.parents]
        names = [path.relative_to(given) for path in find_audio(given)]
        if not names:
            warn(f"{given}: no audio files in this folder")
        yield from ((given / name, name, True) for name in names if not any(map(name.is_relative_to, inner)))


def is_folder(destination: str, inputs: Sequence[Path]) -> bool:
    path = Path(destination)
    if len(inputs) > 1 or inputs[0].is_dir():
        if path == STANDARD or path.is_file():
            raise UsageError(f"{destination} must be a folder, since there are several files to write")
        return True
    return path != STANDARD and (
        path.is_dir() or destination.endswith(("/", os.sep)) or not (path.suffix or path.exists())
    )


def plan(
    inputs: Sequence[Path], output: str | None, removed: str | None, extension: str | None, overwrite: bool
) -> list[Job]:
    extension = extension and "." + extension.lower().lstrip(".")
    if extension:
        container_named(extension)
    if STANDARD in inputs and (len(inputs) > 1 or not output or is_folder(output, inputs)):
        raise UsageError("standard input must be the only input, with -o FILE or -o -")
    folders = {destination: is_folder(destination, inputs) for destination in (output, removed) if destination}

    def place(destination: str, source: Path, name: Path) -> Path:
        path = Path(destination)
        if folders[destination]:
            return path / (name.with_suffix(extension) if extension else name)
        if path.suffix and path.suffix.lower() != source.suffix.lower():
            container_named(path.suffix)
        return path

    if extension and output and not folders[output] and Path(output).suffix.lower() not in (extension, ""):
        raise UsageError(f"--format {extension[1:]} disagrees with the extension of {output}")
    found = list({os.path.abspath(entry[0]): entry for entry in gather(inputs, [*map(Path, folders)])}.values())
    stems = {source.with_suffix("") for source, *_ in found}
    jobs = []
    for source, name, walked in found:
        if source.stem.endswith(SUFFIX):  # a rerun must not clean its own outputs
            if source.parent / source.stem.removesuffix(SUFFIX) in stems:
                continue
            if walked and not output:
                warn(f"{source}: left alone, as its name marks it as cleaned; name the file itself to clean it")
                continue
        target = place(output, source, name) if output else beside(source).with_suffix(extension or source.suffix)
        jobs.append(Job(source, target, place(removed, source, name) if removed else None, overwrite, extension))
    return jobs
