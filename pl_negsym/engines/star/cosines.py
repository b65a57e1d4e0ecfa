"""The QNN on bits, as a network of cosines.

Let alpha_jk be the factor in term j of qubit k when its input is 0. An input 1 gives the complex conjugate. So with the
*spins* z = 1 - 2x, the moduli of the factors do not depend on the input, and their phases add up:

    f(x) = sum over terms j of  A_j cos(w_j . z + arg c_j),    A_j = |c_j| prod_k |alpha_jk|,    w_jk = arg alpha_jk

A batch then costs one matrix product and one cosine. Shapes are as in `qnn`. Here each output has its own copy of every
term, and a *unit* is one such copy.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pl_negsym.engines.limits import by_rows
from pl_negsym.engines.star.plan import Plan, angles_by_layer, angles_of_one_layer
from pl_negsym.engines.star.products import product

# Below this |alpha|, the derivatives of its logarithm and its phase lose too much precision.
NEAR_ZERO = {torch.float32: 1e-2, torch.float64: 1e-4}

# Rough counts of the real numbers that a row needs for each unit, which set the size of a batch's pieces.
_UNIT_SCRATCH = 3
_SMALL_FACTOR_SCRATCH = 8  # more, for each small factor


class _SmallFactors(NamedTuple):
    """The factors that are too near zero for the polar form, and whose qubits they are. Each is (units, count)."""

    qubits: Tensor
    real: Tensor
    imaginary: Tensor


def spins_of(plan: Plan, x: Tensor) -> Tensor:
    """1 - 2x, in the plan's precision."""
    return plan.one.sub(x.to(plan.dtype), alpha=2)


def _polar_factors(plan: Plan, weights: Tensor) -> tuple[Tensor, Tensor, _SmallFactors | None]:
    """The product (units,) of each unit's moduli |alpha|, their phases (units, qubits), and what those leave out."""
    n_features = weights.shape[2]
    real, imaginary = plan.bit_table(angles_by_layer(weights)).reshape(2, -1, n_features).unbind()
    moduli = real.hypot(imaginary)
    small = None
    near_zero = NEAR_ZERO[plan.dtype]
    if moduli.detach().min().item() < near_zero:
        # Every unit gives up equally many of its smallest factors, and gets a 1 in the place of each.
        count = int((moduli < near_zero).sum(1).max())
        qubits = moduli.detach().topk(count, largest=False).indices
        small = _SmallFactors(qubits, real.gather(1, qubits), imaginary.gather(1, qubits))
        real = real.scatter(1, qubits, 1.0)
        imaginary = imaginary.scatter(1, qubits, 0.0)
        moduli = real.hypot(imaginary)
    return moduli.log().sum(1).exp(), imaginary.atan2(real), small


def cosine_network(plan: Plan, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    """The readout's expectation (rows, outputs) for bits `x`, where the plan's `bits_are_conjugate`."""
    n_outputs, _, n_features = weights.shape
    amplitudes, offsets = plan.polar
    if n_outputs > 1 and plan.terms > 1:  # otherwise broadcasting does it
        amplitudes = amplitudes.repeat_interleave(n_outputs)
        offsets = offsets.repeat_interleave(n_outputs)
    if bias is not None:
        bias_of_units = bias.repeat(plan.terms) if plan.terms > 1 else bias
        offsets = offsets + bias_of_units

    small = None
    if plan.is_one_zz_layer:  # then alpha = exp(iw)
        angles = angles_of_one_layer(plan, weights)
    else:
        moduli, angles, small = _polar_factors(plan, weights)
        amplitudes = amplitudes * moduli

    def on_rows(x: Tensor) -> Tensor:
        spins = spins_of(plan, x)
        phases = torch.nn.functional.linear(spins, angles, offsets)
        units = phases.cos()
        if small is not None:
            small_factors = torch.complex(small.real, small.imaginary * spins[:, small.qubits])
            small_product = product(small_factors.permute(2, 0, 1))
            units = units * small_product.real - phases.sin() * small_product.imag
        units = units * amplitudes
        if plan.terms == 1:
            return units
        return units.view(-1, plan.terms, n_outputs).sum(1)

    unit_scratch = _UNIT_SCRATCH
    if small is not None:
        unit_scratch = 2 * _UNIT_SCRATCH + _SMALL_FACTOR_SCRATCH * small.qubits.shape[1]
    n_units = angles.shape[0]
    return by_rows(on_rows, x, (n_features + n_units * unit_scratch) * plan.dtype.itemsize)
