"""Running many jobs on this machine's cores. One bad file does not stop the rest."""

from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from tfr_cli.audio.files import STANDARD
from tfr_cli.enhance.enhancer import Enhancer
from tfr_cli.enhance.files import OnProgress, clean_file, refuse_existing
from tfr_cli.enhance.jobs import Job, Result
from tfr_cli.errors import OutputError, TfrError


def foresee(jobs: Sequence[Job], skip_existing: bool, dry_run: bool) -> tuple[list[Result], list[Job]]:
    """Return the results that are known before any work, and the jobs that are left."""
    settled, todo = [], []
    for job in jobs:
        try:
            if skip_existing and job.output.is_file():
                settled.append(Result(job.source, job.output, "skipped"))
                continue
            refuse_existing(job)
            if job.source != STANDARD and not job.source.exists():
                settled.append(Result(job.source, job.output, "failed", "no such file or folder"))
            elif dry_run:
                settled.append(Result(job.source, job.output, "planned"))
            else:
                todo.append(job)
        except (OutputError, OSError) as error:
            settled.append(Result(job.source, job.output, "failed", str(error)))
    return settled, todo


def attempt(enhancer: Enhancer, job: Job, on_progress: OnProgress | None = None) -> Result:
    try:
        return clean_file(enhancer.blocks, job, on_progress)
    except BrokenPipeError:
        raise
    except Exception as error:  # whatever a strange file provokes in a library, the batch goes on
        return Result(job.source, job.output, "failed", str(error) if isinstance(error, TfrError) else repr(error))


def run_here(
    enhancer: Enhancer, jobs: Sequence[Job], on_progress: OnProgress | None = None
) -> Generator[Result, None, None]:
    """Yield results as they come. These threads decode and encode; the enhancer's own run the network."""
    if len(jobs) == 1:  # on the main thread, where Ctrl-C can interrupt a wait for a pipe
        yield attempt(enhancer, jobs[0], on_progress)
        return
    with ThreadPoolExecutor(enhancer.workers.jobs + (enhancer.workers.jobs > 1), "tfr-file") as pool:
        try:
            for future in as_completed([pool.submit(attempt, enhancer, job, on_progress) for job in jobs]):
                yield future.result()
        finally:
            enhancer.workers.stopping.set()
            pool.shutdown(cancel_futures=True)
            enhancer.workers.stopping.clear()
