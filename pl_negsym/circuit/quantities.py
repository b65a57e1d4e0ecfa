"""What can be asked of a circuit. An engine answers each with one tensor, whose first axis is the rows."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pl_negsym.circuit.gates import LETTERS

# A product of one-qubit operators: some wires in rising order, each with one of `LETTERS` other than "I".
Word = tuple[tuple[int, str], ...]


@dataclass(frozen=True)
class Expectations:
    """The mean (rows, words) of each word."""

    words: tuple[Word, ...]


@dataclass(frozen=True)
class MeanSquare:
    """The mean (rows,) of the square of a sum of Pauli words. Their coefficients are the array in `slot`."""

    words: tuple[Word, ...]
    slot: int


@dataclass(frozen=True)
class Probabilities:
    """The distribution (rows, 2**wires) of the bits of these wires. The first is the most significant."""

    wires: tuple[int, ...]


@dataclass(frozen=True)
class Samples:
    """Booleans (rows, shots, wires) from measuring these wires together."""

    wires: tuple[int, ...]
    shots: int


@dataclass(frozen=True)
class Density:
    """The reduced density matrix (rows, 2**wires, 2**wires)."""

    wires: tuple[int, ...]


@dataclass(frozen=True)
class State:
    """The amplitudes (rows, 2**wires). The wires are all of the circuit's, in any order."""

    wires: tuple[int, ...]


@dataclass(frozen=True)
class Distribution:
    """The distribution of all the wires' bits, in any form that gives both samples and their probabilities.

    It is the table that `Probabilities` gives, or the sites (rows, wires, bond, 2, bond) of a matrix product state.
    """

    wires: tuple[int, ...]


Quantity = Expectations | MeanSquare | Probabilities | Samples | Density | State | Distribution


def basis_of(letter: str) -> str:
    """The Pauli in whose basis a letter is diagonal."""
    return "Z" if letter in "01" else letter


def _wires_and_bases(quantity: Quantity) -> Iterable[tuple[int, str | None]]:
    if isinstance(quantity, Expectations | MeanSquare):
        return ((wire, basis_of(letter)) for word in quantity.words for wire, letter in word)
    basis = None if isinstance(quantity, Density | State) else "Z"
    return zip(quantity.wires, itertools.repeat(basis))


def measured_bases(quantities: Iterable[Quantity]) -> dict[int, str | None]:
    """The wires that the quantities depend on. Each has the one basis in which it is measured, or `None`."""
    bases: dict[int, str | None] = {}
    for quantity in quantities:
        for wire, basis in _wires_and_bases(quantity):
            agrees = bases.get(wire, basis) == basis
            bases[wire] = basis if agrees else None
    return bases


def _first_fit(settings: Sequence[dict[int, str]], bases: Sequence[tuple[int, str]]) -> int | None:
    """The index of the first setting that measures none of these wires in another basis."""
    for index, setting in enumerate(settings):
        if all(setting.get(wire, basis) == basis for wire, basis in bases):
            return index
    return None


def shared_settings(words: Sequence[Word]) -> tuple[list[dict[int, str]], list[int]]:
    """Group words that can be measured in the same shots.

    A *setting* is a basis for each of some wires. Each word joins the first setting that it fits. The longest words
    go first, and the order in which they were asked for does not matter.

    Returns:
        The settings, and for each word the index of its setting.
    """
    footprints = [sorted((wire, basis_of(letter)) for wire, letter in word) for word in words]
    settings: list[dict[int, str]] = []
    chosen = [0] * len(words)
    longest_first = sorted(range(len(words)), key=lambda number: (-len(words[number]), footprints[number]))
    for number in longest_first:
        index = _first_fit(settings, footprints[number])
        if index is None:
            index = len(settings)
            settings.append({})
        settings[index].update(footprints[number])
        chosen[number] = index
    return settings, chosen


def word_values(word: Word, bits: NDArray) -> NDArray:
    """A word's value (rows, shots), from the bits (rows, shots, letters) of its wires in their bases."""
    letters = np.array([letter for _, letter in word], str)
    is_projector = np.isin(letters, ["0", "1"])
    projected_bits = letters[is_projector] == "1"
    passes_projectors = (bits[..., is_projector] == projected_bits).all(-1)
    parity = bits[..., ~is_projector].sum(-1) % 2
    return passes_projectors * (1.0 - 2 * parity)


def _letter_product(first: str, second: str) -> tuple[complex, str]:
    """The product of two Paulis, as a phase and a Pauli: the only one that it has an overlap with."""
    overlaps = {letter: np.trace(LETTERS[letter] @ LETTERS[first] @ LETTERS[second]) / 2 for letter in "IXYZ"}
    return next((complex(phase), letter) for letter, phase in overlaps.items() if phase)


_PRODUCTS = {pair: _letter_product(*pair) for pair in itertools.product("IXYZ", repeat=2)}


def word_product(first: Word, second: Word) -> tuple[complex, Word]:
    """The product of two Pauli words, as a phase and a word."""
    letters = dict(first)
    phase = 1 + 0j
    for wire, letter in second:
        factor, product = _PRODUCTS[letters.get(wire, "I"), letter]
        letters[wire] = product
        phase *= factor
    word = sorted((wire, letter) for wire, letter in letters.items() if letter != "I")
    return phase, tuple(word)
