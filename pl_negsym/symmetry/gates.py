"""Any PennyLane circuit as a list of Pauli rotations, up to a global phase."""

from collections.abc import Hashable, Iterable, Iterator
from math import pi
from numbers import Integral
from typing import Any, NamedTuple

import pennylane as qp

from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.symmetry.symbols import Unprovable, basis_bit

Word = tuple[tuple[Hashable, str], ...]


class Rotation(NamedTuple):
    """exp(-i angle P / 2), for the Pauli word P given as (wire, letter) pairs."""

    word: Word
    angle: Any


_AXES = {
    **dict.fromkeys([qp.RX, qp.IsingXX], "X"),
    **dict.fromkeys([qp.RY, qp.IsingYY], "Y"),
    **dict.fromkeys([qp.RZ, qp.IsingZZ, qp.MultiRZ, qp.PhaseShift], "Z"),
}
_FIXED = {
    **{gate: [(axis, pi)] for gate, axis in ((qp.X, "X"), (qp.Y, "Y"), (qp.Z, "Z"))},
    **{
        gate: [("ZI", pi / 2), ("I" + axis, pi / 2), ("Z" + axis, -pi / 2)]
        for gate, axis in ((qp.CNOT, "X"), (qp.CY, "Y"), (qp.CZ, "Z"))
    },
    qp.Hadamard: [("Z", pi / 2), ("X", pi / 2), ("Z", pi / 2)],
}
_IDLE = (qp.Identity, qp.GlobalPhase, qp.Barrier, qp.Snapshot)
# Each is a random Pauli gate. That changes only signs of angles and observables, which the proof never uses.
_PAULI_CHANNELS = (qp.DepolarizingChannel, qp.BitFlip, qp.PhaseFlip, qp.PauliError)

# Decompositions that are exact on every state, and whose gates do not depend on the values of the angles.
# State preparations, matrices and most subroutines are neither.
_EXACT_MODULES = (
    *(f"pennylane.ops.qubit.{name}" for name in ("parametric_ops", "non_parametric_ops", "qchem_ops")),
    *(f"pennylane.ops.op_math.{name}" for name in ("adjoint", "controlled_ops", "pow", "prod")),
    *(f"pennylane.templates.{name}" for name in ("embeddings", "layers", "swapnetworks", "tensornetworks")),
)
_EXACT_SUBROUTINES = (
    *(qp.QFT, qp.Permute, qp.ApproxTimeEvolution, qp.ArbitraryUnitary, qp.AllSinglesDoubles, qp.UCCSD),
    *(qp.FermionicSingleExcitation, qp.FermionicDoubleExcitation),
)


def _decomposes_exactly(op: Any) -> bool:
    kind = type(op)
    if not getattr(op, "has_decomposition", False) or isinstance(op, qp.operation.StatePrepBase):
        return False
    if not kind.__module__.startswith("pennylane."):
        return not op.has_matrix  # a device would use the matrix, which need not agree
    if kind is qp.ControlledQubitUnitary or op.hyperparameters.get("work_wires"):
        return False
    if isinstance(op, qp.ops.Adjoint | qp.ops.Pow):
        known = type(op.base) in (*_AXES, *_FIXED, *_IDLE) or _decomposes_exactly(op.base)
        return known and isinstance(getattr(op, "z", 1), Integral)
    return kind.__module__.startswith(_EXACT_MODULES) or kind in _EXACT_SUBROUTINES


def _word(wires: Iterable[Hashable], letters: str) -> Word:
    return tuple(pair for pair in zip(wires, letters, strict=True) if pair[1] != "I")


def _lower(op: Any, used: set[Hashable], strengths: list[Any]) -> Iterator[Rotation]:
    kind, wires = type(op), op.wires.labels
    if kind in _AXES:
        yield Rotation(_word(wires, _AXES[kind] * len(wires)), op.data[0])
    elif kind in _FIXED:
        yield from (Rotation(_word(wires, letters), angle) for letters, angle in _FIXED[kind])
    elif kind is qp.PauliRot:
        yield Rotation(_word(wires, op.hyperparameters["pauli_word"]), op.data[0])
    elif kind in (qp.BasisState, qp.BasisEmbedding) and used.isdisjoint(wires):
        bits = map(basis_bit, op.data[0].tolist())
        yield from (Rotation(((wire, "X"),), pi * bit) for wire, bit in zip(wires, bits, strict=True))
    elif kind in _PAULI_CHANNELS:
        strengths.extend(op.data)
    elif kind in _IDLE:
        return
    elif _decomposes_exactly(op):
        for part in op.decomposition():
            yield from _lower(part, used, strengths)
    else:
        raise Unprovable(f"the proof does not cover {op.name}")
    used.update(wires)


class Circuit(NamedTuple):
    """Rotations on |0...0>, and the Pauli words that are measured.

    Attributes:
        rotations: The gates, in order.
        outputs: For each expectation, its words.
        factors: The words' coefficients and the channels' strengths.
    """

    rotations: list[Rotation]
    outputs: list[list[Word]]
    factors: list[Any]


def lower(tape: qp.tape.QuantumScript) -> Circuit:
    """Rewrite a tape, or raise `Unprovable`.

    >>> lower(qp.tape.QuantumScript([qp.IsingXX(0.3, [0, "a"])], [qp.expval(qp.Z(0))])).rotations
    [Rotation(word=((0, 'X'), ('a', 'X')), angle=0.3)]
    """
    circuit, used = Circuit([], [], []), set[Hashable]()
    with unrecorded():
        for op in tape.operations:
            circuit.rotations.extend(_lower(op, used, circuit.factors))
    for measurement in tape.measurements:
        is_expectation = type(measurement) is qp.measurements.ExpectationMP
        sentence = getattr(measurement.obs, "pauli_rep", None) if is_expectation else None
        if sentence is None:
            raise Unprovable("it returns something other than expectations of Pauli words and their sums")
        circuit.outputs.append([tuple(word.items()) for word in sentence])
        circuit.factors.extend(sentence.values())
    return circuit
