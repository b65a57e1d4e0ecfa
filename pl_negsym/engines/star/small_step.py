"""A small batch through one circuit's `cosine_network`, in NumPy, with its gradient written out.

Such a step is all overhead, and a NumPy call has less of it than torch's. Only the first derivative is taken here.
A name `d_y` is the gradient of the loss with respect to y.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pl_negsym.engines.recompute import needs_autograd
from pl_negsym.engines.star.cosines import NEAR_ZERO, cosine_network
from pl_negsym.engines.star.plan import Plan

MOST_BITS = 2**16  # in a batch; past this, torch's threads pay


class _Pass(NamedTuple):
    """What the forward pass leaves for the backward one.

    Attributes:
        half_spins: 1/2 - x, (rows, qubits).
        arguments: Those of the sines in the plan's polynomial, (sines, qubits).
        real, imaginary, squares: The parts and the squared modulus of each factor, (terms, qubits).
        amplitudes: (terms,).
        phases, cosines: (rows, terms).
    """

    half_spins: NDArray
    arguments: NDArray
    real: NDArray
    imaginary: NDArray
    squares: NDArray
    amplitudes: NDArray
    phases: NDArray
    cosines: NDArray


def _gradient(plan: Plan, saved: _Pass, d_output: NDArray) -> NDArray:
    """The gradient (layers, qubits) with respect to the weights, from that (rows, 1) with respect to the output."""
    arrays = plan.bit_arrays
    d_cosines = d_output * saved.amplitudes
    d_log_moduli = (d_cosines * saved.cosines).sum(0)[:, None]
    d_angles = (-2 * np.sin(saved.phases) * d_cosines).T.dot(saved.half_spins)
    d_real = (d_log_moduli * saved.real - d_angles * saved.imaginary) / saved.squares
    d_imaginary = (d_log_moduli * saved.imaginary + d_angles * saved.real) / saved.squares
    d_sines = arrays.coefficients.T.dot(np.concatenate([d_real, d_imaginary]))
    return arrays.frequencies.T.dot(d_sines * np.cos(saved.arguments))


class _Step(torch.autograd.Function):
    """Joins a finished forward pass to autograd's graph. Torch's `ctx` takes any attributes."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, step: tuple[Plan, Tensor, _Pass]) -> Tensor:
        ctx.save_for_backward(weights)
        ctx.step = step
        _, _, saved = step
        return torch.from_numpy(saved.cosines.dot(saved.amplitudes[:, None]))

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, None]:
        (weights,) = ctx.saved_tensors
        plan, x, saved = ctx.step
        if needs_autograd(d_output):
            with torch.enable_grad():
                output = cosine_network(plan, x, weights, None)
            (d_weights,) = torch.autograd.grad(output, weights, d_output, create_graph=torch.is_grad_enabled())
            return d_weights, None
        return torch.from_numpy(_gradient(plan, saved, d_output.numpy())[None]), None


def small_step(plan: Plan, x: Tensor, weights: Tensor) -> Tensor | None:
    """The readout (rows, 1) for bits `x` and no bias, or `None` if a factor is too near zero for its polar form."""
    coefficients, frequencies, shifts, term_moduli, term_phases = plan.bit_arrays
    arguments = frequencies.dot(weights.detach().numpy()[0]) + shifts
    factors = coefficients.dot(np.sin(arguments))
    real = factors[: plan.terms]
    imaginary = factors[plan.terms :]
    squares = real * real + imaginary * imaginary
    if not squares.min() >= NEAR_ZERO[plan.dtype] ** 2:  # which also catches NaN
        return None
    amplitudes = term_moduli * np.sqrt(squares.prod(1, dtype=float)).astype(coefficients.dtype)
    half_spins = np.subtract(0.5, x.detach().numpy(), dtype=coefficients.dtype)
    phases = 2 * half_spins.dot(np.arctan2(imaginary, real).T) + term_phases
    saved = _Pass(half_spins, arguments, real, imaginary, squares, amplitudes, phases, np.cos(phases))
    return _Step.apply(weights, (plan, x, saved))
