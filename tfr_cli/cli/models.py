import json

from tfr_cli.cli.options import Json
from tfr_cli.cli.terminal import table

EXAMPLE = "tfr models --json"


def command(as_json: Json = False) -> None:
    """List the shipped models, with their size, cost, latency and scores."""
    from tfr_cli.models.checkpoint import read_config, read_tensors
    from tfr_cli.models.store import shipped

    models = [
        {"name": name, "parameters": sum(tensor.size for tensor in read_tensors(path)[0].values())}
        | {"latency_ms": read_config(path).latency_ms}
        | json.loads(path.with_suffix(".json").read_text())
        for name, path in shipped().items()
    ]
    if as_json:
        print(json.dumps(models))
        return
    table(
        ["Name", "Parameters", "Latency", "Rate", "GMAC/s", "PESQ", "STOI", "SI-SDR"],
        (
            [
                model["name"],
                f"{model['parameters']:,}",
                f"{model['latency_ms']:g} ms" if model["latency_ms"] else "offline",
                f"{row['rate'] / 1000:g}k",
                f"{row['macs_per_second'] / 1e9:.2f}",
                f"{row['pesq']:.2f}",
                f"{row['stoi']:.3f}",
                f"{row['si_sdr']:.1f} dB",
            ]
            for model in models
            for row in model["measured"]
        ),
        title="Scores are on the VoiceBank+DEMAND test set.",
    )
