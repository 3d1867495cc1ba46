"""Running a batch on a Dask cluster whose machines share a file system."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import lru_cache

from distributed import Client, as_completed

from tfr_cli.enhance.batch import attempt
from tfr_cli.enhance.enhancer import Enhancer
from tfr_cli.enhance.jobs import Job, Result, Setup
from tfr_cli.errors import UsageError

CONNECT_SECONDS = 10


@lru_cache(1)
def load(setup: Setup, batch: str) -> Enhancer:
    """Once for each worker and batch, since a checkpoint may change between batches."""
    return Enhancer(**setup._asdict())


def work(setup: Setup, batch: str, job: Job) -> Result:
    return attempt(load(setup, batch), job)


def run_on_cluster(address: str, setup: Setup, jobs: Sequence[Job]) -> Generator[Result, None, None]:
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        submitted = {}
        for job in jobs:
            # Existing files were refused beforehand. A worker that dies after its rename must not fail its successor.
            source, output, removed = (
                job.source.absolute(),
                job.output.absolute(),
                job.removed and job.removed.absolute(),
            )
            remote = replace(job, source=source, output=output, removed=removed, overwrite=True)
            submitted[client.submit(work, setup, client.id, remote, pure=False)] = job
        for future in as_completed(list(submitted), loop=client.loop):
            job = submitted.pop(future)
            try:
                result = replace(future.result(), source=job.source, output=job.output)
            except Exception as error:  # the file killed several workers, or a worker cannot load the model
                result = Result(job.source, job.output, "failed", str(error))
            future.release()  # or Dask would clean the file again if the worker that holds this result died
            yield result
