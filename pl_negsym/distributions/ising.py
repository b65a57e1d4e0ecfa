"""Ising Hamiltonians: sums of Z words, as costs of bit strings. Z is +1 on the bit 0, and -1 on the bit 1."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Protocol, TypeGuard

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from pl_negsym.engines import tables
from pl_negsym.engines.limits import by_rows
from pl_negsym.engines.mps.parities import ZWord
from pl_negsym.tensors import stack


class Hamiltonian(Protocol):
    """What is read of a PennyLane operator."""

    name: str
    # From each Pauli word, as a letter for each of its wires, to its coefficient.
    pauli_rep: Mapping[Mapping[Hashable, str], ArrayLike] | None


def is_hamiltonian(cost: object) -> TypeGuard[Hamiltonian]:
    """Whether a cost is a PennyLane operator."""
    return hasattr(cost, "pauli_rep")


def padded(rows: Sequence[Sequence[int]], filler: int) -> Tensor:
    """Lists of indices as one tensor (rows, longest), with `filler` after the shorter ones."""
    longest = max(map(len, rows), default=0)
    full_rows = [[*row, *[filler] * (longest - len(row))] for row in rows]
    array = np.array(full_rows, np.int64).reshape(len(rows), longest)
    return torch.from_numpy(array)


def z_means_of_table(probs: Tensor, words: Sequence[ZWord]) -> Tensor:
    """The means (..., words) of Z words under probabilities (..., 2**n).

    The Walsh-Hadamard transform gives those of all 2**n words at once. A word stands where the string that has a 1 at
    each of its bits does.
    """
    n = tables.width(probs)
    transform = probs
    for level in range(n):
        zero, one = transform.unflatten(-1, (-1, 2, 2**level)).unbind(-2)
        transform = torch.stack([zero + one, zero - one], -2).flatten(-3)
    positions = [sum(2 ** (n - 1 - bit) for bit in word) for word in words]
    return transform[..., positions]


def _as_z_word(word: Mapping[Hashable, str], n: int) -> ZWord:
    """The bits of a PennyLane Pauli word, which must have only Z, and only on wires 0 to n - 1."""
    if any(letter != "Z" for letter in word.values()):
        raise ValueError(
            f"Measured bits tell only Z words, but the Hamiltonian has {word}. "
            "For other observables, put HardwareEfficient in a QNode."
        )
    bits: list[int] = []
    for wire in word:
        if not isinstance(wire, Integral) or not 0 <= int(wire) < n:
            raise ValueError(f"The Hamiltonian has {word}, but the bits are on wires 0 to {n - 1}.")
        bits.append(int(wire))
    return tuple(sorted(bits))


@dataclass(frozen=True)
class Ising:
    """The cost  constant + sum over w of  coefficients[w] * (product of 1 - 2 s over the bits s of words[w])."""

    words: tuple[ZWord, ...]
    coefficients: Tensor
    constant: Tensor

    @classmethod
    def read(cls, hamiltonian: Hamiltonian, n: int, dtype: torch.dtype, device: torch.device) -> "Ising":
        """The cost of a PennyLane operator on wires among 0 to n - 1. Coefficients keep their gradient."""
        if hamiltonian.pauli_rep is None:
            raise ValueError(
                f"A Hamiltonian must be a sum of Z words, and {hamiltonian.name} is none. "
                "For a diagonal matrix, pass its diagonal as a table."
            )
        terms: dict[ZWord, ArrayLike] = {(): 0.0}  # the empty word, whose coefficient is the constant, comes first
        for word, coefficient in hamiltonian.pauli_rep.items():
            terms[_as_z_word(word, n)] = coefficient

        values = stack(list(terms.values()))
        if values.is_complex() and values.imag.any():
            raise ValueError("The Hamiltonian has a coefficient that is not real, so it is no cost.")
        values = values.real.to(device, dtype)
        return cls(words=tuple(terms)[1:], coefficients=values[1:], constant=values[0])

    def __call__(self, bits: Tensor) -> Tensor:
        """The energies (...) of bits (..., n)."""
        n = bits.shape[-1]
        positions = padded(self.words, n).to(bits.device)  # short words are padded with an extra spin that is always 1

        def energies(rows: Tensor) -> Tensor:
            spins = 1 - 2 * rows.to(self.coefficients)
            spins = functional.pad(spins, (0, 1), value=1)
            word_values = spins[:, positions].prod(-1)
            return word_values @ self.coefficients + self.constant

        row_bytes = positions.numel() * self.coefficients.dtype.itemsize
        return by_rows(energies, bits.reshape(-1, n), row_bytes).view(bits.shape[:-1])
