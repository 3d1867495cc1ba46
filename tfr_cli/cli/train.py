from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from tfr_cli.cli.options import Device
from tfr_cli.cli.terminal import INTERRUPTED
from tfr_cli.extras import needs

EXAMPLE = "tfr train my-recipe.toml --from default --minutes 60"


def command(
    recipe: Annotated[str, Argument(metavar="RECIPE", help="A TOML file, or a shipped recipe such as universal.")],
    data: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where the recipe's folders are.", show_default="beside the recipe, or here"),
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="DIR",
            help="The run's folder. A run there is resumed.",
            show_default="runs/RECIPE",
        ),
    ] = None,
    start: Annotated[str | None, Option("--from", metavar="MODEL", help="Fine-tune from this model's weights.")] = None,
    minutes: Annotated[
        float | None, Option(min=0, metavar="N", help="Pause after this long; run again to resume.")
    ] = None,
    device: Device = "cpu",
) -> None:
    """Train or fine-tune a model on your own folders of audio."""
    with needs("train", "tfr train"):
        from tfr_cli.training.loop import train
    from tfr_cli.models.store import locate
    from tfr_cli.training.recipe import SHIPPED, find_recipe, load_recipe

    path = find_recipe(recipe)
    data = data or (Path() if path.parent == SHIPPED else path.parent)
    if not train(
        load_recipe(path), data, output or Path("runs", path.stem), locate(start) if start else None, minutes, device
    ):
        raise Exit(INTERRUPTED)
