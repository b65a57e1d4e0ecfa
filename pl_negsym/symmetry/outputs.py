"""A circuit's measurements as sums of the means of Pauli words."""

import itertools
from collections.abc import Hashable, Sequence

import numpy as np
import pennylane as qp
from pennylane.measurements import ExpectationMP, MeasurementProcess, ProbabilityMP
from pennylane.operation import Operator
from pennylane.typing import TensorLike

from pl_negsym.circuit.gates import word_matrix
from pl_negsym.symmetry.session import Unprovable
from pl_negsym.tensors import as_tensor

# A Pauli word on wires that have the user's labels: a (wire, letter) pair wherever the letter is not "I".
LabelledWord = tuple[tuple[Hashable, str], ...]
_Term = tuple[LabelledWord, TensorLike]  # a word and its coefficient, which may be a symbol

_MOST_MATRIX_WIRES = 4  # a matrix on these is a sum of 256 words
_MOST_JOINT_WIRES = 12  # and a probability on these of 4,096
_ROUNDING = 1e-12  # a coefficient this much smaller than the largest is a zero


def labelled_word(wires: Sequence[Hashable], letters: str) -> LabelledWord:
    """The word that has one of `letters` on each of `wires`."""
    return tuple((wire, letter) for wire, letter in zip(wires, letters, strict=True) if letter != "I")


def _is_fixed(value: TensorLike) -> bool:
    """Whether a parameter is plain numbers, and neither traced nor trained."""
    if getattr(value, "requires_grad", False):
        return False
    (unwrapped,) = qp.math.unwrap([value])
    return np.asarray(unwrapped).dtype != object


def _pauli_terms(observable: Operator) -> list[_Term]:
    """Write an observable as a sum of Pauli words."""
    if observable.pauli_rep is not None:
        return [(tuple(word.items()), coefficient) for word, coefficient in observable.pauli_rep.items()]
    if isinstance(observable, qp.ops.Sum):
        return [term for operand in observable.operands for term in _pauli_terms(operand)]
    if isinstance(observable, qp.ops.SProd):
        return [(word, observable.scalar * coefficient) for word, coefficient in _pauli_terms(observable.base)]
    return _terms_of_matrix(observable)


def _terms_of_matrix(observable: Operator) -> list[_Term]:
    """Expand an observable's matrix M in Pauli words. The coefficient of P is tr(P M) / dimension."""
    wires = observable.wires.labels
    if len(wires) > _MOST_MATRIX_WIRES or not observable.has_matrix or not all(map(_is_fixed, observable.data)):
        raise Unprovable(f"it measures {observable.name}, which is no fixed matrix on up to {_MOST_MATRIX_WIRES} wires")
    matrix = as_tensor(observable.matrix()).numpy(force=True)
    words = ["".join(letters) for letters in itertools.product("IXYZ", repeat=len(wires))]
    coefficients = np.array([np.trace(word_matrix(word) @ matrix).real for word in words]) / len(matrix)
    negligible = _ROUNDING * abs(coefficients).max()
    return [
        (labelled_word(wires, word), float(coefficient))
        for word, coefficient in zip(words, coefficients, strict=True)
        if abs(coefficient) > negligible
    ]


def _subwords(bases: LabelledWord) -> list[LabelledWord]:
    """The words that any function of some wires' outcomes is a sum of, where each wire is measured in its basis."""
    if len(bases) > _MOST_JOINT_WIRES:
        raise Unprovable(f"it measures more than {_MOST_JOINT_WIRES} wires jointly")
    return [word for size in range(len(bases) + 1) for word in itertools.combinations(bases, size)]


def _measured_bases(measurement: MeasurementProcess) -> LabelledWord | None:
    """The Pauli in whose basis each wire is measured, or `None` unless each has just one."""
    observable = measurement.obs
    if observable is None:
        return tuple((wire, "Z") for wire in measurement.wires)
    factors = getattr(observable, "operands", [observable])
    if not all(type(factor) in (qp.X, qp.Y, qp.Z) for factor in factors):
        return None
    ((word, _),) = _pauli_terms(observable)
    return word if len(word) == len(measurement.wires) == len(factors) else None


def outputs_of(measurement: MeasurementProcess) -> tuple[list[list[LabelledWord]], list[TensorLike]]:
    """Find the Pauli words on whose means a measurement depends, or raise `Unprovable`.

    Returns:
        The words in each number that the measurement gives, and those of their coefficients that could vary.
    """
    is_expectation = type(measurement) is ExpectationMP
    if is_expectation and measurement.obs is not None:
        terms = _pauli_terms(measurement.obs)
        words = [word for word, _ in terms]
        coefficients = [coefficient for _, coefficient in terms]
        return [words], coefficients
    # What remains is probabilities, or the mean of some function of mid-circuit measurements.
    if is_expectation or type(measurement) is ProbabilityMP:
        bases = _measured_bases(measurement)
        if bases is not None:
            n_outputs = 1 if is_expectation else 2 ** len(bases)
            return [_subwords(bases)] * n_outputs, []
    raise Unprovable("it returns something other than expectations, or probabilities in Pauli bases")
