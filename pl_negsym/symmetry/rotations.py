"""Any PennyLane circuit as a list of Pauli rotations, up to a global phase."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pennylane as qp

from pl_negsym.circuit.gates import X_POWER, PauliGate, rotation
from pl_negsym.circuit.templates import Template
from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.reader import Reader, Step
from pl_negsym.plugin.templates import LAYERED_TEMPLATES, read_template
from pl_negsym.symmetry.outputs import Word, outputs_of
from pl_negsym.symmetry.symbols import Unprovable, basis_bit


class Rotation(NamedTuple):
    """exp(-i angle P / 2), for the Pauli word P given as (wire, letter) pairs."""

    word: Word
    angle: Any


# Each is a random Pauli gate. That changes only signs of angles and observables, which the proof never uses.
_PAULI_CHANNELS = (qp.DepolarizingChannel, qp.BitFlip, qp.PhaseFlip, qp.PauliError)

# Decompositions that are exact on every state, and whose gates do not depend on the values of the angles.
# State preparations, matrices and most subroutines are neither.
_EXACT_MODULES = (
    *(f"pennylane.ops.qubit.{name}" for name in ("parametric_ops", "non_parametric_ops", "qchem_ops")),
    "pennylane.ops.op_math.controlled_ops",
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
    return kind.__module__.startswith(_EXACT_MODULES) or kind in _EXACT_SUBROUTINES


class _ProofReader(Reader):
    """Takes only what is certain to be the same gates for all inputs and weights.

    Attributes:
        strengths: Those of the channels that it has passed over.
    """

    def __init__(self, outline: bool) -> None:
        super().__init__()
        self._outline = outline
        self.strengths: list[Any] = []

    def add_other(self, op: Any) -> None:
        kind, wires = type(op), op.wires.labels
        if kind in (qp.BasisState, qp.BasisEmbedding) and self.is_untouched(op):
            bits = map(basis_bit, op.data[0].tolist())
            self.steps += [Step(X_POWER, (wire,), (bit,)) for wire, bit in zip(wires, bits, strict=True)]
        elif kind in _PAULI_CHANNELS:
            self.strengths.extend(op.data)
            self.steps.append(Step(rotation("I" * len(wires)).at(0), wires))  # its wires are no longer untouched
        elif self._outline and kind in LAYERED_TEMPLATES and (step := read_template(op)):
            self.steps.append(step)
        elif _decomposes_exactly(op):
            self.add_all(op.decomposition())
        else:
            raise Unprovable(f"the proof does not cover {op.name}")


def _rotations(step: Step) -> Iterator[Rotation]:
    if isinstance(step.kind, Template):
        stands_for_it = (((step.kind, step.wires), ""),)
        yield Rotation(stands_for_it, 0.0)
        yield from (Rotation((), angle) for value in step.values for angle in value.reshape(-1))
        return
    assert isinstance(step.kind, PauliGate)
    angle = step.values[0] if step.values else 1.0
    for letters, coefficient in step.kind.terms:
        if word := tuple(pair for pair in zip(step.wires, letters, strict=True) if pair[1] != "I"):
            yield Rotation(word, angle if coefficient == 1 else coefficient * angle)


class Rotations(NamedTuple):
    """Rotations on |0...0>, and the Pauli words that are measured.

    Attributes:
        rotations: The gates, in order.
        outputs: For each number that it returns, the words whose means add up to it.
        factors: The words' coefficients and the channels' strengths.
    """

    rotations: list[Rotation]
    outputs: list[list[Word]]
    factors: list[Any]


def _with_measurements_last(tape: qp.tape.QuantumScript) -> qp.tape.QuantumScript:
    """A measurement in mid-circuit gives the same results as a control on a copy of its qubit."""
    if not any(isinstance(op, qp.ops.MidMeasure) for op in tape.operations):
        return tape
    try:
        (tape,), _ = qp.defer_measurements(tape)
    except ValueError as error:
        raise Unprovable(f"its mid-circuit measurements cannot be deferred ({error})") from None
    return tape


def lower(tape: qp.tape.QuantumScript, *, outline: bool = False) -> Rotations:
    """Rewrite a tape, or raise `Unprovable`.

    An `outline` keeps PennyLane's layer templates whole, each as a mark and then its angles. It is much faster to
    make, and serves only to tell whether two tapes have the same gates.

    >>> lower(qp.tape.QuantumScript([qp.IsingXX(0.3, [0, "a"])], [qp.expval(qp.Z(0))])).rotations
    [Rotation(word=((0, 'X'), ('a', 'X')), angle=0.3)]
    """
    with unrecorded():
        tape = _with_measurements_last(tape)
        reader = _ProofReader(outline).add_all(tape.operations)
        circuit = Rotations([own for step in reader.steps for own in _rotations(step)], [], reader.strengths)
        for measurement in tape.measurements:
            outputs, coefficients = outputs_of(measurement)
            circuit.outputs.extend(outputs)
            circuit.factors.extend(coefficients)
    return circuit
