"""PennyLane's measurements without shots, from the engines' quantities. All of this works on any library's arrays.

A measurement is first *planned*: it tells a `Queries` what it needs, and gets a function that gives its value later.
Nothing is grouped by commutation here, since an engine gives the means of any words from one state.
"""

from collections.abc import Sequence

import pennylane as qp
import torch
from pennylane.exceptions import DeviceError
from pennylane.measurements import (
    DensityMatrixMP,
    ExpectationMP,
    MeasurementProcess,
    MutualInfoMP,
    ProbabilityMP,
    PurityMP,
    StateMeasurement,
    StateMP,
    VarianceMP,
    VnEntropyMP,
)
from pennylane.operation import Operator
from pennylane.typing import TensorLike
from torch import Tensor

from pl_negsym.plugin import observables
from pl_negsym.plugin.engine_runner import Runner, basis_changes_for
from pl_negsym.plugin.observables import Terms, compatible_with, terms_of
from pl_negsym.plugin.queries import Deferred, Queries, WordMean, batched_trace

_MOST_DENSITY_WIRES = 6  # an observable on more is applied to the state vector, if there is one
_FUNCTIONS_OF_DENSITY = (PurityMP, VnEntropyMP, MutualInfoMP)


def _mean_of_power(queries: Queries, observable: Operator, power: int) -> Deferred:
    """The mean of a power of any observable, from the state vector or from its wires' density matrix."""
    from_state = len(observable.wires) > _MOST_DENSITY_WIRES and not queries.layout.circuit.is_mixed
    wires = queries.all_labels if from_state else list(observable.wires)
    state = queries.state(wires) if from_state else queries.density(wires)

    def apply_power(vectors: TensorLike) -> TensorLike:
        for _ in range(power):
            vectors = observables.apply(observable, vectors, wires)
        return vectors

    def mean_from_state() -> TensorLike:
        psi = state()
        applied = apply_power(psi)
        return qp.math.real(qp.math.sum(qp.math.conj(psi) * applied, axis=1))

    def mean_from_density() -> TensorLike:
        # tr(O rho) sums the diagonal of O applied to rho's columns, which are the rows of its conjugate.
        rho = state()
        columns = qp.math.conj(rho).reshape(-1, rho.shape[-1])
        applied = apply_power(columns).reshape(rho.shape)
        return qp.math.real(batched_trace(applied))

    return mean_from_state if from_state else mean_from_density


def _mean(queries: Queries, terms: Terms) -> Deferred:
    if not terms.others:
        # An empty sum is asked for as 0 times the identity.
        return queries.sum_of_words(terms.words or [()], terms.coefficients or [0])
    parts = []
    if terms.words:
        parts.append((1, queries.sum_of_words(terms.words, terms.coefficients)))
    for coefficient, observable in terms.others:
        parts.append((coefficient, _mean_of_power(queries, observable, 1)))
    return lambda: sum(compatible_with(qp.math.real(coefficient), part()) * part() for coefficient, part in parts)


def _variance(queries: Queries, observable: Operator) -> Deferred:
    terms = terms_of(observable, queries.layout.wire_of)
    mean = _mean(queries, terms)
    if len(terms.words) <= 1 and not terms.others:
        # A Pauli squares to 1 and a projector to itself, so the square of one word is its projectors.
        squares = [tuple((wire, letter) for wire, letter in word if letter in "01") for word in terms.words]
        coefficients = [coefficient * coefficient for coefficient in terms.coefficients]
        mean_square = _mean(queries, Terms(squares, coefficients, others=[]))
    elif terms.is_pauli_sum and not queries.is_postselected:
        mean_square = queries.mean_square(terms)
    else:
        mean_square = _mean_of_power(queries, observable, 2)
    return lambda: mean_square() - mean() ** 2


