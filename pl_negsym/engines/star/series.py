"""Many one-layer circuits on grey values, as matrix products.

With r = tan(w / 2), a factor's logarithm is a Fourier series in its input:

    log(cos w + i cos(pi x) sin w) = -log(1 + r^2) - 2 sum over k >= 1 of (-i r)^k cos(k pi x) / k

Odd k give the phase and even k the modulus. It is summed until the rest is below rounding error.
"""

import math

import torch
from torch import Tensor

from pl_negsym.engines.limits import by_rows, can_branch

_MAX_ORDER = 48


def order(angles: Tensor, rows: int) -> int:
    """How many terms `angles` (outputs, qubits) need, or 0 where multiplying the factors is the better way."""
    outputs, qubits = angles.shape
    if not can_branch() or min(rows, outputs) < 16 or rows * outputs * qubits < 2**17:
        return 0
    largest = (angles.detach() / 2).tan().abs().max().item()
    if not largest < 0.9:
        return 0
    needed = math.log(torch.finfo(angles.dtype).eps) / math.log(max(largest, 1e-3)) + 2  # 2 for derivatives
    count = 2 * math.ceil(needed / 2)
    return count if count <= min(_MAX_ORDER, 2 * rows * outputs / (rows + outputs)) else 0


def real_product(x: Tensor, angles: Tensor, phases: Tensor, count: int) -> Tensor:
    """Re(exp(i phases) * product of the factors): (rows, outputs), from `count` terms of the series."""
    r = (angles / 2).tan()
    powers = [r]
    for _ in range(count - 1):
        powers.append(powers[-1] * r)
    constant = -powers[1].log1p().sum(1)

    def piece(x: Tensor) -> Tensor:
        spins = (math.pi * x.to(angles.dtype)).cos()
        earlier, wave = torch.ones_like(spins), spins  # cos(k pi x), by Chebyshev's recurrence
        sums = [constant, phases]
        for k, power in enumerate(powers, 1):
            sign = (-1) ** ((k - 1) // 2)
            sums[k % 2] = sums[k % 2].addmm(wave, power.T, alpha=2 * sign / k)
            earlier, wave = wave, (-earlier).addcmul(spins, wave, value=2)
        return sums[0].exp() * sums[1].cos()

    return by_rows(piece, x, 2 * count * x.shape[1] * angles.itemsize, costly=True)
