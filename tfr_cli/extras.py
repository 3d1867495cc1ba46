"""Telling users which extra a feature needs."""

from collections.abc import Iterator
from contextlib import contextmanager

from tfr_cli.errors import MissingExtraError


def install_line(extra: str) -> str:
    """The command that adds an extra to this very install. The project is not on PyPI, so it names the source."""
    import json
    import shlex
    import sys
    from importlib import metadata

    try:
        origin = json.loads(metadata.distribution("tfr-cli").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        origin = {}
    url = ("git+" if "vcs_info" in origin else "") + origin.get("url", "")
    editable = ["-e"] if origin.get("dir_info", {}).get("editable") else []
    requirement = f"tfr-cli[{extra}] @ {url}" if url else f".[{extra}]"
    return shlex.join([sys.executable, "-m", "pip", "install", *editable, requirement])


@contextmanager
def needs(extra: str, feature: str) -> Iterator[None]:
    """Wrap the imports of an optional feature."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{feature} needs the {extra} extra ({error.name} is missing): {install_line(extra)}"
        ) from error
