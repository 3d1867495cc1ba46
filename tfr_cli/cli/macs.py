import json
from typing import Annotated

from typer import Option

from tfr_cli.cli.options import Cutoff, Json, hertz, optional_hertz
from tfr_cli.cli.terminal import table
from tfr_cli.errors import UsageError
from tfr_cli.extras import needs

EXAMPLE = "tfr macs --preset tf-refiner-b --rate 16k --cutoff 3k"


def command(
    preset: Annotated[str | None, Option(metavar="NAME", help="An untrained shape, such as tf-refiner-b.")] = None,
    model: Annotated[
        str | None, Option("--model", "-m", metavar="NAME|PATH", help="A trained model.", show_default="default")
    ] = None,
    rate: Annotated[str, Option(metavar="HZ", help="The input's sample rate.")] = "48k",
    cutoff: Cutoff = None,
    as_json: Json = False,
) -> None:
    """Count a model's parameters, and its multiply-accumulates per second of audio."""
    with needs("train", "tfr macs"):
        from tfr_cli.models.macs import count
    from tfr_cli.audio.samples import check_limits
    from tfr_cli.models import checkpoint, config, store

    if preset and model:
        raise UsageError("give --preset or --model, not both")
    shape = config.preset(preset) if preset else checkpoint.read_config(store.locate(model or store.DEFAULT_MODEL))
    check_limits(hertz(rate), 1)
    modules = count(shape, hertz(rate), shape.checked_cutoff(optional_hertz(cutoff)))
    total = {key: sum(module[key] for module in modules.values()) for key in ("parameters", "macs_per_second")}
    if as_json:
        print(json.dumps(total | {"modules": modules}))
        return
    rows = (modules | {"total": total}).items()
    table(
        ["Module", "Parameters", "GMAC/s"],
        ([name, f"{row['parameters']:,}", f"{row['macs_per_second'] / 1e9:.3f}"] for name, row in rows),
    )
