from pathlib import Path
from typing import Annotated

from typer import Argument

from tfr_cli.cli.options import Model, Overwrite, refuse_existing
from tfr_cli.errors import UsageError

EXAMPLE = "tfr export denoiser.onnx"


def command(
    output: Annotated[Path, Argument(metavar="FILE", help="Where to write the graph.")] = Path("tfr.onnx"),
    model: Model = "default",
    overwrite: Overwrite = False,
) -> None:
    """Write a model's streaming ONNX graph, which docs/deploying.md shows how to run."""
    from tfr_cli.audio.files import atomic
    from tfr_cli.models.checkpoint import read_config
    from tfr_cli.models.store import graph_for, locate

    checkpoint = locate(model)
    read_config(checkpoint)
    if output.exists() and output.samefile(checkpoint):
        raise UsageError(f"{output} is the checkpoint itself")
    refuse_existing(output, overwrite)
    with atomic(output) as partial:
        partial.write_bytes(graph_for(checkpoint))
