"""Groups of bit flips, as linear systems over GF(2).

A vector over GF(2) is held as the bits of a Python integer, so that the sum of two is their XOR. A *signed flip* is
the vector whose bit 0 is set for a change of the output's sign, and whose bit k + 1 is set if it flips x[k]. It is
*even* if it keeps the sign, and *odd* if not. An equation is such a vector too, and a flip satisfies it if they share
an even number of set bits.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

SIGN = 1  # the signed flip that only changes the sign; as an equation, "the sign is kept"


def single_flip(index: int) -> int:
    """The even flip of x[index] alone."""
    return 1 << (index + 1)


def flip_from_mask(mask: NDArray) -> int:
    """The even flip of the bits that `mask` (n_bits,) sets."""
    packed = np.packbits(mask.astype(bool), bitorder="little")
    return int.from_bytes(packed.tobytes(), "little") << 1


def unpack(vectors: Sequence[int], width: int) -> NDArray[np.bool_]:
    """The lowest `width` bits of each vector, as (vectors, width)."""
    n_bytes = width // 8 + 1
    joined = b"".join(vector.to_bytes(n_bytes, "little") for vector in vectors)
    packed = np.frombuffer(joined, np.uint8).reshape(-1, n_bytes)
    return np.unpackbits(packed, axis=1, count=width, bitorder="little").astype(bool)


def _set_bits(vector: int) -> Iterator[int]:
    """The indices of the set bits, from the highest."""
    while vector:
        highest = vector.bit_length() - 1
        yield highest
        vector ^= 1 << highest


def eliminate(basis: dict[int, int], rows: Iterable[int]) -> list[int]:
    """Add rows to `basis` by Gaussian elimination, and return, reduced, those that were independent of it.

    `basis` holds each row under its *pivot*, the index of its highest set bit.
    """
    added = []
    for row in rows:
        while row:
            pivot = row.bit_length() - 1
            if pivot not in basis:
                basis[pivot] = row
                added.append(row)
                break
            row ^= basis[pivot]
    return added


def null_space(equations: Iterable[int], width: int) -> dict[int, int]:
    """A basis of the vectors of `width` bits that satisfy all the equations.

    Each comes under the index of its free variable: a bit that it has set, and no other basis vector has.

    >>> null_space([0b011, 0b110], width=3)
    {0: 7}
    """
    rows: dict[int, int] = {}
    eliminate(rows, equations)
    solutions = {free: 1 << free for free in range(width) if free not in rows}
    all_pivots = sum(1 << pivot for pivot in rows)
    for pivot in sorted(rows):
        pivot_bit = 1 << pivot
        # Back-substitution leaves the row with only its own pivot and free variables.
        for lower_pivot in _set_bits((rows[pivot] - pivot_bit) & all_pivots):
            rows[pivot] ^= rows[lower_pivot]
        for free in _set_bits(rows[pivot] - pivot_bit):
            solutions[free] |= pivot_bit
    return solutions


class FlipGroup:
    """The signed flips that are symmetries of an output: those that satisfy some equations.

    Args:
        n_bits: The length of an input.
        blocks: The equations, in lists that many groups may share. With none, every flip holds with either sign, as
            it does for an output that is zero.
    """

    def __init__(self, n_bits: int, blocks: Sequence[Sequence[int]] = ()) -> None:
        self.n_bits = n_bits
        self._blocks = blocks

    @classmethod
    def spanned_by(cls, n_bits: int, flips: Iterable[int]) -> "FlipGroup":
        """The smallest group that holds `flips`."""
        equations = null_space(flips, n_bits + 1).values()
        return cls(n_bits, [list(equations)])

    @classmethod
    def common_to(cls, groups: Sequence["FlipGroup"]) -> "FlipGroup":
        """The flips that are in all of `groups`, with the same sign."""
        distinct_blocks = {id(block): block for group in groups for block in group._blocks if block}
        return cls(groups[0].n_bits, list(distinct_blocks.values()))

    def _equations(self) -> Iterator[int]:
        return chain.from_iterable(self._blocks)

    def _holds(self, flip: int) -> bool:
        return all((equation & flip).bit_count() % 2 == 0 for equation in self._equations())

    def sign(self, flip: int) -> int | None:
        """The sign with which the group holds an even `flip`: +1 if with both, and `None` if with neither."""
        if self._holds(flip):
            return 1
        if self._holds(flip | SIGN):
            return -1
        return None

    @cached_property
    def is_zero(self) -> bool:
        """Whether the output equals its own negative."""
        return not any(equation & SIGN for equation in self._equations())

    @cached_property
    def is_constant(self) -> bool:
        """Whether every flip leaves the output as it is."""
        return all(equation in (0, SIGN) for equation in self._equations())

    @cached_property
    def negation(self) -> str:
        """What flipping every bit does: "even", "odd", "zero" (both at once) or "none"."""
        if self.is_zero:
            return "zero"
        every_bit = flip_from_mask(np.ones(self.n_bits, bool))
        return {1: "even", -1: "odd", None: "none"}[self.sign(every_bit)]

    @cached_property
    def even_basis(self) -> dict[int, int]:
        """A basis of the flips that keep the sign, as `null_space` gives it."""
        return null_space(chain([SIGN], self._equations()), self.n_bits + 1)

    @cached_property
    def odd_flip(self) -> int | None:
        """One flip that changes the sign of an output that is not zero. Even flips lead from it to all others."""
        if self.is_zero:
            return None
        solutions = null_space(self._equations(), self.n_bits + 1)
        return solutions.get(0)  # the one whose free variable is the sign

    def orbits(self, rows: NDArray[np.bool_]) -> NDArray[np.int64]:
        """Number the inputs `rows` (rows, n_bits), so that two have the same number if an even flip joins them."""
        with_sign_bit = np.pad(rows, ((0, 0), (1, 0)))  # laid out as flips are
        packed = np.packbits(with_sign_bit, axis=1, bitorder="little")
        n_bytes = packed.shape[1]
        # An orbit has just one member in which all the free variables are 0. Move each row there.
        for free, flip in self.even_basis.items():
            flip_bytes = np.frombuffer(flip.to_bytes(n_bytes, "little"), np.uint8)
            packed[np.flatnonzero(rows[:, free - 1])] ^= flip_bytes
        one_item_each = packed.view(f"V{n_bytes}").ravel()
        _, numbers = np.unique(one_item_each, return_inverse=True)
        return numbers
