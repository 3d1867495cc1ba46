"""CUDA graphs. A step is thousands of small kernels, and launching them takes longer than running them."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

Tensors = dict[str, Tensor]


def record(work: Callable[[], Any], stream: torch.cuda.Stream, pool: Any = None) -> tuple[torch.cuda.CUDAGraph, Any]:
    """The graph of `work`, which does not run until replayed, and the tensors that will hold its result."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        graph.capture_begin(pool, capture_error_mode="thread_local")  # another thread is pinning batches
        result = work()
        graph.capture_end()
    return graph, result


def warm_up(work: Callable[[], Any], stream: torch.cuda.Stream) -> Any:
    """Run `work` where it will be recorded, since libraries set themselves up for each stream and shape."""
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        result = work()
    stream.synchronize()
    return result


class Replayed:
    """A function of tensors, recorded once for each key. The key must settle all their shapes."""

    def __init__(self, function: Callable[[Any, Tensors], tuple[Tensors, ...]]) -> None:
        self.function, self.stream, self.pool = function, torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self.recordings: dict[Hashable, tuple[Tensors, torch.cuda.CUDAGraph, tuple[Tensors, ...]]] = {}

    def __call__(self, key: Hashable, inputs: Tensors) -> tuple[Tensors, ...]:
        if key not in self.recordings:
            slots = {name: x.clone() for name, x in inputs.items()}
            result = warm_up(lambda: self.function(key, slots), self.stream)
            torch.cuda.empty_cache()  # the graphs cannot use what the warm-up has freed
            self.recordings[key] = slots, *record(lambda: self.function(key, slots), self.stream, self.pool)
        else:
            slots, graph, result = self.recordings[key]
            torch._foreach_copy_(list(slots.values()), [inputs[name] for name in slots])
            graph.replay()
        # The graphs share their memory, so the next one overwrites this result.
        return tuple({name: x.clone() for name, x in part.items()} for part in result)


class ReplayedUpdate:
    """An optimiser's step, recorded anew every `span` steps. The learning rate holds in between."""

    def __init__(self, optimiser: torch.optim.Optimizer, span: int) -> None:
        self.optimiser, self.span, self.stream = optimiser, span, torch.cuda.Stream()
        self.graph: torch.cuda.CUDAGraph | None = None
        self.warm = self.current = False

    def __call__(self) -> None:
        (group,) = self.optimiser.param_groups
        count = group.get("step", 0)
        if count % self.span == 0 or count < self.span or not self.warm:
            warm_up(self.optimiser.step, self.stream)  # SOAP renews its bases, in new tensors
            self.warm, self.current = True, False
            return
        if self.graph is None or not self.current:
            self.graph, _ = record(self.optimiser.step, self.stream, self.graph and self.graph.pool())
            self.current = True
        self.graph.replay()
        group["step"] = count + 1
