"""A QNN's readout from finitely many shots, with the gradients that parameter shift would measure."""

import math
from typing import Any

import torch
from torch import Tensor

from pl_negsym.engines.star import qnn as star
from pl_negsym.engines.star.plan import Architecture
from pl_negsym.randomness import current_generator, current_stream, drawing_from

_SHIFTED_VALUES = 2**22  # held at a time in the backward pass


def measure(expectation: Tensor, shots: int) -> Tensor:
    """The mean of `shots` outcomes of +-1 with this expectation."""
    chance = ((1 + expectation.double()) / 2).clamp(0, 1)
    ups = torch.binomial(torch.full_like(chance, shots), chance, current_generator(chance.device))
    return (ups * (2 / shots) - 1).to(expectation.dtype)


class SampledReadout(torch.autograd.Function):
    """Each row, output, gate and direction of shift is a circuit of its own, with its own shots."""

    @staticmethod
    def forward(ctx: Any, circuit: Architecture, shots: int, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        ctx.circuit, ctx.shots = circuit, shots
        ctx.stream = current_stream()
        ctx.save_for_backward(x, weights, bias)
        return measure(star.expectation(circuit, x, weights, bias, star.are_bits(x)), shots)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("A QNN with shots has no second derivative (create_graph=True). Use shots=None.")
        x, weights, bias = ctx.saved_tensors
        needs_x, needs_weights, needs_bias = ctx.needs_input_grad[2:]

        def slope(shifted: Tensor) -> Tensor:
            with drawing_from(ctx.stream):
                up, down = measure(shifted, ctx.shots)
            return (up - down) / 2

        of_x, of_weights, of_bias = [], torch.zeros_like(weights), None
        step = max(1, _SHIFTED_VALUES // weights.numel())
        for rows, upstream in zip(x.split(step), grad[..., None, None].split(step), strict=True):
            if needs_x:
                values = star.shifted(ctx.circuit, rows, weights, bias, inputs=True)
                of_x.append(math.pi * (slope(values) * upstream).sum((1, 2)))
            if needs_weights:
                values = star.shifted(ctx.circuit, rows, weights, bias, inputs=False)
                of_weights += (slope(values) * upstream).sum(0)
        if needs_bias:
            moved = [bias + math.pi / 2, bias - math.pi / 2]
            values = torch.stack([star.expectation(ctx.circuit, x, weights, b, star.are_bits(x)) for b in moved])
            of_bias = (slope(values) * grad).sum(0)
        return None, None, torch.cat(of_x) if needs_x else None, of_weights, of_bias
