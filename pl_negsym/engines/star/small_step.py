"""A small batch through one circuit's cosine network, in NumPy, with its gradient written out.

Such a step is all overhead, and a NumPy call has less of it than torch's. Only the first derivative is taken here.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pl_negsym.engines.limits import is_ordinary
from pl_negsym.engines.star.plan import Plan

MOST_BITS = 2**16  # in a batch; past this, torch's threads pay


class _Pass(NamedTuple):
    """What the forward pass leaves for the backward one. Factors are (terms, qubits), and phases (rows, terms)."""

    half_spins: NDArray
    arguments: NDArray
    real: NDArray
    imaginary: NDArray
    squares: NDArray
    amplitudes: NDArray
    phases: NDArray
    cosines: NDArray


def _gradient(plan: Plan, own: _Pass, of_output: NDArray) -> NDArray:
    """With respect to the weights (layers, qubits), from the gradient (rows, 1) with respect to the output."""
    mix, steps, *_ = plan.bit_arrays
    weighted = of_output * own.amplitudes
    of_log_moduli = (weighted * own.cosines).sum(0)[:, None]
    of_angles = (-2 * np.sin(own.phases) * weighted).T.dot(own.half_spins)
    of_real = (of_log_moduli * own.real - of_angles * own.imaginary) / own.squares
    of_imaginary = (of_log_moduli * own.imaginary + of_angles * own.real) / own.squares
    of_sines = mix.T.dot(np.concatenate([of_real, of_imaginary]))
    return steps.T.dot(of_sines * np.cos(own.arguments))


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weights: Tensor, context: tuple[Plan, _Pass, Callable[[Tensor], Tensor]]) -> Tensor:
        ctx.save_for_backward(weights)
        ctx.context = context
        own = context[1]
        return torch.from_numpy(own.cosines.dot(own.amplitudes[:, None]))

    @staticmethod
    def backward(ctx: Any, of_output: Tensor) -> tuple[Tensor, None]:
        (weights,), (plan, own, in_torch) = ctx.saved_tensors, ctx.context
        if torch.is_grad_enabled() or not is_ordinary(of_output):
            with torch.enable_grad():
                output = in_torch(weights)
            return torch.autograd.grad(output, weights, of_output, create_graph=torch.is_grad_enabled())[0], None
        return torch.from_numpy(_gradient(plan, own, of_output.numpy())[None]), None


def small_step(
    plan: Plan, x: Tensor, weights: Tensor, near_zero: float, in_torch: Callable[[Tensor], Tensor]
) -> Tensor | None:
    """The readout (rows, 1) for bits `x`, or `None` if a factor's modulus is below `near_zero`.

    `in_torch(weights)` must give the same. It serves further derivatives, and batches of gradients.
    """
    mix, steps, shifts, moduli, offsets = plan.bit_arrays
    arguments = steps.dot(weights.detach().numpy()[0]) + shifts
    factors = mix.dot(np.sin(arguments))
    real, imaginary = factors[: plan.terms], factors[plan.terms :]
    squares = real * real + imaginary * imaginary
    if not squares.min() >= near_zero**2:
        return None
    amplitudes = moduli * np.sqrt(squares.prod(1, dtype=float)).astype(mix.dtype)
    half_spins = np.subtract(0.5, x.detach().numpy(), dtype=mix.dtype)
    phases = 2 * half_spins.dot(np.arctan2(imaginary, real).T) + offsets
    own = _Pass(half_spins, arguments, real, imaginary, squares, amplitudes, phases, np.cos(phases))
    return _Step.apply(weights, (plan, own, in_torch))