def _probabilities(queries: Queries, mp: ProbabilityMP) -> Deferred:
    if mp.obs is None:
        return queries.probabilities(mp.wires)
    terms = terms_of(mp.obs, queries.layout.wire_of)
    is_one_word = terms.is_pauli_sum and len(terms.words) == 1 and len(terms.words[0]) == len(mp.wires)
    if is_one_word and len(mp.wires) > _MOST_DENSITY_WIRES:
        return queries.probabilities(mp.wires, basis_changes_for(dict(terms.words[0])))
    density = queries.density(mp.wires)
    return lambda: observables.probabilities_in_eigenbasis(mp.obs, density())


def _moment_of_eigenvalues(queries: Queries, mp: ExpectationMP | VarianceMP) -> Deferred:
    """The mean or variance of a measurement that has a value for each outcome, as a mid-circuit measurement does."""
    table = queries.probabilities(mp.wires)

    def moment() -> TensorLike:
        as_floats = mp.eigvals() * 1.0
        values = compatible_with(as_floats, table())
        mean = table() @ values
        if isinstance(mp, ExpectationMP):
            return mean
        return table() @ values**2 - mean**2

    return moment


def _function_of_density(queries: Queries, mp: StateMeasurement) -> Deferred:
    """A purity or an entropy, which PennyLane works out from the reduced density matrix."""
    density = queries.density(mp.wires)
    # It takes the wires' labels for axes of the matrix.
    numbered = mp.map_wires({label: axis for axis, label in enumerate(mp.wires)})
    return lambda: numbered.process_density_matrix(density(), numbered.wires)


def _from_whole_state(queries: Queries, mp: StateMeasurement) -> Deferred:
    """`qp.state()`, or a measurement of the user's own, which is given the state of each row."""
    is_mixed = queries.layout.circuit.is_mixed
    ask_for_state = queries.density if is_mixed else queries.state
    if type(mp) is StateMP:
        return ask_for_state(mp.wires)
    wires = qp.wires.Wires(queries.all_labels)
    states = ask_for_state(wires)
    process = mp.process_density_matrix if is_mixed else mp.process_state
    return lambda: qp.math.stack([process(state, wires) for state in states()])


def plan_measurement(queries: Queries, mp: MeasurementProcess) -> Deferred:
    """Add what a measurement needs to `queries`. The result gives its value (rows, ...) once they have run."""
    mp_type = type(mp)
    if mp_type in (ExpectationMP, VarianceMP) and mp.obs is None:
        return _moment_of_eigenvalues(queries, mp)
    if mp_type is ExpectationMP:
        return _mean(queries, terms_of(mp.obs, queries.layout.wire_of))
    if mp_type is VarianceMP:
        return _variance(queries, mp.obs)
    if mp_type is ProbabilityMP:
        return _probabilities(queries, mp)
    if mp_type is DensityMatrixMP:
        return queries.density(mp.wires)
    if mp_type in _FUNCTIONS_OF_DENSITY:
        return _function_of_density(queries, mp)
    if isinstance(mp, StateMeasurement):
        return _from_whole_state(queries, mp)
    raise DeviceError(f"{mp} is not accepted without shots on negsym.qubit. Give the QNode shots.")


def measure_exactly(runner: Runner, measurements: Sequence[MeasurementProcess]) -> list[TensorLike]:
    """Each measurement's value, with the rows first."""
    queries = Queries(runner)
    values = [plan_measurement(queries, mp) for mp in measurements]
    queries.run()
    return [value() for value in values]


def measure_as_one_tensor(runner: Runner, measurements: Sequence[MeasurementProcess]) -> Tensor:
    """The values of all the measurements, flattened and joined into one tensor (rows, values)."""
    queries = Queries(runner)
    values = [plan_measurement(queries, mp) for mp in measurements]
    queries.run()
    # Most models measure a list of words, and the engine's own tensor is then the result.
    columns = [value.column for value in values if isinstance(value, WordMean)]
    if len(columns) == len(values) and columns == list(range(queries.means.shape[1])):
        return queries.means
    return torch.cat([value().reshape(runner.rows, -1) for value in values], 1)
