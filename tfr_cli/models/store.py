"""Finding a checkpoint by name, path or Hub address, and the graph that goes with it."""

import os
import re
from contextlib import suppress
from pathlib import Path

from tfr_cli.audio.files import atomic
from tfr_cli.errors import ModelError
from tfr_cli.extras import needs
from tfr_cli.models.checkpoint import RUN_WEIGHTS, fingerprint

DEFAULT_MODEL = "default"
PACKAGE = Path(__file__).parents[1]
# The wheel has the weights inside the package; a checkout has them beside it.
WEIGHTS = PACKAGE / "weights" if (PACKAGE / "weights").is_dir() else PACKAGE.parent / "weights"


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(WEIGHTS.glob("*.safetensors"))}


def download(address: str) -> Path:
    match = re.fullmatch(r"hf://([^/@]+/[^/@]+)(?:@(.+))?", address)
    if not match:
        raise ModelError(f"{address}: a Hub address is hf://owner/repo or hf://owner/repo@revision")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    with needs("hub", "an hf:// model"):
        from huggingface_hub import errors, hf_hub_download

    try:
        checkpoint = Path(hf_hub_download(match[1], RUN_WEIGHTS, revision=match[2]))
        with suppress(errors.EntryNotFoundError):  # the graph can be exported here
            # The snapshot's folder is named after its commit, which pins the graph to the same one.
            hf_hub_download(match[1], checkpoint.with_suffix(".onnx").name, revision=checkpoint.parent.name)
    except Exception as error:  # the client lets through its HTTP library's errors, which differ by version
        raise ModelError(f"{address}: cannot download {RUN_WEIGHTS}: {str(error).splitlines()[0]}") from error
    return checkpoint


def locate(model: str | os.PathLike[str]) -> Path:
    """The checkpoint for a shipped name, a file, a training run's folder or hf://owner/repo[@revision]."""
    if isinstance(model, str) and model in shipped():
        return shipped()[model]
    if isinstance(model, str) and model.startswith("hf://"):
        return download(model)
    path = Path(model) / RUN_WEIGHTS if Path(model).is_dir() else Path(model)
    if not path.is_file():
        raise ModelError(f"{path}: no such checkpoint; the shipped models are {', '.join(shipped())}")
    return path


def graph_for(checkpoint: Path) -> bytes:
    """The checkpoint's ONNX graph: the one beside it if that matches, or else one exported once and cached."""
    digest, beside = fingerprint(checkpoint), checkpoint.with_suffix(".onnx")
    if beside.is_file() and digest.encode() in (graph := beside.read_bytes()):
        return graph
    import platformdirs

    cached = platformdirs.user_cache_path("tfr") / "graphs" / f"{digest}.onnx"
    if not cached.is_file():
        with needs("train", f"{checkpoint} has no matching {beside.name} beside it, and making one"):
            from tfr_cli.models.export import export_graph
        with atomic(cached) as partial:
            partial.write_bytes(export_graph(checkpoint))
    return cached.read_bytes()
