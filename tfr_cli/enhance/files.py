"""Cleaning one file: read, clean, write. The command, the API and cluster workers all come through here."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import av
import numpy as np
import soundfile

from tfr_cli.audio.files import STANDARD
from tfr_cli.audio.formats import tags_of
from tfr_cli.audio.reading import Recording, open_recording
from tfr_cli.audio.tracks import Track
from tfr_cli.audio.writing import open_output
from tfr_cli.enhance.jobs import Excerpt, Job, Result
from tfr_cli.errors import OutputError

EXCERPT_SECONDS = 12

Cleaner = Callable[[Iterable[np.ndarray], int, int], Iterator[tuple[np.ndarray, np.ndarray]]]
OnProgress = Callable[[Path, float], None]  # a source, and the share of it that is done


class Meter:
    """Measures a track as it goes by, and keeps excerpts from its start to its end."""

    def __init__(self, result: Result, track: Track, excerpts: int) -> None:
        self.result, self.samples, self.energy = result, 0, np.full(2, 1e-20)
        result.rate, result.channels = track.rate, track.channels
        length = track.seconds or 0
        count = min(excerpts, max(1, int(length // EXCERPT_SECONDS)))
        self.starts = [round(start) * track.rate for start in np.linspace(0, max(0, length - EXCERPT_SECONDS), count)]

    def add(self, noisy: np.ndarray, cleaned: np.ndarray) -> None:
        result = self.result
        for index, start in enumerate(self.starts):
            part = slice(max(0, start - self.samples), max(0, start + EXCERPT_SECONDS * result.rate - self.samples))
            if len(noisy[part]):
                pieces = [noisy[part].mean(1), cleaned[part].mean(1)]
                if index < len(result.excerpts):
                    earlier = result.excerpts.pop()
                    pieces = [
                        np.concatenate(pair) for pair in zip((earlier.noisy, earlier.cleaned), pieces, strict=True)
                    ]
                result.excerpts.append(Excerpt(start / result.rate, *pieces))
        self.samples += len(noisy)
        self.energy += [np.einsum("ij,ij->", block, block) for block in (noisy, cleaned)]
        result.seconds, result.change_db = (
            self.samples / result.rate,
            float(10 * np.log10(self.energy[1] / self.energy[0])),
        )


def refuse_existing(job: Job) -> None:
    for path in job.targets:
        if path != STANDARD and (path.exists() or path.is_symlink()):
            if not path.is_file():
                raise OutputError(f"{path} is not a regular file")
            if not job.overwrite:
                raise OutputError(f"{path} exists; use --overwrite to replace it, or --skip-existing")


def conversion(job: Job, path: Path) -> str | None:
    """The extension that names the format to convert to, or None to keep the input's."""
    if path == STANDARD:
        return job.format or "wav"
    return None if path.suffix.lower() == job.source.suffix.lower() and job.source != STANDARD else path.suffix


def write_tracks(clean: Cleaner, job: Job, recording: Recording, on_progress: OnProgress | None) -> Result:
    title = {key.lower(): value for key, value in tags_of(recording).items()}.get("title", "")
    result = Result(job.source, job.output, "done", warnings=recording.notes, title=title)
    with ExitStack() as stack:
        output = stack.enter_context(open_output(recording, job.output, conversion(job, job.output)))
        rest = job.removed and stack.enter_context(
            open_output(recording, job.removed, conversion(job, job.removed), True)
        )
        for number, track in enumerate(output.tracks):
            main = track is recording.main_track
            meter = Meter(result if main else Result(job.source, job.output, "done"), track, job.excerpts * main)
            encoder, removed = output.encoder(track), rest.encoder(track) if rest and main else None
            for noisy, cleaned in clean(recording.blocks(track), track.rate, track.channels):
                encoder.write(cleaned)
                if removed:
                    removed.write(noisy - cleaned)
                meter.add(noisy, cleaned)
                if on_progress and track.seconds:
                    on_progress(
                        job.source, (number + min(1, meter.result.seconds / track.seconds)) / len(output.tracks)
                    )
            encoder.finish()
            if removed:
                removed.finish()
        refuse_existing(job)  # one may have appeared while we worked
    return result


def clean_file(clean: Cleaner, job: Job, on_progress: OnProgress | None = None) -> Result:
    """Raises `AudioError` or `OutputError`, having left nothing behind."""
    try:
        refuse_existing(job)
        with open_recording(job.source) as recording:
            return write_tracks(clean, job, recording, on_progress)
    except BrokenPipeError:
        raise
    except av.ArgumentError as error:
        raise OutputError(f"the format of {job.output} cannot hold this rate, channel layout or bitrate") from error
    except (OSError, av.FFmpegError) as error:
        raise OutputError(f"cannot write {job.output}: {error.strerror}") from error
    except soundfile.SoundFileError as error:
        raise OutputError(f"cannot write {job.output}: {getattr(error, 'error_string', error)}") from error
