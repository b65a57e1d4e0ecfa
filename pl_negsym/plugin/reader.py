"""The one reader of PennyLane's operations. It goes by their exact types, since a subclass may mean something else.

The engines, `audit` and export each extend it with what they do for the operations that the gate table lacks.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from math import pi
from numbers import Integral
from typing import NamedTuple, Self

import pennylane as qp
from pennylane.operation import Operator
from pennylane.ops.op_math.adjoint import AdjointOperation
from pennylane.ops.op_math.pow import PowOperation
from pennylane.typing import TensorLike

from pl_negsym.circuit import Gate, gates
from pl_negsym.circuit.gates import Channel, GateKind, PauliGate
from pl_negsym.circuit.templates import Template

_MOST_CONTROLLED_WIRES = 4  # each control doubles a gate's terms
_MOST_REPEATS = 64  # of a gate that is raised to a power

# The gates that are one entry of the table.
KINDS: dict[type, PauliGate] = {
    qp.RX: gates.RX,
    qp.RY: gates.RY,
    qp.RZ: gates.RZ,
    qp.U1: gates.PHASE,
    qp.PhaseShift: gates.PHASE,
    qp.X: gates.X,
    qp.Y: gates.Y,
    qp.Z: gates.Z,
    qp.H: gates.H,
    qp.S: gates.S,
    qp.T: gates.T,
    qp.SX: gates.SX,
    qp.CNOT: gates.CNOT,
    qp.CY: gates.CY,
    qp.CZ: gates.CZ,
    qp.CH: gates.H.controlled(),
    qp.CRX: gates.RX.controlled(),
    qp.CRY: gates.RY.controlled(),
    qp.CRZ: gates.RZ.controlled(),
    qp.ControlledPhaseShift: gates.PHASE.controlled(),
    qp.IsingXX: gates.rotation("XX"),
    qp.IsingYY: gates.rotation("YY"),
    qp.IsingZZ: gates.rotation("ZZ"),
    qp.IsingXY: gates.ISING_XY,
    qp.SingleExcitation: gates.SINGLE_EXCITATION,
    qp.SWAP: gates.SWAP,
    qp.ISWAP: gates.ISING_XY.at(pi),
    qp.Toffoli: gates.TOFFOLI,
    qp.CCZ: gates.CZ.controlled(),
    qp.CSWAP: gates.SWAP.controlled(),
}
# Those that are a sequence of entries. Each comes with the index of its angle among the operation's, if it takes one.
_ROT = ((gates.RZ, 0), (gates.RY, 1), (gates.RZ, 2))
_SEQUENCES: dict[type, Sequence[tuple[PauliGate, int | None]]] = {
    qp.Rot: _ROT,
    qp.CRot: [(kind.controlled(), index) for kind, index in _ROT],
    qp.U2: ((gates.PHASE, 1), (gates.RY.at(pi / 2), None), (gates.PHASE, 0)),
    qp.U3: ((gates.PHASE, 2), (gates.RY, 0), (gates.PHASE, 1)),
}
CHANNELS = {getattr(qp, name): name for name in gates.CHANNELS}
_PAULI_ROTATIONS = {qp.MultiRZ, qp.PauliRot, qp.GlobalPhase}
_IDLE = {qp.Identity, qp.Barrier, qp.Snapshot, qp.WireCut}
_ADJOINTS = {qp.ops.Adjoint, AdjointOperation}
_POWERS = {qp.ops.Pow, PowOperation}
_CONTROLLED = {qp.ops.Controlled, qp.ops.ControlledOp}
_OPERATIONS = {kind: operation for operation, kind in KINDS.items()}


class Step(NamedTuple):
    """A gate or a template, on wires under the user's labels, with its parameters in any library's arrays.

    Attributes:
        kind: The entry of the gate table, or the template.
        wires: The labels of its wires.
        values: Its parameters.
        axes: The number of axes that each value has without a batch. Single angles need no entry.
    """

    kind: GateKind | Template
    wires: tuple[Hashable, ...]
    values: tuple[TensorLike, ...] = ()
    axes: tuple[int, ...] = ()


class Reader(ABC):
    """Turns PennyLane's operations into `steps`. A subclass says in `add_other` what becomes of the unknown ones."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.is_nested = False  # inside an adjoint or a power, where no state can be prepared

    @abstractmethod
    def add_other(self, op: Operator) -> None:
        """Take an operation that is not made of the table's gates."""

    def add_all(self, operations: Iterable[Operator]) -> Self:
        """Read these operations in order, and return the reader."""
        for op in operations:
            self.add(op)
        return self

    def add(self, op: Operator) -> None:
        """Append the steps of one operation."""
        op_type = type(op)
        if kind := KINDS.get(op_type):
            self.steps.append(Step(kind, op.wires.labels, op.data))
        elif op_type in _SEQUENCES:
            for kind, index in _SEQUENCES[op_type]:
                values = () if index is None else (op.data[index],)
                self.steps.append(Step(kind, op.wires.labels, values))
        elif op_type in _PAULI_ROTATIONS:
            self.steps.append(_rotation(op))
        elif op_type is qp.ops.Prod:
            self.add_all(reversed(op.operands))
        elif op_type in _ADJOINTS:
            self.steps += _inverse(self._steps_of(op.base))
        elif op_type in _POWERS and isinstance(op.z, Integral) and abs(int(op.z)) <= _MOST_REPEATS:
            self._add_power(op.base, int(op.z))
        elif op_type in _CONTROLLED and _is_in_table(op.base) and len(op.wires) <= _MOST_CONTROLLED_WIRES:
            self.steps += [_controlled(step, op) for step in self._steps_of(op.base)]
        elif op_type not in _IDLE:
            self.add_other(op)

    def _add_power(self, base: Operator, power: int) -> None:
        steps = self._steps_of(base)
        if power <= 0:
            steps = _inverse(steps)
        self.steps += steps * abs(power)

    def is_untouched(self, op: Operator) -> bool:
        """Whether the operation's wires are still in |0>."""
        wires = set(op.wires)
        return not self.is_nested and all(wires.isdisjoint(step.wires) for step in self.steps)

    def _steps_of(self, op: Operator) -> list[Step]:
        """The steps of an operation inside another. They are returned, and not appended."""
        outer_steps = self.steps
        was_nested = self.is_nested
        self.steps = []
        self.is_nested = True
        try:
            self.add(op)
            return self.steps
        finally:
            self.steps = outer_steps
            self.is_nested = was_nested


