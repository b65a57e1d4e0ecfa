"""The settings in which a device must measure a circuit, to give the means that are wanted of it.

A *setting* is a basis, X, Y or Z, for each of some wires. Each setting is a circuit of its own on the device.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pl_negsym.circuit import Circuit
from pl_negsym.circuit.quantities import Expectations, Probabilities, Quantity, Word, shared_settings, word_values
from pl_negsym.engines import tables
from pl_negsym.engines.cached_arrays import indices
from pl_negsym.engines.program import Measurer, Operators
from pl_negsym.hardware.compile import Setting


class Readout:
    """One setting, and what is wanted of its bits. Its results are the words' means, and then the tables' entries.

    Args:
        bases: The basis of each wire that is measured.

    Attributes:
        bit_of: The bit in which each wire's outcome is stored.
        words: The words whose means are wanted, on those bits.
        tables: The joint distributions that are wanted, on those bits.
    """

    def __init__(self, bases: dict[int, str]) -> None:
        self.setting: Setting = tuple(sorted(bases.items())) or ((0, "Z"),)  # a circuit must measure something
        self.bit_of = {wire: bit for bit, (wire, _) in enumerate(self.setting)}
        self.words: list[Word] = []
        self.tables: list[Probabilities] = []

    def add_word(self, word: Word) -> None:
        """Ask for the mean of a word. Once its wires are measured in their bases, each Pauli is a Z on a bit."""
        on_bits = [(self.bit_of[wire], letter if letter in "01" else "Z") for wire, letter in word]
        self.words.append(tuple(on_bits))

    def add_table(self, wires: Sequence[int]) -> None:
        """Ask for the joint distribution of these wires."""
        self.tables.append(Probabilities(tuple(self.bit_of[wire] for wire in wires)))

    @property
    def quantities(self) -> tuple[Expectations | Probabilities, ...]:
        """What an engine must compute to give the same results exactly."""
        if not self.words:
            return tuple(self.tables)
        return (Expectations(tuple(self.words)), *self.tables)

    def estimate(self, bits: NDArray[np.bool_]) -> NDArray[np.float64]:
        """The results (circuits, results) from bits (circuits, shots, bits)."""
        parts = []
        for word in self.words:
            word_bits = bits[..., [bit for bit, _ in word]]
            parts.append(word_values(word, word_bits).mean(1, keepdims=True))
        for table in self.tables:
            parts.append(tables.shares(bits[..., table.wires]))
        return np.concatenate(parts, 1)


class _Wanted(NamedTuple):
    """The mean of one word, or the joint distribution of its wires, which the quantity at this index needs."""

    quantity: int
    word: Word
    is_table: bool

    @property
    def n_results(self) -> int:
        return 2 ** len(self.word) if self.is_table else 1


def _as_words(operators: Operators) -> list[Word]:
    """The word for each choice of a letter on every wire."""
    words = []
    for letters in itertools.product(operators.letters, repeat=len(operators.wires)):
        pairs = zip(operators.wires, letters, strict=True)
        words.append(tuple(sorted((wire, letter) for wire, letter in pairs if letter != "I")))
    return words


class ReadoutMeasurer(Measurer):
    """Works quantities out from the results of a few readouts, which may be a device's estimates or exact values.

    Words share a readout wherever `shared_settings` finds that they can. Making one raises `Unsupported` for a
    quantity that does not follow from means.

    Attributes:
        readouts: What must be measured. `answers` takes a tensor (rows, results) for each.
    """

    def __init__(self, circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> None:
        super().__init__(circuit, quantities, dtype)
        wanted = self._wanted()
        settings, setting_of = shared_settings([item.word for item in wanted])
        self.readouts = [Readout(bases) for bases in settings]
        for item, setting in zip(wanted, setting_of, strict=True):
            if item.is_table:
                self.readouts[setting].add_table([wire for wire, _ in item.word])
            else:
                self.readouts[setting].add_word(item.word)

        # Joined, the results come readout by readout, and within each in the order of `wanted`.
        starts = {}
        start = 0
        for index in sorted(range(len(wanted)), key=setting_of.__getitem__):
            starts[index] = start
            start += wanted[index].n_results
        columns: list[list[int]] = [[] for _ in quantities]
        for index, item in enumerate(wanted):
            columns[item.quantity] += range(starts[index], starts[index] + item.n_results)
        self._columns = list(map(indices, columns))

    def _wanted(self) -> list[_Wanted]:
        """All that the quantities need, with the words before the tables, as in a readout's results."""
        words = []
        joint_tables = []
        for index, quantity in enumerate(self.quantities):
            means = self.as_means(quantity)
            if not isinstance(means, Operators):
                words += [_Wanted(index, word, is_table=False) for word in means]
            elif means.letters == "01":
                in_z = tuple((wire, "Z") for wire in means.wires)
                joint_tables.append(_Wanted(index, in_z, is_table=True))
            else:
                words += [_Wanted(index, word, is_table=False) for word in _as_words(means)]
        return words + joint_tables

    def means(self, state: Sequence[Tensor], index: int) -> Tensor:
        """The means (rows, ...) that the quantity at `index` needs. The `state` is the results of all the readouts."""
        joined = torch.cat(list(state), 1)
        return joined.index_select(1, self._columns[index].tensor_like(joined))
