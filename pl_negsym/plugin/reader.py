"""The one reader of PennyLane's operations. It goes by their exact types, since a subclass may mean something else.

The engines, `audit` and export each extend it with what they do for the operations that the gate table lacks.
"""

import functools
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from math import pi
from numbers import Integral
from typing import Any, NamedTuple, Self

import pennylane as qp
from pennylane.ops.op_math.adjoint import AdjointOperation
from pennylane.ops.op_math.pow import PowOperation

from pl_negsym.circuit import Gate, gates
from pl_negsym.circuit.gates import Channel, Kind, PauliGate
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
# Those that are several, each with the place of its angle among the operation's.
_ROT = ((gates.RZ, 0), (gates.RY, 1), (gates.RZ, 2))
_SEQUENCES: dict[type, Sequence[tuple[PauliGate, int | None]]] = {
    qp.Rot: _ROT,
    qp.CRot: [(kind.controlled(), place) for kind, place in _ROT],
    qp.U2: ((gates.PHASE, 1), (gates.RY.at(pi / 2), None), (gates.PHASE, 0)),
    qp.U3: ((gates.PHASE, 2), (gates.RY, 0), (gates.PHASE, 1)),
}
CHANNELS = {getattr(qp, name): name for name in gates.CHANNELS}
_IDLE = {qp.Identity, qp.Barrier, qp.Snapshot, qp.WireCut}
_ADJOINTS = {qp.ops.Adjoint, AdjointOperation}
_POWERS = {qp.ops.Pow, PowOperation}
_CONTROLLED = {qp.ops.Controlled, qp.ops.ControlledOp}
_OPERATIONS = {kind: operation for operation, kind in KINDS.items()}


class Step(NamedTuple):
    """A gate or a template, on wires under the user's labels, with its parameters in any library's arrays.

    Attributes:
        axes: The number of axes that each value has without a batch. Single angles need no entry.
    """

    kind: Kind | Template
    wires: tuple[Hashable, ...]
    values: tuple[Any, ...] = ()
    axes: tuple[int, ...] = ()


class Reader(ABC):
    """Turns operations into `steps`."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.is_nested = False  # inside an adjoint or a power, where no state can be prepared

    @abstractmethod
    def add_other(self, op: Any) -> None:
        """Take an operation that is not made of the table's gates."""

    def add_all(self, operations: Iterable[Any]) -> Self:
        for op in operations:
            self.add(op)
        return self

    def add(self, op: Any) -> None:
        operation = type(op)
        if kind := KINDS.get(operation):
            self.steps.append(Step(kind, op.wires.labels, op.data))
        elif operation in _SEQUENCES:
            for kind, place in _SEQUENCES[operation]:
                self.steps.append(Step(kind, op.wires.labels, () if place is None else (op.data[place],)))
        elif operation in (qp.MultiRZ, qp.PauliRot, qp.GlobalPhase):
            self.steps.append(_rotation(op))
        elif operation is qp.ops.Prod:
            self.add_all(reversed(op.operands))
        elif operation in _ADJOINTS:
            self.steps += _inverse(self._steps_of(op.base))
        elif operation in _POWERS and isinstance(op.z, Integral) and abs(power := int(op.z)) <= _MOST_REPEATS:
            steps = self._steps_of(op.base)
            self.steps += (steps if power > 0 else _inverse(steps)) * abs(power)
        elif operation in _CONTROLLED and _is_in_table(op.base) and len(op.wires) <= _MOST_CONTROLLED_WIRES:
            self.steps += [_controlled(step, op) for step in self._steps_of(op.base)]
        elif operation not in _IDLE:
            self.add_other(op)

    def is_untouched(self, op: Any) -> bool:
        """Whether the operation's wires are still in |0>."""
        wires = set(op.wires)
        return not self.is_nested and all(wires.isdisjoint(step.wires) for step in self.steps)

    def _steps_of(self, op: Any) -> list[Step]:
        steps, was_nested = self.steps, self.is_nested
        self.steps, self.is_nested = [], True
        try:
            self.add(op)
            return self.steps
        finally:
            self.steps, self.is_nested = steps, was_nested


def in_simpler_gates(op: Any) -> list[Any] | None:
    """An operation as others that are nearer to the gate table, or `None` if it has no such form."""
    if op.has_decomposition:
        return op.decomposition()
    if op.has_matrix and not isinstance(op, qp.Projector | qp.QubitUnitary):
        return [qp.QubitUnitary(op.matrix(), op.wires, unitary_check=True)]
    return None


def _rotation(op: Any) -> Step:
    if type(op) is qp.GlobalPhase:
        return Step(gates.GLOBAL_PHASE, (), op.data)
    word = op.hyperparameters["pauli_word"] if type(op) is qp.PauliRot else "Z" * len(op.wires)
    wires = tuple(wire for wire, letter in zip(op.wires.labels, word, strict=True) if letter != "I")
    return Step(gates.rotation(word.replace("I", "")), wires, op.data)


def _is_in_table(op: Any) -> bool:
    if type(op) in _ADJOINTS:
        return _is_in_table(op.base)
    return type(op) in KINDS or type(op) in _SEQUENCES or type(op) in (qp.MultiRZ, qp.PauliRot, qp.GlobalPhase)


def _inverse(steps: Sequence[Step]) -> list[Step]:
    if any(isinstance(step.kind, Channel) for step in steps):
        raise ValueError("A channel has no adjoint.")
    return [step._replace(kind=step.kind.adjoint) for step in reversed(steps)]


@functools.cache
def _with_controls(kind: PauliGate, values: tuple[bool, ...]) -> PauliGate:
    for value in reversed(values):
        kind = kind.controlled(value)
    return kind


def _controlled(step: Step, op: Any) -> Step:
    kind = _with_controls(step.kind, tuple(map(bool, op.control_values)))
    return Step(kind, (*op.control_wires, *step.wires), step.values)


def as_operations(own_gates: Iterable[Gate], wires: Sequence[Hashable], angles: Sequence[Any]) -> list[Any]:
    """The other way: gates that PennyLane has a class for, with `angles` by slot. They are queued like any other."""
    operations = []
    for gate in own_gates:
        labels = [wires[wire] for wire in gate.wires]
        if isinstance(gate.kind, Channel):
            operations.append(getattr(qp, gate.kind.name)(gate.kind.strength, labels))
        else:
            assert isinstance(gate.kind, PauliGate)
            values = [] if gate.slot is None else [angles[gate.slot]]
            operations.append(_OPERATIONS[gate.kind](*values, wires=labels))
    return operations
