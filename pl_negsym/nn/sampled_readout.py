"""A QNN's readout from shots, with the gradients that parameter shift would measure.

A readout has only the outcomes +1 and -1, so its mean over shots is a binomial draw around its exact expectation.
No shot is simulated on its own. Shapes are as in `readout`.
"""

from typing import Any

import torch
from torch import Tensor

from pl_negsym.engines.precision import in_double
from pl_negsym.engines.star.qnn import are_bits
from pl_negsym.nn.readout import QUARTER_TURN, RADIANS_PER_INPUT, Readout
from pl_negsym.randomness import current_generator, current_stream, drawing_from

_GATES_AT_ONCE = 2**22  # the backward pass shifts about so many gates at a time, over all rows, to bound its memory


def mean_of_shots(expectation: Tensor, shots: int) -> Tensor:
    """Draw the mean of `shots` outcomes of +-1, for each entry of `expectation`."""
    probability_of_plus = ((1 + in_double(expectation)) / 2).clamp(0, 1)
    n_trials = torch.full_like(probability_of_plus, shots)
    n_plus = torch.binomial(n_trials, probability_of_plus, current_generator(probability_of_plus.device))
    return (n_plus * (2 / shots) - 1).to(expectation)


class SampledReadout(torch.autograd.Function):
    """The readout (rows, outputs) as a device would estimate it.

    Each row, output, gate and direction of shift counts as a circuit of its own, with its own shots.
    """

    @staticmethod
    def forward(ctx: Any, readout: Readout, shots: int, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
        ctx.readout = readout
        ctx.shots = shots
        ctx.stream = current_stream()  # the backward pass runs later, outside the block that entered the stream
        ctx.save_for_backward(x, weights, bias)
        return mean_of_shots(readout.expectation(x, weights, bias, are_bits(x)), shots)

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise RuntimeError("A QNN with shots has no second derivative (create_graph=True). Use shots=None.")
        readout: Readout = ctx.readout
        x, weights, bias = ctx.saved_tensors
        needs_x, needs_weights, needs_bias = ctx.needs_input_grad[2:]

        def derivative(shifted: Tensor) -> Tensor:
            """The parameter-shift rule, on shots drawn from the exact readouts (2, ...) of the shifted circuits."""
            with drawing_from(ctx.stream):
                up, down = mean_of_shots(shifted, ctx.shots)
            return (up - down) / 2

        grad_x_pieces = []
        grad_weights = torch.zeros_like(weights)
        rows_at_once = max(1, _GATES_AT_ONCE // weights.numel())
        grad_pieces = grad_output[..., None, None].split(rows_at_once)
        for rows, grad_rows in zip(x.split(rows_at_once), grad_pieces, strict=True):
            if needs_x:
                by_angle = derivative(readout.shifted(rows, weights, bias, inputs=True))
                grad_x_pieces.append(RADIANS_PER_INPUT * (by_angle * grad_rows).sum((1, 2)))
            if needs_weights:
                by_weight = derivative(readout.shifted(rows, weights, bias, inputs=False))
                grad_weights += (by_weight * grad_rows).sum(0)
        grad_x = torch.cat(grad_x_pieces) if needs_x else None

        grad_bias = None
        if needs_bias:
            on_bits = are_bits(x)
            up = readout.expectation(x, weights, bias + QUARTER_TURN, on_bits)
            down = readout.expectation(x, weights, bias - QUARTER_TURN, on_bits)
            grad_bias = (derivative(torch.stack([up, down])) * grad_output).sum(0)
        return None, None, grad_x, grad_weights, grad_bias
