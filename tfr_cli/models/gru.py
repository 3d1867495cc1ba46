"""A one-way GRU with a hand-written backward pass, for training on the CPU.

Autograd through `nn.GRU` records a dozen small operations per frame. Here the backward loop has four,
and everything that does not depend on the previous frame is done once, for all frames together.
"""

from typing import Any

import torch
from torch import Tensor, nn


class Scan(torch.autograd.Function):
    """The recurrence. Takes the projected input [frames, n, 3 * size], with gates in `nn.GRU`'s order."""

    @staticmethod
    def forward(ctx: Any, projected: Tensor, first: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        frames, n, size = projected.shape[0], *first.shape
        hidden = projected.new_empty(frames + 1, n, size)
        recurrent = projected.new_empty(frames, n, 3 * size)
        gates = projected.new_empty(frames, n, 2 * size)
        candidate = projected.new_empty(frames, n, size)
        hidden[0] = first
        h, transposed = hidden.unbind(), weight.T.contiguous()
        steps = zip(
            *projected.split(2 * size, -1),
            recurrent,
            *recurrent.split(2 * size, -1),
            gates,
            *gates.split(size, -1),
            candidate,
            strict=True,
        )
        for t, (x_gates, x_new, h_all, h_gates, h_new, both, reset, update, new) in enumerate(steps):
            torch.addmm(bias, h[t], transposed, out=h_all)
            torch.add(x_gates, h_gates, out=both).sigmoid_()
            torch.addcmul(x_new, reset, h_new, out=new).tanh_()
            torch.lerp(new, h[t], update, out=h[t + 1])
        ctx.save_for_backward(hidden, recurrent, gates, candidate, weight)
        return hidden[1:]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        hidden, recurrent, gates, new, weight = ctx.saved_tensors
        size = new.shape[-1]
        reset, update = gates.split(size, -1)
        # How each frame's output moves with the pre-activation of its candidate and of its gates.
        by_new = torch.ops.aten.tanh_backward(1 - update, new)
        by_recurrent = torch.stack(
            [
                torch.ops.aten.sigmoid_backward(by_new * recurrent[..., 2 * size :], reset),
                torch.ops.aten.sigmoid_backward(hidden[:-1] - new, update),
                by_new * reset,
            ],
            dim=2,
        )
        total = torch.cat([torch.zeros_like(grad[:1]), grad])
        d_hidden, d_recurrent = total.unbind(), by_recurrent.flatten(2)
        for t in reversed(range(len(grad))):
            by_recurrent[t].mul_(d_hidden[t + 1][:, None])
            d_hidden[t].addcmul_(d_hidden[t + 1], update[t]).addmm_(d_recurrent[t], weight)
        flat = d_recurrent.flatten(0, 1)
        d_weight, d_bias = flat.T @ hidden[:-1].flatten(0, 1), flat.sum(0)
        torch.mul(total[1:], by_new, out=d_recurrent[..., 2 * size :])
        return d_recurrent, total[0], d_weight, d_bias


def run_gru(gru: nn.GRU, x: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor]:
    """Run over [frames, n, channels] from hidden [directions, n, size]; return the outputs and the last state."""
    if x.is_cuda:
        with torch.autocast("cuda", enabled=False):  # cuDNN would get float16, in which small gradients vanish
            return gru(x.float(), hidden)
    if gru.bidirectional or x.device.type != "cpu" or not torch.is_grad_enabled():
        return gru(x, hidden)
    input_weight, weight, input_bias, bias = gru.parameters()
    projected = nn.functional.linear(x, input_weight, input_bias)
    y = Scan.apply(projected, *(tensor.to(projected.dtype) for tensor in (hidden[0], weight, bias)))
    return y, y[-1:]
