"""Any PennyLane circuit as a list of Pauli rotations, up to a global phase."""

from collections.abc import Iterator
from typing import NamedTuple

import pennylane as qp
from pennylane.operation import Operator
from pennylane.tape import QuantumScript
from pennylane.typing import TensorLike

from pl_negsym.circuit.gates import X_POWER, PauliGate, rotation
from pl_negsym.circuit.templates import Template
from pl_negsym.plugin.hardware_efficient import HardwareEfficient
from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.reader import Reader, Step
from pl_negsym.plugin.star_circuit import StarCircuit
from pl_negsym.plugin.templates import LAYERED_TEMPLATES, read_template
from pl_negsym.symmetry.basis_states import redeem_ticket
from pl_negsym.symmetry.outputs import LabelledWord, labelled_word, outputs_of
from pl_negsym.symmetry.session import Unprovable

# Each is a random Pauli gate. That changes only signs of angles and observables, which the proof never uses.
_PAULI_CHANNELS = (qp.DepolarizingChannel, qp.BitFlip, qp.PhaseFlip, qp.PauliError)

_OUTLINED_TEMPLATES = {*LAYERED_TEMPLATES, StarCircuit, HardwareEfficient}

# Decompositions that are exact on every state, and whose gates do not depend on the values of the angles.
# State preparations, matrices and most subroutines are neither.
_EXACT_MODULES = (
    "pennylane.ops.qubit.parametric_ops",
    "pennylane.ops.qubit.non_parametric_ops",
    "pennylane.ops.qubit.qchem_ops",
    "pennylane.ops.op_math.controlled_ops",
    "pennylane.templates.embeddings",
    "pennylane.templates.layers",
    "pennylane.templates.swapnetworks",
    "pennylane.templates.tensornetworks",
)
_EXACT_SUBROUTINES = (
    qp.QFT,
    qp.Permute,
    qp.ApproxTimeEvolution,
    qp.ArbitraryUnitary,
    qp.AllSinglesDoubles,
    qp.UCCSD,
    qp.FermionicSingleExcitation,
    qp.FermionicDoubleExcitation,
)


class Rotation(NamedTuple):
    """The gate exp(-i angle P / 2), for the Pauli word P. The angle is a number or a symbol."""

    word: LabelledWord
    angle: TensorLike


class RotationCircuit(NamedTuple):
    """Rotations on |0...0>, and the Pauli words that are measured.

    Attributes:
        rotations: The gates, in order.
        outputs: For each number that it returns, the words whose means add up to it.
        factors: The words' coefficients and the channels' strengths.
    """

    rotations: list[Rotation]
    outputs: list[list[LabelledWord]]
    factors: list[TensorLike]

    def real_factors(self) -> list[TensorLike]:
        """The factors without the imaginary parts, all zero, that PennyLane gives some coefficients."""
        return [getattr(factor, "real", factor) for factor in self.factors]


def _decomposes_exactly(op: Operator) -> bool:
    """Whether a proof about the operation's decomposition is a proof about the operation."""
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
        strengths: The strengths of the Pauli channels that it has passed over.
    """

    def __init__(self, outline: bool) -> None:
        super().__init__()
        self._outline = outline
        self.strengths: list[TensorLike] = []

    def add_other(self, op: Operator) -> None:
        kind = type(op)
        wires = op.wires.labels
        if kind in (qp.BasisState, qp.BasisEmbedding) and self.is_untouched(op):
            for wire, entry in zip(wires, op.data[0].tolist(), strict=True):
                self.steps.append(Step(X_POWER, (wire,), (redeem_ticket(entry),)))
        elif kind in _PAULI_CHANNELS:
            self.strengths.extend(op.data)
            identity = rotation("I" * len(wires)).at(0)
            self.steps.append(Step(identity, wires))  # its wires are no longer untouched
        elif self._outline and kind in _OUTLINED_TEMPLATES and (step := read_template(op)):
            self.steps.append(step)
        elif _decomposes_exactly(op):
            self.add_all(op.decomposition())
        else:
            raise Unprovable(f"the proof does not cover {op.name}")


def _outline_of_template(step: Step) -> Iterator[Rotation]:
    """Entries that are only for comparing: one whose word names the template and its wires, then one for each angle."""
    marker = (step.kind, step.wires)
    yield Rotation(((marker, ""),), 0.0)
    for array in step.values:
        angles = array.reshape(-1) if getattr(array, "ndim", 0) else [array]
        for angle in angles:
            yield Rotation((), angle)


def _rotations_of_gate(step: Step) -> Iterator[Rotation]:
    assert isinstance(step.kind, PauliGate)
    angle = step.values[0] if step.values else 1.0
    for letters, coefficient in step.kind.terms:
        word = labelled_word(step.wires, letters)
        if word:  # a rotation about the identity is a global phase
            yield Rotation(word, angle if coefficient == 1 else coefficient * angle)


def _with_measurements_last(tape: QuantumScript) -> QuantumScript:
    """Defer the measurements in mid-circuit. Each gives the same results as a control on a copy of its qubit."""
    if not any(isinstance(op, qp.ops.MidMeasure) for op in tape.operations):
        return tape
    try:
        (tape,), _ = qp.defer_measurements(tape)
    except ValueError as error:
        raise Unprovable(f"its mid-circuit measurements cannot be deferred ({error})") from None
    return tape


def as_rotations(tape: QuantumScript, *, outline: bool = False) -> RotationCircuit:
    """Rewrite a tape as Pauli rotations and measured Pauli words, or raise `Unprovable`.

    Args:
        tape: The circuit. Its parameters may be symbols.
        outline: Keep our templates and PennyLane's layers whole, each as a marker and then its angles. That is much
            faster, but serves only to tell whether two tapes have the same gates.

    Examples:
        >>> as_rotations(QuantumScript([qp.IsingXX(0.3, [0, "a"])], [qp.expval(qp.Z(0))])).rotations
        [Rotation(word=((0, 'X'), ('a', 'X')), angle=0.3)]
    """
    with unrecorded():
        tape = _with_measurements_last(tape)
        reader = _ProofReader(outline).add_all(tape.operations)
        circuit = RotationCircuit(rotations=[], outputs=[], factors=reader.strengths)
        for step in reader.steps:
            if isinstance(step.kind, Template):
                circuit.rotations.extend(_outline_of_template(step))
            else:
                circuit.rotations.extend(_rotations_of_gate(step))
        for measurement in tape.measurements:
            outputs, coefficients = outputs_of(measurement)
            circuit.outputs.extend(outputs)
            circuit.factors.extend(coefficients)
    return circuit
