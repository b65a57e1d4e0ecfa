"""PennyLane's observables as sums of words and of other terms. All of this works on any library's arrays.

A *word* is a product of one-qubit operators, each a Pauli ("X", "Y", "Z") or a projector on a bit ("0", "1").
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pennylane as qp
import torch
from pennylane.exceptions import DeviceError
from pennylane.operation import Operator
from pennylane.ops.qubit.observables import BasisStateProjector, StateVectorProjector
from pennylane.typing import TensorLike
from scipy.sparse import csr_matrix
from torch import Tensor

from pl_negsym.circuit.quantities import Word
from pl_negsym.tensors import as_tensor, stack

_PAULIS = {qp.X: "X", qp.Y: "Y", qp.Z: "Z"}


class Terms(NamedTuple):
    """An observable as a weighted sum.

    Attributes:
        words: The terms that are words. Their means are cheap at any width.
        coefficients: The coefficient of each word.
        others: Each other term, after its coefficient. Their means need the state of their wires.
    """

    words: list[Word]
    coefficients: list[TensorLike]
    others: list[tuple[TensorLike, Operator]]

    @property
    def is_pauli_sum(self) -> bool:
        """Whether every term is a word without projectors."""
        return not self.others and all(letter in "XYZ" for word in self.words for _, letter in word)


def _summands(observable: Operator, coefficient: TensorLike) -> Iterator[tuple[TensorLike, Operator]]:
    """Take nested sums and multiples apart, down to sums of Pauli words and to single terms of other kinds."""
    if observable.pauli_rep is None and isinstance(observable, qp.ops.Sum):
        for operand in observable.operands:
            yield from _summands(operand, coefficient)
    elif observable.pauli_rep is None and isinstance(observable, qp.ops.SProd):
        yield from _summands(observable.base, coefficient * observable.scalar)
    else:
        yield coefficient, observable


def _as_word(letters: Iterable[tuple[Hashable, str]], wire_of: Mapping[Hashable, int]) -> Word:
    return tuple(sorted((wire_of[label], letter) for label, letter in letters))


def terms_of(observable: Operator, wire_of: Mapping[Hashable, int]) -> Terms:
    """Split an observable into its terms. `wire_of` gives the circuit's wire for each label."""
    if letter := _PAULIS.get(type(observable)):
        wire = wire_of[observable.wires[0]]
        return Terms([((wire, letter),)], [1], [])
    if observable.batch_size is not None:
        raise DeviceError("A batch of observables is not supported on negsym.qubit. Send one row at a time.")
    terms = Terms([], [], [])
    for coefficient, summand in _summands(observable, 1):
        if summand.pauli_rep is not None:
            for pauli_word, weight in summand.pauli_rep.items():
                terms.words.append(_as_word(pauli_word.items(), wire_of))
                terms.coefficients.append(coefficient * weight)
        elif isinstance(summand, BasisStateProjector):
            bits = [str(int(bit)) for bit in summand.data[0]]
            terms.words.append(_as_word(zip(summand.wires, bits, strict=True), wire_of))
            terms.coefficients.append(coefficient)
        else:
            terms.others.append((coefficient, summand))
    return terms


def _is_plain_or_torch(value: TensorLike) -> bool:
    """Whether neither Autograd nor JAX has a hand in a value. PennyLane's own tensors subclass NumPy's arrays."""
    return isinstance(value, int | float | complex | Tensor) or type(value) is np.ndarray


def real_vector(coefficients: Sequence[TensorLike]) -> TensorLike:
    """The real parts of numbers of any library, as one array."""
    if not all(map(_is_plain_or_torch, coefficients)):
        as_floats = [1.0 * value for value in coefficients]
        return qp.math.real(qp.math.stack(as_floats))
    if any(isinstance(value, Tensor) for value in coefficients):
        return stack(coefficients).real
    return np.real(coefficients)


def compatible_with(value: TensorLike, other: TensorLike) -> TensorLike:
    """`value` in a form that can be multiplied with `other`. Only torch needs help, with the dtype and the device."""
    return as_tensor(value).to(other) if isinstance(other, Tensor) else value


def apply(observable: Operator, vectors: TensorLike, wires: Sequence[Hashable]) -> TensorLike:
    """Apply an observable to each of some vectors (count, 2**wires), without forming its matrix on all the wires."""
    if isinstance(observable, qp.ops.Sum):
        return sum(apply(operand, vectors, wires) for operand in observable.operands)
    if isinstance(observable, qp.ops.SProd):
        return compatible_with(observable.scalar, vectors) * apply(observable.base, vectors, wires)
    if isinstance(observable, qp.ops.Prod):
        for operand in reversed(observable.operands):
            vectors = apply(operand, vectors, wires)
        return vectors
    # Give each wire an axis, move the observable's to the end, apply it there, and move them back.
    shape = (-1,) + (2,) * len(wires)
    target_axes = [1 + wires.index(wire) for wire in observable.wires]
    other_axes = [axis for axis in range(len(shape)) if axis not in target_axes]
    order = other_axes + target_axes
    rows = qp.math.transpose(vectors.reshape(shape), order).reshape(-1, 2 ** len(target_axes))
    applied = _apply_to_rows(observable, rows).reshape(shape)
    return qp.math.transpose(applied, np.argsort(order).tolist()).reshape(vectors.shape)


def _apply_to_rows(observable: Operator, rows: TensorLike) -> TensorLike:
    """Apply an observable to vectors (count, 2**wires) on just its own wires."""
    if isinstance(observable, StateVectorProjector):
        vector = compatible_with(observable.data[0], rows)
        return (rows @ qp.math.conj(vector))[:, None] * vector
    if observable.has_matrix:
        return rows @ compatible_with(observable.matrix(), rows).T
    return _apply_sparse(observable.sparse_matrix().tocsr(), rows)


def _apply_sparse(matrix: csr_matrix, rows: TensorLike) -> TensorLike:
    """`rows @ matrix.T`, by indexing and summing, which every library can differentiate."""
    # The entries in each row of the matrix, and their columns, padded with zeros to one length.
    n_entries = np.diff(matrix.indptr)
    is_entry = np.arange(n_entries.max()) < n_entries[:, None]
    entries = np.zeros(is_entry.shape, complex)
    entries[is_entry] = matrix.data
    columns = np.zeros(is_entry.shape, int)
    columns[is_entry] = matrix.indices

    index = torch.from_numpy(columns) if isinstance(rows, Tensor) else columns
    return qp.math.sum(rows[:, index] * compatible_with(entries, rows), axis=2)


def eigenbasis_rotation(observable: Operator) -> TensorLike:
    """The unitary matrix, on all of an observable's wires, that takes its eigenvectors to the computational basis."""
    identities = [qp.I(wire) for wire in observable.wires]
    tape = qp.tape.QuantumScript([*identities, *observable.diagonalizing_gates()])
    return qp.matrix(tape, observable.wires)


def probabilities_in_eigenbasis(observable: Operator, density: TensorLike) -> TensorLike:
    """The distribution (rows, 2**wires) over an observable's eigenvectors, from its wires' density matrices."""
    rotation = compatible_with(eigenbasis_rotation(observable), density)
    diagonal = qp.math.sum((rotation @ density) * qp.math.conj(rotation), axis=2)
    return qp.math.real(diagonal)
