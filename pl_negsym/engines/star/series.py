"""Many circuits of one ZZ layer on grey values, as matrix products.

Multiplying the factors costs a complex number for each row, output and qubit. Adding their logarithms is cheaper, since
with r = tan(w / 2) each is a Fourier series whose terms separate the weight w from the input x:

    log(cos w + i cos(pi x) sin w) = -log(1 + r^2) - 2 sum over k >= 1 of (-i r)^k cos(k pi x) / k

So the sum over the qubits is one matrix product for each k. Odd k give the phase and even k the modulus. The series is
summed until the rest is below rounding error.
"""

import math

import torch
from torch import Tensor

from pl_negsym.engines.limits import by_rows
from pl_negsym.engines.shortcuts import can_branch

# Rough bounds, outside which multiplying the factors is the faster way.
_MAX_ORDER = 48
_LEAST_SIDE = 16  # rows, and outputs
_LEAST_FACTORS = 2**17

_LARGEST_RATIO = 0.9  # of |r|. The series converges only below 1, and from here needs far more than `_MAX_ORDER` terms
_SMALLEST_RATIO = 1e-3  # that is reckoned with, since the logarithm of 0 is not finite
_EXTRA_TERMS = 2  # each derivative lowers the power of r by one


def order(angles: Tensor, rows: int) -> int:
    """How many terms `angles` (outputs, qubits) need, or 0 where multiplying the factors is the better way."""
    outputs, qubits = angles.shape
    if not can_branch() or min(rows, outputs) < _LEAST_SIDE or rows * outputs * qubits < _LEAST_FACTORS:
        return 0
    ratio = (angles.detach() / 2).tan().abs().max().item()
    if not ratio < _LARGEST_RATIO:  # which also catches NaN
        return 0
    rounding_error = torch.finfo(angles.dtype).eps
    needed = math.log(rounding_error) / math.log(max(ratio, _SMALLEST_RATIO)) + _EXTRA_TERMS
    count = 2 * math.ceil(needed / 2)  # as many for the modulus as for the phase
    # For each qubit, a term writes rows + outputs real numbers, and the factors are rows * outputs complex ones.
    break_even = 2 * rows * outputs / (rows + outputs)
    if count > min(_MAX_ORDER, break_even):
        return 0
    return count


def real_product(x: Tensor, angles: Tensor, phases: Tensor, count: int) -> Tensor:
    """Re(exp(i phases) * product of the factors): (rows, outputs), from `count` terms of the series."""
    r = (angles / 2).tan()
    powers = [r]
    for _ in range(count - 1):
        powers.append(powers[-1] * r)
    r_squared = powers[1]
    constant = -r_squared.log1p().sum(1)

    def on_rows(x: Tensor) -> Tensor:
        first_wave = (math.pi * x.to(angles.dtype)).cos()
        previous_wave = torch.ones_like(first_wave)
        wave = first_wave  # cos(k pi x)
        log_modulus = constant
        phase = phases
        for k, power in enumerate(powers, 1):
            sign = (-1) ** ((k - 1) // 2)
            if k % 2:
                phase = phase.addmm(wave, power.T, alpha=2 * sign / k)
            else:
                log_modulus = log_modulus.addmm(wave, power.T, alpha=2 * sign / k)
            next_wave = (-previous_wave).addcmul(first_wave, wave, value=2)  # Chebyshev's recurrence
            previous_wave, wave = wave, next_wave
        return log_modulus.exp() * phase.cos()

    waves_and_gradients = 2 * count * x.shape[1]
    return by_rows(on_rows, x, waves_and_gradients * angles.itemsize, costly=True)
