"""The ONNX graph, traced from the one torch definition. Rate, cutoff and block length stay free."""

import warnings
from io import BytesIO
from pathlib import Path

import msgspec
import onnx
import torch
from torch import Tensor, nn

from tfr_cli.models.build import load_network
from tfr_cli.models.checkpoint import fingerprint
from tfr_cli.models.network import Network

OPSET = 20
TRACE_RATE, TRACE_CUTOFF, TRACE_FRAMES = 48000, 5000, 7


class Flat(nn.Module):
    """A graph's inputs and outputs are flat lists."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, spectrum: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        names = list(self.network.layout())
        cleaned, new = self.network(spectrum, dict(zip(names, state, strict=True)))
        return cleaned, *(new[name] for name in names)


def tidy(graph: onnx.GraphProto) -> None:
    """Merge repeated constants and operations. The tracer writes thousands, and each costs time at every start."""
    known: dict[object, list[str]] = {}
    renamed: dict[str, str] = {}
    kept, outputs = [], {output.name for output in graph.output}
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
        key = node.op_type, tuple(node.input), tuple(attribute.SerializeToString() for attribute in node.attribute)
        if key in known and outputs.isdisjoint(node.output):
            renamed |= zip(node.output, known[key], strict=True)
        else:
            known[key] = list(node.output)
            kept.append(node)
    del graph.node[:]
    graph.node.extend(kept)


def export_graph(checkpoint: Path) -> bytes:
    network = load_network(checkpoint)
    return trace(
        network, {"checkpoint": fingerprint(checkpoint), "config": msgspec.json.encode(network.config).decode()}
    )


def trace(network: Network, metadata: dict[str, str]) -> bytes:
    layout = {"spectrum": (1, 2, "frames", "bins")} | {f"state_{name}": s for name, s in network.layout().items()}
    free = {
        name: {index: axis for index, axis in enumerate(shape) if isinstance(axis, str) and axis != "batch"}
        for name, shape in layout.items()
    }
    outputs = ["cleaned", *(f"next_{name}" for name in network.layout())]
    spectrum = torch.zeros(1, 2, TRACE_FRAMES, network.config.sizes(TRACE_RATE, TRACE_CUTOFF)["bins"])
    buffer = BytesIO()
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Flat(network).eval(),
            (spectrum, *network.fresh_state(1, TRACE_RATE, TRACE_CUTOFF).values()),
            buffer,  # type: ignore[arg-type]
            # The tracer takes a second, and does not ask that the sizes be provably consistent.
            dynamo=False,
            opset_version=OPSET,
            input_names=list(layout),
            output_names=outputs,
            dynamic_axes=free | dict(zip(outputs, free.values(), strict=True)),
        )
    graph = onnx.load_from_string(buffer.getvalue())
    tidy(graph.graph)
    onnx.helper.set_model_props(graph, metadata)
    return graph.SerializeToString()
