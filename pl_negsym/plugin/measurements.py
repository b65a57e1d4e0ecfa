"""PennyLane's measurements without shots, from the engines' quantities. All of this works on any library's arrays."""

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import pennylane as qp
import torch
from pennylane import measurements as kinds
from pennylane.exceptions import DeviceError
from torch import Tensor

from pl_negsym.circuit.quantities import Density, Expectations, MeanSquare, Probabilities, Quantity, State, Word
from pl_negsym.plugin import observables
from pl_negsym.plugin.observables import Terms, beside, real_vector, terms_of
from pl_negsym.plugin.running import Runner, Turns, as_turns

Later = Callable[[], Any]  # gives a value (rows, ...) once the engines have run

_MOST_DENSITY_WIRES = 6  # an observable on more is applied to the state vector, if there is one
_OF_DENSITY = (kinds.DensityMatrixMP, kinds.PurityMP, kinds.VnEntropyMP, kinds.MutualInfoMP)


def _trace(matrices: Any) -> Any:
    """Of each of (rows, size, size). Autograd differentiates neither `trace` with axes nor such an `einsum`."""
    rows, size, _ = matrices.shape
    return qp.math.sum(matrices.reshape(rows, -1)[:, :: size + 1], axis=1)


class Questions:
    """Collects what is wanted of a circuit, so that `run` can ask for it all at once.

    Each value is conditioned on the postselected bits.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.layout = runner.reading.layout
        self._flags = runner.reading.postselected
        self._words: dict[Word, int] = {}
        self.extra: list[Any] = []  # coefficients, which become the last arrays among the parameters
        self._answers: dict[Turns, dict[Quantity, Any]] = {}
        self.means: Any = None  # (rows, words), once it has run
        # The place of the postselected bits among all that the flags could show.
        self._kept = sum(bit << place for place, bit in enumerate(reversed(self._flags.values())))

    def _ask(self, quantity: Quantity, turns: Turns = ()) -> Later:
        self._answers.setdefault(turns, {})[quantity] = None
        return lambda: self._answers[turns][quantity]

    def asked(self) -> list[tuple[Turns, list[Quantity]]]:
        """The quantities that are wanted, by the turns that come before them."""
        if self._words:
            self._ask(Expectations(tuple(self._words)))
        return [(turns, list(answers)) for turns, answers in self._answers.items()]

    def run(self) -> None:
        self.receive([self._runner(quantities, turns, self.extra) for turns, quantities in self.asked()])

    def receive(self, results: Sequence[Sequence[Any]]) -> None:
        """Take the values of what was `asked`."""
        for answers, own in zip(self._answers.values(), results, strict=True):
            answers.update(zip(answers, own, strict=True))
        if self._words:
            self.means = self._answers[()][Expectations(tuple(self._words))]
            if self._flags:
                self.means = self.means / self.means[:, self._words[self._conditioned(())], None]

    @functools.cached_property
    def columns(self) -> Sequence[Any]:
        return self.means.unbind(1) if isinstance(self.means, Tensor) else self.means.T

    def _wires(self, labels: Sequence[Hashable]) -> tuple[int, ...]:
        return (*map(self.layout.wire_of.__getitem__, labels), *self._flags)

    def _conditioned(self, word: Word) -> Word:
        return tuple(sorted([*word, *((wire, str(bit)) for wire, bit in self._flags.items())]))

    def sum_of_words(self, words: Sequence[Word], coefficients: Sequence[Any]) -> Later:
        if self._flags:
            self._words.setdefault(self._conditioned(()), len(self._words))
            words = [self._conditioned(word) for word in words]
        columns = [self._words.setdefault(word, len(self._words)) for word in words]
        if len(columns) == 1 and type(coefficients[0]) in (int, float) and coefficients[0] == 1:
            return _Column(self, columns[0])
        return lambda: self.means[:, columns] @ beside(real_vector(coefficients), self.means)

    def mean_square(self, terms: Terms) -> Later:
        """Of a sum of Pauli words, without postselection."""
        self.extra.append(real_vector(terms.coefficients))
        return self._ask(MeanSquare(tuple(terms.words), self.layout.n_arrays + len(self.extra) - 1))

    def joint_probabilities(self, labels: Sequence[Hashable], turns: Turns = ()) -> Later:
        """The probability of each outcome together with the postselected bits."""
        table = self._ask(Probabilities(self._wires(labels)), turns)
        return (lambda: table()[:, self._kept :: 2 ** len(self._flags)]) if self._flags else table

    def probabilities(self, labels: Sequence[Hashable], turns: Turns = ()) -> Later:
        joint = self.joint_probabilities(labels, turns)
        return (lambda: joint() / qp.math.sum(joint(), axis=1)[:, None]) if self._flags else joint

    def density(self, labels: Sequence[Hashable]) -> Later:
        matrices = self._ask(Density(self._wires(labels)))

        def conditioned() -> Any:
            kept = slice(self._kept, None, 2 ** len(self._flags))
            block = matrices()[:, kept, kept]
            return block / _trace(block)[:, None, None]

        return conditioned if self._flags else matrices

    def state(self, labels: Sequence[Hashable]) -> Later:
        """The amplitudes of these wires. All others must be flags, or work wires that are back in |0>."""
        wires = self._wires(labels)
        others = tuple(sorted(set(self.layout.wire_of.values()) - set(wires)))
        amplitudes = self._ask(State((*others, *wires)))

        def conditioned() -> Any:
            kept = amplitudes()[:, self._kept : 2 ** len(wires) : 2 ** len(self._flags)]
            norm = qp.math.sqrt(qp.math.sum(qp.math.real(kept * qp.math.conj(kept)), axis=1))
            return kept / norm[:, None]

        return conditioned if len(wires) + len(others) > len(labels) else amplitudes

    @property
    def is_postselected(self) -> bool:
        return bool(self._flags)

    @property
    def all_labels(self) -> list[Hashable]:
        return [label for label, wire in self.layout.wire_of.items() if wire not in self._flags]


@dataclass
class _Column:
    """The mean of one word."""

    questions: Questions
    place: int

    def __call__(self) -> Any:
        return self.questions.columns[self.place]


def _power_mean(questions: Questions, observable: Any, power: int) -> Later:
    """The mean of any observable, or of its square."""
    by_state = len(observable.wires) > _MOST_DENSITY_WIRES and not questions.layout.circuit.is_mixed
    wires = questions.all_labels if by_state else list(observable.wires)
    source = questions.state(wires) if by_state else questions.density(wires)

    def mean() -> Any:
        # tr(O rho) sums the diagonal of O applied to rho's columns, which are the rows of its conjugate.
        state = source()
        vectors = state if by_state else qp.math.conj(state).reshape(-1, state.shape[-1])
        for _ in range(power):
            vectors = observables.apply(observable, vectors, wires)
        if by_state:
            return qp.math.real(qp.math.sum(qp.math.conj(state) * vectors, axis=1))
        return qp.math.real(_trace(vectors.reshape(state.shape)))

    return mean


def _mean(questions: Questions, terms: Terms) -> Later:
    if not terms.others:
        return questions.sum_of_words(terms.words or [()], terms.coefficients or [0])
    parts = [(1, questions.sum_of_words(terms.words, terms.coefficients))] if terms.words else []
    parts += [(coefficient, _power_mean(questions, other, 1)) for coefficient, other in terms.others]
    return lambda: sum(beside(qp.math.real(coefficient), part()) * part() for coefficient, part in parts)


def _variance(questions: Questions, observable: Any) -> Later:
    terms = terms_of(observable, questions.layout.wire_of)
    mean = _mean(questions, terms)
    if len(terms.words) <= 1 and not terms.others:  # a word's square is its projectors
        projectors = [tuple(pair for pair in word if pair[1] in "01") for word in terms.words]
        mean_square = _mean(questions, Terms(projectors, [weight * weight for weight in terms.coefficients], []))
    elif terms.is_pauli_sum and not questions.is_postselected:
        mean_square = questions.mean_square(terms)
    else:
        mean_square = _power_mean(questions, observable, 2)
    return lambda: mean_square() - mean() ** 2


def _probabilities(questions: Questions, mp: Any) -> Later:
    if mp.obs is None:
        return questions.probabilities(mp.wires)
    terms = terms_of(mp.obs, questions.layout.wire_of)
    if terms.is_pauli_sum and len(terms.words) == 1 and len(terms.words[0]) == len(mp.wires) > _MOST_DENSITY_WIRES:
        return questions.probabilities(mp.wires, as_turns(dict(terms.words[0])))
    density = questions.density(mp.wires)
    return lambda: observables.probabilities_in_eigenbasis(mp.obs, density())


def _moment_of_eigenvalues(questions: Questions, mp: Any) -> Later:
    """For a measurement that has values for its wires' bits, as those of mid-circuit measurements do."""
    table = questions.probabilities(mp.wires)

    def moment() -> Any:
        values = beside(mp.eigvals() * 1.0, table())
        mean = table() @ values
        return mean if isinstance(mp, kinds.ExpectationMP) else table() @ values**2 - mean**2

    return moment


