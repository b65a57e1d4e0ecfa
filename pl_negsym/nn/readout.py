"""A QNN's readout: exactly, on an engine, or from shots, with the gradients that parameter shift would measure.

Throughout, `x` is (rows, qubits), `weights` is (outputs, layers, qubits) and `bias` is (outputs,).
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pl_negsym.circuit import Parameters
from pl_negsym.engines.choose import Route
from pl_negsym.engines.precision import in_double
from pl_negsym.engines.star import qnn as star
from pl_negsym.engines.star.plan import Architecture
from pl_negsym.randomness import current_generator, current_stream, drawing_from

_SHIFTED_VALUES = 2**22  # held at a time in the backward pass


class OnStar(NamedTuple):
    """The QNN's own way, which takes all the outputs at once."""

    circuit: Architecture

    def mean(self, x: Tensor, weights: Tensor, bias: Tensor | None, bits: bool) -> Tensor:
        """(rows, outputs). `bits` is `are_bits(x)`."""
        return star.expectation(self.circuit, x, weights, bias, bits)

    def shifted(self, x: Tensor, weights: Tensor, bias: Tensor | None, *, inputs: bool) -> Tensor:
        """With each gate in turn moved by a quarter turn up, and down: (2, rows, outputs, gates, qubits)."""
        return star.shifted(self.circuit, x, weights, bias, inputs=inputs)


class OnRoute(NamedTuple):
    """Any other engine, which takes one output's circuit at a time. It has the methods of `OnStar`.

    Attributes:
        contrast: What readout error leaves of a mean.
    """

    route: Route
    contrast: float

    @staticmethod
    def _parameters(x: Tensor, weights: Tensor, bias: Tensor | None) -> list[Parameters]:
        shared = weights.flatten(1)
        if bias is not None:
            shared = torch.cat([shared, bias[:, None]], 1)
        return [Parameters(own, x.to(own.dtype)) for own in shared]

    def results(self, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        """All that the route measures: (rows, outputs, results)."""
        if not len(x):
            return self.results(x.new_zeros(1, x.shape[1]), weights, bias)[:0]
        return torch.stack([self.route.run(own)[0] for own in self._parameters(x, weights, bias)], 1) * self.contrast

    def mean(self, x: Tensor, weights: Tensor, bias: Tensor | None, bits: bool) -> Tensor:
        return self.results(x, weights, bias).squeeze(-1)

    def shifted(self, x: Tensor, weights: Tensor, bias: Tensor | None, *, inputs: bool) -> Tensor:
        quarter_turn = 1 / 2 if inputs else math.pi / 2  # an input's angle is pi x
        shape = (1, x.shape[1]) if inputs else weights.shape[1:]
        each = self._parameters(x, weights, bias)
        moved = [
            torch.stack([self.route.with_each_moved(own, inputs, step) for own in each], 1)
            for step in (quarter_turn, -quarter_turn)
        ]
        return torch.stack(moved)[..., : math.prod(shape)].unflatten(-1, shape) * self.contrast


Readout = OnStar | OnRoute


def measure(expectation: Tensor, shots: int) -> Tensor:
    """The mean of `shots` outcomes of +-1 with this expectation."""
    chance = ((1 + in_double(expectation)) / 2).clamp(0, 1)
    ups = torch.binomial(torch.full_like(chance, shots), chance, current_generator(chance.device))
    return (ups * (2 / shots) - 1).to(expectation)


class SampledReadout(torch.autograd.Function):
    """Each row, output, gate and direction of shift is a circuit of its own, with its own shots."""

    @staticmethod
    def forward(ctx: Any, readout: Readout, shots: int, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        ctx.readout = readout
        ctx.shots = shots
        ctx.stream = current_stream()
        ctx.save_for_backward(x, weights, bias)
        return measure(readout.mean(x, weights, bias, star.are_bits(x)), shots)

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
                values = ctx.readout.shifted(rows, weights, bias, inputs=True)
                of_x.append(math.pi * (slope(values) * upstream).sum((1, 2)))
            if needs_weights:
                values = ctx.readout.shifted(rows, weights, bias, inputs=False)
                of_weights += (slope(values) * upstream).sum(0)
        if needs_bias:
            moved = [bias + math.pi / 2, bias - math.pi / 2]
            values = torch.stack([ctx.readout.mean(x, weights, b, star.are_bits(x)) for b in moved])
            of_bias = (slope(values) * grad).sum(0)
        return None, None, torch.cat(of_x) if needs_x else None, of_weights, of_bias