def in_simpler_gates(op: Operator) -> list[Operator] | None:
    """An operation as others that are nearer to the gate table, or `None` if it has no such form."""
    if op.has_decomposition:
        return op.decomposition()
    if op.has_matrix and not isinstance(op, qp.Projector | qp.QubitUnitary):
        return [qp.QubitUnitary(op.matrix(), op.wires, unitary_check=True)]
    return None


def _rotation(op: Operator) -> Step:
    """One of `_PAULI_ROTATIONS` as a step, on the wires where its Pauli word is not the identity."""
    if type(op) is qp.GlobalPhase:
        return Step(gates.GLOBAL_PHASE, (), op.data)
    word = op.hyperparameters["pauli_word"] if type(op) is qp.PauliRot else "Z" * len(op.wires)
    wires = tuple(wire for wire, letter in zip(op.wires.labels, word, strict=True) if letter != "I")
    return Step(gates.rotation(word.replace("I", "")), wires, op.data)


def _is_in_table(op: Operator) -> bool:
    if type(op) in _ADJOINTS:
        return _is_in_table(op.base)
    return type(op) in KINDS or type(op) in _SEQUENCES or type(op) in _PAULI_ROTATIONS


def _inverse(steps: Sequence[Step]) -> list[Step]:
    if any(isinstance(step.kind, Channel) for step in steps):
        raise ValueError("A channel has no adjoint.")
    return [step._replace(kind=step.kind.adjoint) for step in reversed(steps)]


@functools.cache
def _with_controls(kind: PauliGate, control_values: tuple[bool, ...]) -> PauliGate:
    for value in reversed(control_values):
        kind = kind.controlled(value)
    return kind


def _controlled(step: Step, op: Operator) -> Step:
    """A step of the base of a controlled operation, under that operation's controls."""
    kind = _with_controls(step.kind, tuple(map(bool, op.control_values)))
    return Step(kind, (*op.control_wires, *step.wires), step.values)


def as_operations(
    table_gates: Iterable[Gate], wires: Sequence[Hashable], angles: Sequence[TensorLike]
) -> list[Operator]:
    """Turn our gates back into PennyLane's operations, which an open circuit records like any other.

    Args:
        table_gates: Channels, and gates that PennyLane has a class for.
        wires: The label of each of their wires.
        angles: The angle for each of their slots.
    """
    operations = []
    for gate in table_gates:
        labels = [wires[wire] for wire in gate.wires]
        if isinstance(gate.kind, Channel):
            operations.append(getattr(qp, gate.kind.name)(gate.kind.strength, labels))
        else:
            assert isinstance(gate.kind, PauliGate)
            values = [] if gate.slot is None else [angles[gate.slot]]
            operations.append(_OPERATIONS[gate.kind](*values, wires=labels))
    return operations
