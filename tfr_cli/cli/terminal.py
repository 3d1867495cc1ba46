"""Messages, tables and progress. Results go to stdout, and everything else to stderr."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from tfr_cli.text import printable

FAILED, USAGE, INTERRUPTED = 1, 2, 130


def complain(message: str) -> None:
    # The escape clears any progress bar from the line.
    print("\r\033[K" * sys.stderr.isatty() + f"tfr: {printable(message)}", file=sys.stderr, flush=True)


class Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        complain(f"warning: {record.getMessage()}")


def show_warnings() -> None:
    logger = logging.getLogger("tfr")
    logger.handlers, logger.propagate = [Warnings()], False


def table(header: Sequence[str], rows: Iterable[Sequence[str]], title: str | None = None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(name, justify="right" if index else "left") for index, name in enumerate(header))
    grid = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        grid.add_row(*map(printable, row))
    if title:
        print(printable(title))
    # Wide enough that no figure is ever cut short.
    Console(markup=False, emoji=False, highlight=False, width=500).print(grid)


@contextmanager
def until_pipe_closes() -> Iterator[None]:
    """End quietly when whoever reads our output has had enough."""
    try:
        yield
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the final flush would complain
