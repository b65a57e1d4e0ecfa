"""Groups of bit flips, as linear systems over GF(2).

A flip with a sign is the integer whose bit 0 is set for a change of sign, and whose bit k + 1 is set if it
flips x[k]. An equation is an integer too, and a flip meets it if they share an even number of set bits.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

SIGN = 1


def positions(bits: int) -> Iterator[int]:
    """The indices of the set bits, from the highest."""
    while bits:
        top = bits.bit_length() - 1
        yield top
        bits ^= 1 << top


def pack(mask: NDArray) -> int:
    """The even flip of the bits that `mask` sets."""
    return int.from_bytes(np.packbits(mask.astype(bool), bitorder="little").tobytes(), "little") << 1


def unpack(numbers: Sequence[int], width: int) -> NDArray[np.bool_]:
    """The lowest `width` bits of each number, as (numbers, width)."""
    size = width // 8 + 1
    data = np.frombuffer(b"".join(number.to_bytes(size, "little") for number in numbers), np.uint8)
    return np.unpackbits(data.reshape(-1, size), axis=1, count=width, bitorder="little").astype(bool)


def eliminate(basis: dict[int, int], rows: Iterable[int]) -> list[int]:
    """Add rows to `basis`, which files each under its highest bit, and return those that were new."""
    added = []
    for row in rows:
        while row:
            top = row.bit_length() - 1
            if top not in basis:
                basis[top] = row
                added.append(row)
                break
            row ^= basis[top]
    return added


def solutions(rows: Iterable[int], width: int) -> dict[int, int]:
    """A basis of the numbers that meet all `rows`, each under a bit that it alone has set.

    >>> solutions([0b011, 0b110], width=3)
    {0: 7}
    """
    basis: dict[int, int] = {}
    eliminate(basis, rows)
    found = {free: 1 << free for free in range(width) if free not in basis}
    pivots = sum(1 << top for top in basis)
    for top in sorted(basis):
        for lower in positions(basis[top] & pivots ^ 1 << top):
            basis[top] ^= basis[lower]
        for free in positions(basis[top] ^ 1 << top):
            found[free] |= 1 << top
    return found


class Flips:
    """The signed flips of `n_bits` bits that meet some equations. Groups share their blocks of equations."""

    def __init__(self, n_bits: int, blocks: Sequence[Sequence[int]] = ()) -> None:
        self.n_bits, self._blocks = n_bits, blocks

    @classmethod
    def spanned_by(cls, n_bits: int, flips: Iterable[int]) -> "Flips":
        """The smallest group that holds `flips`."""
        return cls(n_bits, [list(solutions(flips, n_bits + 1).values())])

    @classmethod
    def common_to(cls, groups: Sequence["Flips"]) -> "Flips":
        """The flips that are in all of `groups`, with the same sign."""
        blocks = {id(block): block for group in groups for block in group._blocks if block}
        return cls(groups[0].n_bits, list(blocks.values()))

    def _equations(self) -> Iterator[int]:
        return chain.from_iterable(self._blocks)

    def sign(self, flip: int) -> int | None:
        """The sign with which the group holds an even `flip`, +1 if with both."""
        for sign, signed in ((1, flip), (-1, flip | SIGN)):
            if not any((row & signed).bit_count() & 1 for row in self._equations()):
                return sign
        return None

    @cached_property
    def zero(self) -> bool:
        """Whether the output equals its own negative."""
        return not any(row & SIGN for row in self._equations())

    @cached_property
    def constant(self) -> bool:
        """Whether every flip leaves the output as it is."""
        return all(row <= SIGN for row in self._equations())

    @cached_property
    def negation(self) -> str:
        """What flipping every bit does."""
        if self.zero:
            return "zero"
        return {1: "even", -1: "odd", None: "none"}[self.sign((2 << self.n_bits) - 2)]

    @cached_property
    def even(self) -> dict[int, int]:
        """A basis of the flips that keep the sign, as `solutions` gives it."""
        return solutions(chain([SIGN], self._equations()), self.n_bits + 1)

    @cached_property
    def odd(self) -> int | None:
        """One flip that changes the sign of an output that is not zero. Even flips lead to all others."""
        found = solutions(self._equations(), self.n_bits + 1).get(0)
        return None if self.zero else found

    def classes(self, rows: NDArray[np.bool_]) -> NDArray[np.int64]:
        """A number for each of `rows` (rows, n_bits), the same where an even flip joins them."""
        # Rows, like flips, start with a sign bit. Clearing the bits that the basis owns picks one of a class.
        packed = np.packbits(np.pad(rows, ((0, 0), (1, 0))), axis=1, bitorder="little")
        for owned, flip in self.even.items():
            as_bytes = np.frombuffer(flip.to_bytes(packed.shape[1], "little"), np.uint8)
            packed[np.flatnonzero(rows[:, owned - 1])] ^= as_bytes
        return np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)[1]
