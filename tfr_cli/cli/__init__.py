"""The `tfr` command. Each subcommand parses, calls and prints, and imports its work only when it runs."""

import os
import signal
import sys
from typing import Annotated

import typer

from tfr_cli import __version__
from tfr_cli.cli import enhance, evaluate, export, macs, models, stream, train
from tfr_cli.cli.terminal import FAILED, INTERRUPTED, USAGE, complain, show_warnings
from tfr_cli.errors import TfrError, UsageError

app = typer.Typer(
    name="tfr",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for name, module in {
    "enhance": enhance,
    "stream": stream,
    "eval": evaluate,
    "train": train,
    "macs": macs,
    "export": export,
    "models": models,
}.items():
    app.command(name, epilog=f"Example: {module.EXAMPLE}")(module.command)


def show_version(asked: bool) -> None:
    if asked:
        print(f"tfr {__version__}")
        raise typer.Exit


@app.callback()
def root(
    version: Annotated[
        bool, typer.Option("--version", callback=show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Remove noise from speech, at any sample rate."""


def main() -> None:
    # tfr spreads its own work over the cores; idle BLAS threads would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    show_warnings()
    try:
        app()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except TfrError as error:
        complain(str(error))
        sys.exit(USAGE if isinstance(error, UsageError) else FAILED)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(FAILED)
