"""Distributions over bit strings as tables (..., 2**n) of probabilities, in PennyLane's order."""

import functools
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pl_negsym.engines.constants import Constant
from pl_negsym.engines.limits import require_memory
from pl_negsym.engines.precision import in_double
from pl_negsym.randomness import current_generator

_TABLE_COPIES = 8  # a table's scratch and gradients
_TINY = 1e-30
_FEW_BITS = 8  # up to this, one product with the list of all strings is the cheapest way to sum over them
# Comparing a sample with every entry of its table beats a binary search within these bounds.
_SMALL_TABLE, _FEW_SAMPLES, _MANY_TABLES = 32, 8, 64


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
    places = 1 << torch.arange(n - 1, -1, -1, device=bits.device)
    if n <= _FEW_BITS:  # a matrix product is many times faster than a sum over a short axis, and still exact
        return (bits.detach().float() @ places.float()).long()
    return (bits.long() * places).sum(-1)


def width(table: Tensor) -> int:
    """The number of bits in a table's strings."""
    return table.shape[-1].bit_length() - 1


@functools.cache
def _strings(n: int) -> tuple[Constant, Constant]:
    bits = np.arange(1 << n)[:, None] >> np.arange(n)[::-1] & 1
    return Constant(bits), Constant(bits.astype(float))


def strings(n: int, like: Tensor) -> Tensor:
    """All strings (2**n, n) of a few bits, with the dtype and device of `like`."""
    return _strings(n)[1].like(like)


def means(table: Tensor) -> Tensor:
    """The probability (..., n) that each bit is 1."""
    n = width(table)
    if n > _FEW_BITS:
        grid = table.unflatten(-1, (1 << n // 2, -1))
        return torch.cat([means(grid.sum(-1)), means(grid.sum(-2))], -1)
    rows = table.reshape(-1, 1 << n)
    # Either way round, the gradient must come out in the table's own layout, or adding it to others is slow.
    sums = rows @ strings(n, table) if rows.is_contiguous() else (strings(n, table).T @ rows.T).T
    return sums.reshape(*table.shape[:-1], n)


def pick(table: Tensor, bits: Tensor) -> Tensor:
    """The entries (..., K) of bits (..., K, n)."""
    index = to_index(bits)
    if table.is_contiguous():
        return table.gather(-1, index)
    return table.movedim(-1, 0).gather(0, index.movedim(-1, 0)).movedim(0, -1)  # for the same reason as in `means`


def log(table: Tensor) -> Tensor:
    """The logarithm of probabilities, for sums of p log p. Those and their derivatives stay finite at p = 0."""
    return (table + _TINY).log()


def _sample_many_small(table: Tensor, k: int) -> Tensor:
    """`sample` with the tables along the last axis, where every step is a vector instruction."""
    size, n = table.shape[-1], width(table)
    columns = table.detach().reshape(-1, size).T
    cumulative = columns.new_ones(size, size).tril() @ columns
    uniforms = columns.new_empty(k, 1, columns.shape[1]).uniform_(generator=current_generator(table.device))
    passed = torch.le(cumulative[:-1], uniforms * cumulative[-1], out=columns.new_empty(k, size - 1, columns.shape[1]))
    bits = _strings(n)[0].like(table).index_select(0, passed.sum(1).flatten().long())
    return bits.view(k, *table.shape[:-1], n).movedim(0, -2)


def sample(table: Tensor, k: int) -> Tensor:
    """Integer bits (..., k, n), by inverting the cumulative distribution."""
    size = table.shape[-1]
    if table.is_cpu and size <= _SMALL_TABLE and k <= _FEW_SAMPLES and table.numel() >= _MANY_TABLES * size:
        return _sample_many_small(table, k)
    cumulative = in_double(table.detach()).contiguous().clamp_min(0).cumsum(-1)
    uniforms = cumulative.new_empty(*table.shape[:-1], k).uniform_(generator=current_generator(cumulative.device))
    index = torch.searchsorted(cumulative, uniforms * cumulative[..., -1:], right=True)
    return to_bits(index.to(table.device), width(table))


def flip_bits(bits: Tensor, readout: float) -> Tensor:
    """Samples as reported when each bit is flipped with probability `readout`."""
    if not readout:
        return bits
    uniforms = torch.rand(bits.shape, device=bits.device, generator=current_generator(bits.device))
    return bits ^ (uniforms < readout)


def flip_table(table: Tensor, readout: float) -> Tensor:
    """Probabilities (..., 2**n) as reported when each bit is flipped with probability `readout`."""
    for k in range(width(table) if readout else 0):
        pairs = table.unflatten(-1, (-1, 2, 1 << k))
        table = torch.lerp(pairs, pairs.flip(-2), readout).flatten(-3)
    return table


def shares(bits: NDArray) -> NDArray[np.float64]:
    """The share (rows, 2**n) of the shots (rows, shots, n) that shows each string."""
    rows, shots, n = bits.shape
    require_memory(8 * rows << n, f"probs on {n} wires", "Ask for fewer wires, or for samples.")
    numbers = bits @ 2 ** np.arange(n)[::-1]
    return np.stack([np.bincount(row, minlength=2**n) for row in numbers]) / shots


def frequencies(table: Tensor, shots: int) -> Tensor:
    """The share of `shots` samples that falls on each entry of probabilities (..., 2**n), in time free of `shots`.

    The shots are split between the two values of each bit in turn.
    """
    sums = [in_double(table.detach())]
    while sums[-1].shape[-1] > 1:
        sums.append(sums[-1][..., ::2] + sums[-1][..., 1::2])
    counts = torch.full_like(sums[-1], shots)
    for whole, parts in pairwise(reversed(sums)):
        zeros = torch.binomial(counts, (parts[..., ::2] / whole).nan_to_num_(), current_generator(counts.device))
        counts = torch.stack([zeros, counts - zeros], -1).flatten(-2)
    return (counts / shots).to(table)
