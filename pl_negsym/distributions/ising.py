"""Ising Hamiltonians: sums of Z words, as costs of bit strings. Z is +1 on the bit 0, and -1 on the bit 1."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from pl_negsym.engines.limits import by_rows
from pl_negsym.engines.mps.parities import ZWord
from pl_negsym.tensors import stack


def padded(rows: list[list[int]] | tuple[ZWord, ...], filler: int) -> Tensor:
    """Lists of indices as one tensor, with `filler` after the shorter ones."""
    longest = max(map(len, rows), default=0)
    table = np.array([[*row, *[filler] * (longest - len(row))] for row in rows], np.int64)
    return torch.from_numpy(table.reshape(len(rows), longest))


@dataclass(frozen=True)
class Ising:
    """constant + the sum of coefficients times words."""

    words: tuple[ZWord, ...]
    coefficients: Tensor
    constant: Tensor

    @classmethod
    def read(cls, hamiltonian: Any, n: int, dtype: torch.dtype, device: torch.device) -> "Ising":
        """From a PennyLane operator on wires among 0 to n - 1. Coefficients keep their gradient."""
        if hamiltonian.pauli_rep is None:
            raise ValueError(
                f"A Hamiltonian must be a sum of Z words, and {hamiltonian.name} is none. "
                "For a diagonal matrix, pass its diagonal as a table."
            )
        terms: dict[ZWord, Any] = {(): 0.0}
        for word, coefficient in hamiltonian.pauli_rep.items():
            if set(word.values()) - {"Z"}:
                raise ValueError(
                    f"Measured bits tell only Z words, but the Hamiltonian has {word}. "
                    "For other observables, put HardwareEfficient in a QNode."
                )
            if not all(isinstance(wire, Integral) and 0 <= int(wire) < n for wire in word):
                raise ValueError(f"The Hamiltonian has {word}, but the bits are on wires 0 to {n - 1}.")
            terms[tuple(sorted(map(int, word)))] = coefficient
        values = stack(list(terms.values()))
        if values.is_complex() and values.imag.any():
            raise ValueError("The Hamiltonian has a coefficient that is not real, so it is no cost.")
        values = values.real.to(device, dtype)
        return cls(tuple(terms)[1:], values[1:], values[0])

    def __call__(self, bits: Tensor) -> Tensor:
        """The energies (...) of bits (..., n)."""
        n = bits.shape[-1]
        places = padded(self.words, n).to(bits.device)

        def energies(rows: Tensor) -> Tensor:
            spins = functional.pad(1 - 2 * rows.to(self.coefficients), (0, 1), value=1)
            return spins[:, places].prod(-1) @ self.coefficients + self.constant

        row_bytes = places.numel() * self.coefficients.dtype.itemsize
        return by_rows(energies, bits.reshape(-1, n), row_bytes).view(bits.shape[:-1])


def is_hamiltonian(cost: object) -> bool:
    return hasattr(cost, "pauli_rep")
