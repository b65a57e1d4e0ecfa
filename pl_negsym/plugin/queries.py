"""Collecting all that a tape's measurements need of its circuit, so that the engines run once for all of them.

Each query returns a `Deferred`, a function that gives the value once the engines have run.

A postselected bit is copied to an ancilla wire when the circuit is read. Every value here is conditioned on those
ancillas. They are asked for after the other wires, and so they are the lowest bits of an outcome's index.
"""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import pennylane as qp
from pennylane.typing import TensorLike
from torch import Tensor

from pl_negsym.circuit.quantities import Density, Expectations, MeanSquare, Probabilities, Quantity, State, Word
from pl_negsym.plugin.engine_runner import BasisChanges, Runner
from pl_negsym.plugin.observables import Terms, compatible_with, real_vector

Deferred = Callable[[], TensorLike]  # the value has the rows as its first axis


def batched_trace(matrices: TensorLike) -> TensorLike:
    """The trace of each of (rows, size, size). Autograd differentiates neither `trace` with axes nor such `einsum`."""
    rows, size, _ = matrices.shape
    diagonals = matrices.reshape(rows, -1)[:, :: size + 1]
    return qp.math.sum(diagonals, axis=1)


class Queries:
    """The quantities that are wanted of one circuit and, after `run` or `receive`, their values.

    Attributes:
        layout: The circuit, with the labels of its wires.
        extra_values: Coefficients of observables, which become the last arrays among the parameters.
        means: The means (rows, words) of all the words that were asked for, once the engines have run.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.layout = runner.reading.layout
        self.extra_values: list[TensorLike] = []
        self.means: TensorLike = None
        self._column_of: dict[Word, int] = {}
        self._answers: dict[BasisChanges, dict[Quantity, TensorLike]] = {}
        self._postselected = runner.reading.postselected

    @property
    def is_postselected(self) -> bool:
        """Whether the circuit postselects any bit."""
        return bool(self._postselected)

    @property
    def all_labels(self) -> list[Hashable]:
        """The labels of all wires but the ancillas."""
        return [label for label, wire in self.layout.wire_of.items() if wire not in self._postselected]

    def asked(self) -> list[tuple[BasisChanges, list[Quantity]]]:
        """The quantities that are wanted, grouped by the changes of basis that come before them."""
        if self._column_of:
            self._ask(Expectations(tuple(self._column_of)))
        return [(changes, list(answers)) for changes, answers in self._answers.items()]

    def run(self) -> None:
        """Compute all that was asked for on our engines."""
        self.receive([self._runner(quantities, changes, self.extra_values) for changes, quantities in self.asked()])

    def receive(self, results: Sequence[Sequence[TensorLike]]) -> None:
        """Take the values of the quantities, in the order in which `asked` lists them."""
        for answers, values in zip(self._answers.values(), results, strict=True):
            answers.update(zip(answers, values, strict=True))
        if not self._column_of:
            return
        self.means = self._answers[()][Expectations(tuple(self._column_of))]
        if self._postselected:
            success_column = self._column_of[self._with_projectors(())]
            self.means = self.means / self.means[:, success_column, None]

    @functools.cached_property
    def columns(self) -> Sequence[TensorLike]:
        """The mean (rows,) of each word."""
        return self.means.unbind(1) if isinstance(self.means, Tensor) else self.means.T

    def _ask(self, quantity: Quantity, changes: BasisChanges = ()) -> Deferred:
        self._answers.setdefault(changes, {})[quantity] = None
        return lambda: self._answers[changes][quantity]

    def _with_ancillas(self, labels: Sequence[Hashable]) -> tuple[int, ...]:
        """The wires that have these labels, and then the ancillas."""
        wires = [self.layout.wire_of[label] for label in labels]
        return (*wires, *self._postselected)

    def _with_projectors(self, word: Word) -> Word:
        """A word times the projectors on the postselected bits."""
        projectors = [(wire, str(bit)) for wire, bit in self._postselected.items()]
        return tuple(sorted([*word, *projectors]))

    def _kept_outcomes(self, stop: int | None = None) -> slice:
        """The indices of the outcomes in which the ancillas show the postselected bits."""
        first = 0
        for bit in self._postselected.values():
            first = 2 * first + bit
        return slice(first, stop, 2 ** len(self._postselected))

    def sum_of_words(self, words: Sequence[Word], coefficients: Sequence[TensorLike]) -> Deferred:
        """The mean of a weighted sum of words."""
        column_of = self._column_of
        if self._postselected:
            column_of.setdefault(self._with_projectors(()), len(column_of))  # the probability of success
            words = [self._with_projectors(word) for word in words]
        columns = [column_of.setdefault(word, len(column_of)) for word in words]
        is_plain_word = len(columns) == 1 and type(coefficients[0]) in (int, float) and coefficients[0] == 1
        if is_plain_word:
            return WordMean(self, columns[0])
        return lambda: self.means[:, columns] @ compatible_with(real_vector(coefficients), self.means)

    def mean_square(self, terms: Terms) -> Deferred:
        """The mean of the square of a sum of Pauli words. This one does not work with postselection."""
        slot = self.layout.n_arrays + len(self.extra_values)
        self.extra_values.append(real_vector(terms.coefficients))
        return self._ask(MeanSquare(tuple(terms.words), slot))

    def joint_probabilities(self, labels: Sequence[Hashable], changes: BasisChanges = ()) -> Deferred:
        """The probability of each outcome of these wires together with the postselected bits."""
        table = self._ask(Probabilities(self._with_ancillas(labels)), changes)
        if not self._postselected:
            return table
        return lambda: table()[:, self._kept_outcomes()]

    def probabilities(self, labels: Sequence[Hashable], changes: BasisChanges = ()) -> Deferred:
        """The probability of each outcome of these wires."""
        joint = self.joint_probabilities(labels, changes)
        if not self._postselected:
            return joint
        return lambda: joint() / qp.math.sum(joint(), axis=1)[:, None]

    def density(self, labels: Sequence[Hashable]) -> Deferred:
        """The reduced density matrix of these wires."""
        matrices = self._ask(Density(self._with_ancillas(labels)))
        if not self._postselected:
            return matrices

        def conditioned() -> TensorLike:
            kept = self._kept_outcomes()
            block = matrices()[:, kept, kept]
            return block / batched_trace(block)[:, None, None]

        return conditioned

    def state(self, labels: Sequence[Hashable]) -> Deferred:
        """The amplitudes of these wires. All others must be ancillas, or work wires that are back in |0>."""
        wires = self._with_ancillas(labels)
        work_wires = sorted(set(self.layout.wire_of.values()) - set(wires))
        amplitudes = self._ask(State((*work_wires, *wires)))
        if not self._postselected and not work_wires:
            return amplitudes

        def conditioned() -> TensorLike:
            # The work wires are the highest bits, so the outcomes in which they are 0 come first.
            kept = amplitudes()[:, self._kept_outcomes(stop=2 ** len(wires))]
            probabilities = qp.math.real(kept * qp.math.conj(kept))
            norm = qp.math.sqrt(qp.math.sum(probabilities, axis=1))
            return kept / norm[:, None]

        return conditioned


@dataclass
class WordMean:
    """The deferred mean of one word. It tells its column, so that a caller can take all of `Queries.means` at once."""

    queries: Queries
    column: int

    def __call__(self) -> TensorLike:
        return self.queries.columns[self.column]