def plan_measurement(questions: Questions, mp: Any) -> Later:
    kind = type(mp)
    if kind in (kinds.ExpectationMP, kinds.VarianceMP) and mp.obs is None:
        return _moment_of_eigenvalues(questions, mp)
    if kind is kinds.ExpectationMP:
        return _mean(questions, terms_of(mp.obs, questions.layout.wire_of))
    if kind is kinds.VarianceMP:
        return _variance(questions, mp.obs)
    if kind is kinds.ProbabilityMP:
        return _probabilities(questions, mp)
    if kind in _OF_DENSITY:
        density = questions.density(mp.wires)
        if kind is kinds.DensityMatrixMP:
            return density
        numbered = mp.map_wires({label: place for place, label in enumerate(mp.wires)})  # it takes labels for axes
        return lambda: numbered.process_density_matrix(density(), numbered.wires)
    if not isinstance(mp, kinds.StateMeasurement):
        raise DeviceError(f"{mp} is not accepted without shots on negsym.qubit. Give the QNode shots.")
    is_mixed = questions.layout.circuit.is_mixed
    wires = mp.wires if kind is kinds.StateMP else qp.wires.Wires(questions.all_labels)
    state = questions.density(wires) if is_mixed else questions.state(wires)
    if kind is kinds.StateMP:
        return state
    process = mp.process_density_matrix if is_mixed else mp.process_state
    return lambda: qp.math.stack([process(row, wires) for row in state()])


def measure_exactly(runner: Runner, measurements: Sequence[Any]) -> list[Any]:
    """Each measurement's value, with the rows first."""
    questions = Questions(runner)
    values = [plan_measurement(questions, mp) for mp in measurements]
    questions.run()
    return [value() for value in values]


def measure_as_one_tensor(runner: Runner, measurements: Sequence[Any]) -> Tensor:
    """The same in torch, flattened and joined: (rows, values)."""
    questions = Questions(runner)
    values = [plan_measurement(questions, mp) for mp in measurements]
    questions.run()
    places = [value.place for value in values if isinstance(value, _Column)]
    if len(places) == len(values) and places == list(range(questions.means.shape[1])):
        return questions.means
    return torch.cat([value().reshape(runner.rows, -1) for value in values], 1)
