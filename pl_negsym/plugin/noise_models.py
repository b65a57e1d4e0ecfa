"""A `qp.NoiseModel` whose rules name a device's own gates, such as one that `qp.from_qiskit_noise` makes.

`qp.add_noise` looks only at the gates as they are written, so such a model would change nothing.
"""

from collections.abc import Iterator
from math import pi

import pennylane as qp
from pennylane.exceptions import DeviceError
from pennylane.operation import Operator
from pennylane.tape import QuantumScript
from pennylane.wires import Wires

from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.transforms import Transformed

_ENTANGLERS = (qp.CNOT, qp.CZ, qp.ECR)


def _native_forms(op: Operator) -> Iterator[tuple[Operator, list[Operator]]]:
    """The ways in which devices apply a gate, up to a phase.

    Each is a native gate, which a noise model may have a rule for, and a sequence that leads to it.
    """
    if type(op) in (qp.RX, qp.RY):
        axis = pi / 2 if type(op) is qp.RX else 0
        wires = op.wires
        pulse = qp.SX(wires)
        yield pulse, [qp.RZ(axis, wires), pulse, qp.RZ(op.data[0] + pi, wires), pulse, qp.RZ(pi - axis, wires)]
    elif type(op) is qp.H:
        pulse = qp.SX(op.wires)
        quarter_turn = qp.RZ(pi / 2, op.wires)
        yield pulse, [quarter_turn, pulse, quarter_turn]
    elif type(op) is qp.CZ:
        for gate in (qp.CNOT, qp.ECR):
            yield gate(op.wires), [qp.H(op.wires[1]), qp.CNOT(op.wires), qp.H(op.wires[1])]
    elif type(op) is qp.CNOT:
        control, target = op.wires
        yield qp.CZ(op.wires), [qp.H(target), qp.CZ(op.wires), qp.H(target)]
        undo = [qp.RZ(-pi / 2, control), qp.X(control), qp.Z(target), qp.SX(target), qp.Z(target)]
        yield qp.ECR(op.wires), [qp.Z(control), qp.ECR(op.wires), *undo]


def _tolerant(rule: qp.BooleanFn) -> qp.BooleanFn:
    """A rule that does not raise where it means no, as `qp.from_qiskit_noise`'s for `Reset` do on a controlled gate."""

    def applies(op: Operator) -> bool:
        try:
            return rule(op)
        except ValueError as error:
            if isinstance(error.__cause__, TypeError) and "'Reset'" in str(rule):
                return False
            raise

    return qp.BooleanFn(applies, str(rule))


def _matches(gates: list[Operator], model: qp.NoiseModel) -> set[tuple[qp.BooleanFn, type]]:
    """Each rule that applies, with each kind of gate that it applies to."""
    return {(rule, type(gate)) for rule in model.model_map for gate in gates if rule(gate)}


def _is_noisy(op: Operator, model: qp.NoiseModel) -> bool:
    return any(rule(op) for rule in model.model_map)


def _one_step_towards_noise(op: Operator, model: qp.NoiseModel) -> list[Operator]:
    """A native form of `op` that the model has a rule for, or else its decomposition. It is empty without either."""
    for native_gate, gates in _native_forms(op):
        if _is_noisy(native_gate, model):
            return gates
    if not op.has_decomposition or isinstance(op, qp.StatePrep):
        return []
    return [part for part in op.decomposition() if not isinstance(part, qp.GlobalPhase)]


def _noisy_form(op: Operator, model: qp.NoiseModel) -> list[Operator] | None:
    """`op` as gates of which some have noise, or `None` if it has no such form."""
    if _is_noisy(op, model):
        return [op]
    parts = _one_step_towards_noise(op, model)
    forms = [_noisy_form(part, model) for part in parts]
    if not any(forms):
        return None
    gates = []
    for part, form in zip(parts, forms, strict=True):
        gates += form or [part]
    return gates


def _require_coupled(gates: list[Operator], model: qp.NoiseModel, wires: Wires) -> None:
    """Refuse a gate between two noisy qubits that the modelled device does not join. It would come out ideal."""
    noisy_wires = {wire for gate in gates if _is_noisy(gate, model) for wire in gate.wires}
    for gate in gates:
        if len(gate.wires) < 2 or not set(gate.wires) <= noisy_wires or _is_noisy(gate, model):
            continue
        pairs = [(wire, other) for wire in gate.wires for other in wires if other != wire]
        if any(_is_noisy(entangler(pair), model) for pair in pairs for entangler in _ENTANGLERS):
            raise DeviceError(
                f"The noise model has rules for two-qubit gates, but none for {gate.name} on wires "
                f"{gate.wires.tolist()}, which its device may not join. Add a rule for those wires, or run on the "
                "device or its fake, which routes the circuit."
            )


@qp.transform
def apply_noise_model(tape: QuantumScript, model: qp.NoiseModel) -> Transformed:
    """`qp.add_noise`, after decomposing the gates if a rule names a gate that appears only then.

    Refuses a model that does nothing.
    """
    with unrecorded():
        (tape,), _ = qp.add_noise(tape, qp.NoiseModel({}))  # this writes out PennyLane's templates
        rules = {_tolerant(rule): noise for rule, noise in model.model_map.items()}
        model = qp.NoiseModel(rules, model.meas_map, **model.metadata)
        gates = tape.operations
        decomposed = []
        for op in gates:
            decomposed += _noisy_form(op, model) or [op]
        new_matches = _matches(decomposed, model) - _matches(gates, model)
        if new_matches:
            _require_coupled(decomposed, model, tape.wires)
            gates = decomposed
        on_gates = any(_is_noisy(gate, model) for gate in gates)
        on_measurements = any(rule(mp) for rule in model.meas_map for mp in tape.measurements)
        if (model.model_map or model.meas_map) and not (on_gates or on_measurements):
            raise DeviceError(
                f"No rule of the noise model applies to this circuit, whose gates are "
                f"{sorted({gate.name for gate in gates})}, or to their decompositions. Check its gates and wires."
            )
        return qp.add_noise(tape.copy(operations=gates), model)
