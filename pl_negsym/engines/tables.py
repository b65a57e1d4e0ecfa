"""Distributions over bit strings as tables (..., 2**n) of probabilities, in PennyLane's order."""

from itertools import pairwise

import torch
from torch import Tensor

from pl_negsym.engines.limits import require_memory
from pl_negsym.randomness import current_generator

_TABLE_COPIES = 8  # a table's scratch and gradients


def require_table(n: int, count: int, dtype: torch.dtype) -> None:
    """Refuse `count` tables with an entry for each string of `n` bits, unless they and their scratch fit."""
    require_memory(
        _TABLE_COPIES * count * dtype.itemsize << n,
        f"A table over all strings of {n} bits",
        "Use samples and log_prob, which work at any width.",
    )


def squared(amplitudes: Tensor) -> Tensor:
    """|amplitudes|^2, smooth at zero, unlike `abs`."""
    if amplitudes.is_complex():
        return amplitudes.real.square() + amplitudes.imag.square()
    return amplitudes * amplitudes


def non_negative(table: Tensor) -> Tensor:
    """A table whose zeros are not rounded to below 0. They keep their derivatives, since they have a curvature."""
    return table - table.detach().clamp(max=0)


def to_bits(index: Tensor, n: int) -> Tensor:
    """Integers (...) as bits (..., n), the most significant first."""
    return index[..., None] >> torch.arange(n - 1, -1, -1, device=index.device) & 1


def to_index(bits: Tensor) -> Tensor:
    """The inverse of `to_bits`."""
    n = bits.shape[-1]
    return (bits.long() << torch.arange(n - 1, -1, -1, device=bits.device)).sum(-1)


def sample(table: Tensor, k: int) -> Tensor:
    """Integer bits (..., k, n), by inverting the cumulative distribution."""
    cumulative = table.detach().double().clamp_min(0).cumsum(-1)
    uniforms = cumulative.new_empty(*table.shape[:-1], k).uniform_(generator=current_generator(table.device))
    index = torch.searchsorted(cumulative, uniforms * cumulative[..., -1:], right=True)
    return to_bits(index, table.shape[-1].bit_length() - 1)


def flip_bits(bits: Tensor, readout: float) -> Tensor:
    """Samples as reported when each bit is flipped with probability `readout`."""
    if not readout:
        return bits
    uniforms = torch.rand(bits.shape, device=bits.device, generator=current_generator(bits.device))
    return bits ^ (uniforms < readout)


def flip_table(table: Tensor, readout: float) -> Tensor:
    """Probabilities (..., 2**n) as reported when each bit is flipped with probability `readout`."""
    for k in range(table.shape[-1].bit_length() - 1 if readout else 0):
        pairs = table.unflatten(-1, (-1, 2, 1 << k))
        table = torch.lerp(pairs, pairs.flip(-2), readout).flatten(-3)
    return table


def frequencies(table: Tensor, shots: int) -> Tensor:
    """The share of `shots` samples that falls on each entry of probabilities (..., 2**n), in time free of `shots`.

    The shots are split between the two values of each bit in turn.
    """
    sums = [table.detach().double()]
    while sums[-1].shape[-1] > 1:
        sums.append(sums[-1][..., ::2] + sums[-1][..., 1::2])
    counts = torch.full_like(sums[-1], shots)
    for whole, parts in pairwise(reversed(sums)):
        zeros = torch.binomial(counts, (parts[..., ::2] / whole).nan_to_num_(), current_generator(table.device))
        counts = torch.stack([zeros, counts - zeros], -1).flatten(-2)
    return (counts / shots).to(table.dtype)
