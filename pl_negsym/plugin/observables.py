"""PennyLane's observables as sums of words and of other terms. All of this works on any library's arrays."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qp
import torch
from pennylane.exceptions import DeviceError
from pennylane.ops.qubit.observables import BasisStateProjector, StateVectorProjector
from torch import Tensor

from pl_negsym.circuit.quantities import Word
from pl_negsym.tensors import as_tensor, stack

_PAULIS = {qp.X: "X", qp.Y: "Y", qp.Z: "Z"}


class Terms(NamedTuple):
    """An observable as a weighted sum. Words are cheap at any width, and the `others` need their wires' state."""

    words: list[Word]
    coefficients: list[Any]
    others: list[tuple[Any, Any]]  # each with its coefficient first

    @property
    def is_pauli_sum(self) -> bool:
        return not self.others and all(letter in "XYZ" for word in self.words for _, letter in word)


def _summands(observable: Any, coefficient: Any) -> Iterator[tuple[Any, Any]]:
    if observable.pauli_rep is None and isinstance(observable, qp.ops.Sum):
        for operand in observable.operands:
            yield from _summands(operand, coefficient)
    elif observable.pauli_rep is None and isinstance(observable, qp.ops.SProd):
        yield from _summands(observable.base, coefficient * observable.scalar)
    else:
        yield coefficient, observable


def terms_of(observable: Any, wire_of: Mapping[Hashable, int]) -> Terms:
    if letter := _PAULIS.get(type(observable)):
        return Terms([((wire_of[observable.wires[0]], letter),)], [1], [])
    if observable.batch_size is not None:
        raise DeviceError("A batch of observables is not supported on negsym.qubit. Send one row at a time.")
    terms = Terms([], [], [])
    for coefficient, summand in _summands(observable, 1):
        if summand.pauli_rep is not None:
            for word, weight in summand.pauli_rep.items():
                terms.words.append(tuple(sorted((wire_of[wire], letter) for wire, letter in word.items())))
                terms.coefficients.append(coefficient * weight)
        elif isinstance(summand, BasisStateProjector):
            bits = (str(int(bit)) for bit in summand.data[0])
            terms.words.append(tuple(sorted(zip(map(wire_of.__getitem__, summand.wires), bits, strict=True))))
            terms.coefficients.append(coefficient)
        else:
            terms.others.append((coefficient, summand))
    return terms


def real_vector(coefficients: Sequence[Any]) -> Any:
    """Numbers of any library as one real array."""
    if all(isinstance(value, int | float | complex | Tensor) or type(value) is np.ndarray for value in coefficients):
        has_tensor = any(isinstance(value, Tensor) for value in coefficients)
        return stack(coefficients).real if has_tensor else np.real(coefficients)
    return qp.math.real(qp.math.stack([1.0 * value for value in coefficients]))


def beside(value: Any, other: Any) -> Any:
    """`value` in a form that can be multiplied with `other`. Only torch needs help with that."""
    return as_tensor(value).to(other) if isinstance(other, Tensor) else value


def apply(observable: Any, vectors: Any, wires: Sequence[Hashable]) -> Any:
    """An observable applied to each of some vectors (count, 2**wires), without forming its whole matrix."""
    if isinstance(observable, qp.ops.Sum):
        return sum(apply(operand, vectors, wires) for operand in observable.operands)
    if isinstance(observable, qp.ops.SProd):
        return beside(observable.scalar, vectors) * apply(observable.base, vectors, wires)
    if isinstance(observable, qp.ops.Prod):
        for operand in reversed(observable.operands):
            vectors = apply(operand, vectors, wires)
        return vectors
    own = [1 + wires.index(wire) for wire in observable.wires]
    axes = [0, *(axis for axis in range(1, len(wires) + 1) if axis not in own), *own]
    shape = (-1, *[2] * len(wires))
    with_own_last = qp.math.transpose(vectors.reshape(shape), axes).reshape(-1, 2 ** len(own))
    applied = _apply_to_rows(observable, with_own_last)
    return qp.math.transpose(applied.reshape(shape), np.argsort(axes).tolist()).reshape(vectors.shape)


def _apply_to_rows(observable: Any, rows: Any) -> Any:
    if isinstance(observable, StateVectorProjector):
        vector = beside(observable.data[0], rows)
        return (rows @ qp.math.conj(vector))[:, None] * vector
    if observable.has_matrix:
        return rows @ beside(observable.matrix(), rows).T
    # A sparse matrix: each row's entries, padded to one length, and the columns that they multiply.
    matrix = observable.sparse_matrix().tocsr()
    counts = np.diff(matrix.indptr)
    is_entry = np.arange(counts.max()) < counts[:, None]
    columns, entries = np.zeros(is_entry.shape, int), np.zeros(is_entry.shape, complex)
    columns[is_entry], entries[is_entry] = matrix.indices, matrix.data
    picked = rows[:, torch.from_numpy(columns) if isinstance(rows, Tensor) else columns]
    return qp.math.sum(picked * beside(entries, rows), axis=2)


def probabilities_in_eigenbasis(observable: Any, density: Any) -> Any:
    """The distribution (rows, 2**wires) over an observable's eigenvectors, from its wires' density matrices."""
    turns = qp.tape.QuantumScript([*map(qp.I, observable.wires), *observable.diagonalizing_gates()])
    turn = beside(qp.matrix(turns, observable.wires), density)
    return qp.math.real(qp.math.sum((turn @ density) * qp.math.conj(turn), axis=2))
