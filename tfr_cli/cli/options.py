"""Options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from tfr_cli.errors import OutputError, UsageError

Model = Annotated[
    str,
    Option(
        "--model", "-m", metavar="NAME|PATH", help="A shipped model, a checkpoint, a run's folder or hf://owner/repo."
    ),
]
Cutoff = Annotated[
    str | None,
    Option(
        metavar="HZ", help="Top of the band that is analysed deeply, such as 3k; lower is faster.", show_default="5k"
    ),
]
MaxAttenuation = Annotated[float | None, Option(metavar="DB", help="Turn noise down by at most this much.")]
Device = Annotated[str, Option(metavar="cpu|cuda|mps", help="Where the network runs; a GPU needs torch.")]
Jobs = Annotated[int | None, Option("--jobs", "-j", min=1, metavar="N", help="Cores to use.", show_default="all")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace outputs that exist. An input is never replaced.")]


def hertz(text: str) -> int:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d*)?|\.\d+)\s*(k?)(?:hz)?", text.strip(), re.IGNORECASE)
    if not match:
        raise UsageError(f"{text!r} is not a frequency; write 3k, 3.5k, 3000 or 3kHz")
    return round(float(match[1]) * (1000 if match[2] else 1))


def optional_hertz(text: str | None) -> int | None:
    return None if text is None else hertz(text)


def refuse_existing(path: Path | None, overwrite: bool) -> None:
    if path and path.exists() and not (overwrite and path.is_file()):
        raise OutputError(
            f"{path} exists; use --overwrite to replace it" if path.is_file() else f"{path} is not a regular file"
        )
