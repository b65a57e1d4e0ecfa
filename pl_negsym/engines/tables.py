"""Distributions over strings of n bits, held as *tables* (..., 2**n) with the probability of every string.

The entries are in PennyLane's order: a string's index is the string read as a binary number, first bit first.
"""

import functools
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pl_negsym.engines.cached_arrays import Constant
from pl_negsym.engines.limits import require_memory
from pl_negsym.engines.precision import in_double
from pl_negsym.randomness import current_generator

_TABLE_COPIES = 8  # a table's scratch and gradients
_TINY = 1e-30  # added before a logarithm. It is lost beside any probability that matters, and float32 still holds it
_FEW_BITS = 8  # up to this, one product with the list of all strings is the cheapest way to sum over them
# Comparing a sample with every entry of its table beats a binary search within these bounds.
_SMALL_TABLE = 32
_FEW_SAMPLES = 8
_MANY_TABLES = 64


def require_table(n: int, count: int, dtype: torch.dtype) -> None:
    """Refuse `count` tables with an entry for each string of `n` bits, unless they and their scratch fit."""
    require_memory(
        _TABLE_COPIES * count * dtype.itemsize * 2**n,
        f"A table over all strings of {n} bits",
        "Use samples and log_prob, which work at any width.",
    )


def squared(amplitudes: Tensor) -> Tensor:
    """|amplitudes|^2, smooth at zero, unlike `abs`."""
    if amplitudes.is_complex():
        return amplitudes.real.square() + amplitudes.imag.square()
    return amplitudes * amplitudes


def non_negative(table: Tensor) -> Tensor:
    """Raise to 0 the entries that rounding has put below it.

    `clamp` would also take away their derivatives, and a probability of 0 still has a curvature.
    """
    return table - table.detach().clamp(max=0)


def to_bits(index: Tensor, n: int) -> Tensor:
    """Integers (...) as bits (..., n), the most significant first."""
    exponents = torch.arange(n - 1, -1, -1, device=index.device)
    return (index[..., None] >> exponents) & 1


def to_index(bits: Tensor) -> Tensor:
    """Bits (..., n), the most significant first, as integers (...)."""
    n = bits.shape[-1]
    place_values = 1 << torch.arange(n - 1, -1, -1, device=bits.device)
    if n <= _FEW_BITS:  # a matrix product is many times faster than a sum over a short axis, and still exact
        return (bits.detach().float() @ place_values.float()).long()
    return (bits.long() * place_values).sum(-1)


def width(table: Tensor) -> int:
    """The number of bits in a table's strings."""
    return table.shape[-1].bit_length() - 1


@functools.cache
def _all_strings(n: int, dtype: type[int] | type[float]) -> Constant:
    """All strings (2**n, n) of a few bits, in order."""
    exponents = np.arange(n)[::-1]
    bits = (np.arange(2**n)[:, None] >> exponents) & 1
    return Constant(bits.astype(dtype))


