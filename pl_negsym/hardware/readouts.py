"""The settings in which a device must measure a circuit, to give the means that are wanted of it."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pl_negsym.circuit.quantities import Expectations, Probabilities, Word, shared_settings, word_values
from pl_negsym.engines import tables
from pl_negsym.engines.constants import indices
from pl_negsym.engines.program import Operators
from pl_negsym.hardware.compile import Setting


class Readout:
    """A setting, and what is wanted of its bits. Its results are the words' means, and then the tables' entries."""

    def __init__(self, bases: dict[int, str]) -> None:
        self.setting: Setting = tuple(sorted(bases.items())) or ((0, "Z"),)  # a circuit must measure something
        self.bit_of = {wire: bit for bit, (wire, _) in enumerate(self.setting)}
        self.words: list[Word] = []
        self.tables: list[Probabilities] = []

    def add_word(self, word: Word) -> None:
        self.words.append(tuple((self.bit_of[wire], letter if letter in "01" else "Z") for wire, letter in word))

    def add_table(self, wires: Sequence[int]) -> None:
        self.tables.append(Probabilities(tuple(self.bit_of[wire] for wire in wires)))

    @property
    def quantities(self) -> tuple[Expectations | Probabilities, ...]:
        return (*([Expectations(tuple(self.words))] if self.words else []), *self.tables)

    def estimate(self, bits: NDArray[np.bool_]) -> NDArray[np.float64]:
        """The results (circuits, results) from bits (circuits, shots, bits)."""
        parts = [word_values(word, bits[..., [bit for bit, _ in word]]).mean(1, keepdims=True) for word in self.words]
        parts += [tables.shares(bits[..., table.wires]) for table in self.tables]
        return np.concatenate(parts, 1)


def _as_words(operators: Operators) -> list[Word]:
    choices = itertools.product(operators.letters, repeat=len(operators.wires))
    return [tuple(sorted(pair for pair in zip(operators.wires, own, strict=True) if pair[1] != "I")) for own in choices]


class Readouts:
    """Few readouts that between them give some means, each of words or of `Operators`."""

    def __init__(self, wanted: Sequence[Sequence[Word] | Operators]) -> None:
        words: list[tuple[int, Word]] = []  # each with the number of what wants it
        joint: list[tuple[int, tuple[int, ...]]] = []
        for number, own in enumerate(wanted):
            if isinstance(own, Operators) and own.letters == "01":
                joint.append((number, own.wires))
            else:
                words += [(number, word) for word in (_as_words(own) if isinstance(own, Operators) else own)]
        footprints = [word for _, word in words] + [tuple((wire, "Z") for wire in wires) for _, wires in joint]
        settings, chosen = shared_settings(footprints)
        self.each = [Readout(bases) for bases in settings]

        for (_, word), setting in zip(words, chosen, strict=False):
            self.each[setting].add_word(word)
        for (_, wires), setting in zip(joint, chosen[len(words) :], strict=True):
            self.each[setting].add_table(wires)

        # Where each of those begins among all the readouts' results.
        sizes = np.array([1] * len(words) + [2 ** len(wires) for _, wires in joint])
        starts = np.empty_like(sizes)
        order = np.argsort(chosen, kind="stable")
        starts[order] = sizes[order].cumsum() - sizes[order]
        columns: list[list[int]] = [[] for _ in wanted]
        for (number, _), start, size in zip((*words, *joint), starts, sizes, strict=True):
            columns[number] += range(start, start + size)
        self._columns = list(map(indices, columns))

    def means(self, results: Sequence[Tensor], number: int) -> Tensor:
        """The means (rows, ...) of what is wanted at `number`, from all the readouts' results."""
        joined = torch.cat(list(results), 1)
        return joined.index_select(1, self._columns[number].like(joined))
