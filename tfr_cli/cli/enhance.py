import json
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from tfr_cli.cli.options import Cutoff, Device, Jobs, MaxAttenuation, Model, Overwrite, optional_hertz, refuse_existing
from tfr_cli.cli.terminal import FAILED, complain, until_pipe_closes
from tfr_cli.errors import UsageError
from tfr_cli.extras import needs
from tfr_cli.text import printable

if TYPE_CHECKING:
    from tfr_cli.enhance.files import OnProgress
    from tfr_cli.enhance.jobs import Job, Result

EXAMPLE = "tfr enhance noisy.wav --cutoff 3k"


@contextmanager
def progress_bar(jobs: "list[Job]", wanted: bool) -> "Iterator[OnProgress]":
    """One bar for the batch, on a terminal only. A file counts by its size."""
    if not wanted or not sys.stderr.isatty():
        yield lambda source, share: None
        return
    from tqdm import tqdm

    sizes = {job.source: job.source.stat().st_size if job.source.is_file() else 1 for job in jobs}
    done = dict.fromkeys(sizes, 0)
    with tqdm(
        total=sum(sizes.values()), bar_format="{l_bar}{bar}| {remaining} left", leave=False, delay=0.5, smoothing=0
    ) as bar:

        def advance(source: Path, share: float) -> None:
            before, done[source] = done.get(source, 0), int(share * sizes.get(source, 0))
            bar.update(done[source] - before)

        yield advance


def announce(result: "Result", as_json: bool, listed: bool) -> None:
    for warning in result.warnings:
        complain(f"warning: {result.source}: {warning}")
    if result.error:
        complain(f"{result.source}: {result.error}")
    if as_json:
        fields = {key: getattr(result, key) for key in ("status", "error", "warnings", "seconds", "rate", "channels")}
        line = json.dumps({"input": str(result.source), "output": str(result.output)} | fields)
    elif listed and result.status in ("done", "planned"):
        line = printable(f"{result.source} -> {result.output}")
    else:
        return
    print("\r\033[K" * sys.stdout.isatty() + line, flush=True)


def command(
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT", readable=False, help="Files and folders, or - for WAV on stdin.")
    ],
    output: Annotated[
        str | None,
        Option(
            "--output", "-o", metavar="PATH", help="A file, a folder, or - for stdout.", show_default="NAME_enhanced"
        ),
    ] = None,
    cutoff: Cutoff = None,
    model: Model = "default",
    max_attenuation: MaxAttenuation = None,
    removed: Annotated[str | None, Option(metavar="PATH", help="Also write what was taken out.")] = None,
    extension: Annotated[
        str | None, Option("--format", metavar="EXT", help="Convert, to flac or mp3 for example.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write a page with spectrograms and a player.")] = None,
    overwrite: Overwrite = False,
    skip_existing: Annotated[
        bool, Option("--skip-existing", help="Resume: pass over files whose output exists.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="List what would be done.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each file.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only warnings and errors.")] = False,
    jobs: Jobs = None,
    device: Device = "cpu",
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
) -> None:
    """Remove noise from audio and video files."""
    from tfr_cli.audio.files import STANDARD, sweep
    from tfr_cli.enhance.batch import foresee, run_here
    from tfr_cli.enhance.enhancer import Enhancer
    from tfr_cli.enhance.plan import plan, refuse_clashes

    to_stdout = "-" in (output, removed)
    if overwrite and skip_existing:
        raise UsageError("--overwrite and --skip-existing contradict each other")
    if to_stdout and (as_json or sys.stdout.isatty()):
        raise UsageError("-o - needs standard output to itself, and not on a terminal")
    if scheduler and (to_stdout or STANDARD in inputs):
        raise UsageError("a cluster works on files, not pipes")
    planned = plan(inputs, output, removed, extension, overwrite)
    refuse_clashes(planned, [report] if report else [])
    refuse_existing(report, overwrite)
    enhancer = Enhancer(model, cutoff=optional_hertz(cutoff), max_attenuation=max_attenuation, device=device, jobs=jobs)
    settled, todo = foresee(planned, skip_existing, dry_run)
    if report:
        from tfr_cli.report.page import with_excerpts, write_report

        todo = with_excerpts(todo)

    results = []
    with until_pipe_closes(), progress_bar(todo, not quiet) as advance:
        if scheduler and todo:
            with needs("cluster", "--scheduler"):
                from tfr_cli.enhance.cluster import run_on_cluster
            running = run_on_cluster(scheduler, enhancer.setup, todo)
        else:
            running = run_here(enhancer, todo, advance)
        with closing(running):
            for result in chain(settled, running):
                results.append(result)
                advance(result.source, 1)
                announce(result, as_json, dry_run or not (quiet or to_stdout))
    sweep([result.output for result in results if result.status == "done" and result.output != STANDARD])
    if report and not dry_run:
        write_report(report, results)
    if any(result.status == "failed" for result in results) or (len(results) < len(planned) and not to_stdout):
        raise Exit(FAILED)
