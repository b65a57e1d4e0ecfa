"""A circuit's measurements as sums of the means of Pauli words."""

import itertools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pennylane as qp
from pennylane.measurements import ExpectationMP, ProbabilityMP

from pl_negsym.circuit.gates import word_matrix
from pl_negsym.symmetry.symbols import Unprovable
from pl_negsym.tensors import as_tensor

Word = tuple[tuple[Hashable, str], ...]

_MOST_MATRIX_WIRES = 4  # a matrix on these is a sum of 256 words
_MOST_JOINT_WIRES = 12  # and a probability on these of 4,096
_ROUNDING = 1e-12  # a coefficient this much smaller than the largest is a zero


def _is_fixed(value: Any) -> bool:
    """Whether a parameter is plain numbers, and neither traced nor trained."""
    return not getattr(value, "requires_grad", False) and np.asarray(qp.math.unwrap([value])[0]).dtype != object


def _terms(observable: Any) -> list[tuple[Word, Any]]:
    """Each word with its coefficient."""
    if observable.pauli_rep is not None:
        return [(tuple(word.items()), coefficient) for word, coefficient in observable.pauli_rep.items()]
    if isinstance(observable, qp.ops.Sum):
        return [term for operand in observable.operands for term in _terms(operand)]
    if isinstance(observable, qp.ops.SProd):
        return [(word, observable.scalar * coefficient) for word, coefficient in _terms(observable.base)]
    wires = observable.wires.labels
    if len(wires) > _MOST_MATRIX_WIRES or not observable.has_matrix or not all(map(_is_fixed, observable.data)):
        raise Unprovable(f"it measures {observable.name}, which is no fixed matrix on up to {_MOST_MATRIX_WIRES} wires")
    matrix = as_tensor(observable.matrix()).numpy(force=True)
    names = ["".join(letters) for letters in itertools.product("IXYZ", repeat=len(wires))]
    coefficients = np.array([np.trace(word_matrix(name) @ matrix).real for name in names]) / len(matrix)
    return [
        (tuple((wire, letter) for wire, letter in zip(wires, name, strict=True) if letter != "I"), float(coefficient))
        for name, coefficient in zip(names, coefficients, strict=True)
        if abs(coefficient) > _ROUNDING * abs(coefficients).max()
    ]


def _all_products(letters: Sequence[tuple[Hashable, str]]) -> list[Word]:
    """The words in any function of these wires' outcomes."""
    if len(letters) > _MOST_JOINT_WIRES:
        raise Unprovable(f"it measures more than {_MOST_JOINT_WIRES} wires jointly")
    return [word for size in range(len(letters) + 1) for word in itertools.combinations(letters, size)]


def outputs_of(measurement: Any) -> tuple[list[list[Word]], list[Any]]:
    """The words in each number that a measurement gives, and those of their coefficients that could vary."""
    kind, observable = type(measurement), measurement.obs
    in_z = [(wire, "Z") for wire in measurement.wires]
    if kind is ExpectationMP and observable is None:  # of mid-circuit measurements
        return [_all_products(in_z)], []
    if kind is ExpectationMP:
        terms = _terms(observable)
        return [[word for word, _ in terms]], [coefficient for _, coefficient in terms]
    if kind is ProbabilityMP and observable is None:
        return [_all_products(in_z)] * 2 ** len(in_z), []
    if kind is ProbabilityMP and all(
        type(own) in (qp.X, qp.Y, qp.Z) for own in getattr(observable, "operands", [observable])
    ):
        ((word, _),) = _terms(observable)
        if len(word) == len(in_z) == len(getattr(observable, "operands", [observable])):
            return [_all_products(word)] * 2 ** len(word), []
    raise Unprovable("it returns something other than expectations, or probabilities in Pauli bases")