def means(table: Tensor) -> Tensor:
    """The probability (..., n) that each bit is 1."""
    n = width(table)
    if n > _FEW_BITS:
        grid = table.unflatten(-1, (2 ** (n // 2), -1))  # the first half of the bits, by the second
        first_half = means(grid.sum(-1))
        second_half = means(grid.sum(-2))
        return torch.cat([first_half, second_half], -1)
    rows = table.reshape(-1, 2**n)
    strings = _all_strings(n, float).tensor_like(table)
    # Either way round, the gradient must come out in the table's own layout, or adding it to others is slow.
    sums = rows @ strings if rows.is_contiguous() else (strings.T @ rows.T).T
    return sums.reshape(*table.shape[:-1], n)


def pick(table: Tensor, bits: Tensor) -> Tensor:
    """The table's entries (..., K) for K strings of bits (..., K, n)."""
    index = to_index(bits)
    if table.is_contiguous():
        return table.gather(-1, index)
    entries_first = table.movedim(-1, 0)  # which keeps the gradient in the table's layout, as in `means`
    return entries_first.gather(0, index.movedim(-1, 0)).movedim(0, -1)


def log(table: Tensor) -> Tensor:
    """The logarithm of probabilities, for sums of p log p. Those and their derivatives stay finite at p = 0."""
    return (table + _TINY).log()


def _sample_many_small(table: Tensor, k: int) -> Tensor:
    """`sample` with the tables along the last axis, where every step is a vector instruction."""
    size = table.shape[-1]
    n = width(table)
    columns = table.detach().reshape(-1, size).T
    n_tables = columns.shape[1]
    running_sum = columns.new_ones(size, size).tril()
    cumulative = running_sum @ columns
    uniforms = columns.new_empty(k, 1, n_tables).uniform_(generator=current_generator(table.device))
    # A sample's index is the number of cumulative sums that its uniform number has passed.
    passed = columns.new_empty(k, size - 1, n_tables)
    torch.le(cumulative[:-1], uniforms * cumulative[-1], out=passed)
    index = passed.sum(1).flatten().long()
    bits = _all_strings(n, int).tensor_like(table).index_select(0, index)
    return bits.view(k, *table.shape[:-1], n).movedim(0, -2)


def sample(table: Tensor, k: int) -> Tensor:
    """Draw `k` strings from each table, as integer bits (..., k, n), by inverting the cumulative distribution."""
    size = table.shape[-1]
    if table.is_cpu and size <= _SMALL_TABLE and k <= _FEW_SAMPLES and table.numel() >= _MANY_TABLES * size:
        return _sample_many_small(table, k)
    cumulative = in_double(table.detach()).contiguous().clamp_min(0).cumsum(-1)
    uniforms = cumulative.new_empty(*table.shape[:-1], k).uniform_(generator=current_generator(cumulative.device))
    total = cumulative[..., -1:]  # which rounding keeps from being exactly 1
    index = torch.searchsorted(cumulative, uniforms * total, right=True)
    return to_bits(index.to(table.device), width(table))


def flip_bits(bits: Tensor, readout: float) -> Tensor:
    """Samples as reported when each bit is flipped with probability `readout`."""
    if not readout:
        return bits
    uniforms = torch.rand(bits.shape, device=bits.device, generator=current_generator(bits.device))
    is_flipped = uniforms < readout
    return bits.bitwise_xor(is_flipped)


def flip_table(table: Tensor, readout: float) -> Tensor:
    """Probabilities (..., 2**n) as reported when each bit is flipped with probability `readout`."""
    if not readout:
        return table
    for exponent in range(width(table)):
        by_bit = table.unflatten(-1, (-1, 2, 2**exponent))  # the middle axis is the bit of this place value
        table = torch.lerp(by_bit, by_bit.flip(-2), readout).flatten(-3)
    return table


def shares(bits: NDArray) -> NDArray[np.float64]:
    """The share (rows, 2**n) of the shots (rows, shots, n) that shows each string."""
    rows, shots, n = bits.shape
    table_bytes = rows * 2**n * torch.float64.itemsize
    require_memory(table_bytes, f"probs on {n} wires", "Ask for fewer wires, or for samples.")
    place_values = 2 ** np.arange(n)[::-1]
    counts = [np.bincount(index, minlength=2**n) for index in bits @ place_values]
    return np.stack(counts) / shots


def frequencies(table: Tensor, shots: int) -> Tensor:
    """Draw `shots` samples, and give the share (..., 2**n) that falls on each string. More shots take no longer.

    The shots are split between the two values of the first bit, each part between those of the second, and so on.
    """
    marginals = [in_double(table.detach())]  # of all the bits, of all but the last, ..., of none
    while marginals[-1].shape[-1] > 1:
        longer = marginals[-1]
        marginals.append(longer[..., ::2] + longer[..., 1::2])
    counts = torch.full_like(marginals[-1], shots)
    for shorter, longer in pairwise(reversed(marginals)):
        chance_of_zero = (longer[..., ::2] / shorter).nan_to_num_()
        zeros = torch.binomial(counts, chance_of_zero, current_generator(counts.device))
        ones = counts - zeros
        counts = torch.stack([zeros, ones], -1).flatten(-2)
    return (counts / shots).to(table)
