"""A `Noise` as PennyLane channels, in any circuit."""

from collections.abc import Iterator

import pennylane as qp
from pennylane.operation import Operator
from pennylane.tape import QuantumScript

from pl_negsym.circuit import Gate
from pl_negsym.engines.noise import Noise
from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.reader import as_operations
from pl_negsym.plugin.transforms import Transformed, is_our_template, only_result

_NOT_GATES = (qp.operation.Channel, qp.Identity, qp.Barrier, qp.GlobalPhase, qp.Snapshot)


@qp.transform
def readout_error(tape: QuantumScript, probability: float) -> Transformed:
    """Flip every measured bit with this probability.

    A depolarising channel of 3p/2 just before the measurement does so in whichever basis it is made.
    """
    if any(isinstance(op, qp.ops.MidMeasure) for op in tape.operations):
        raise ValueError("Readout error is not applied to mid-circuit measurements. Use qp.defer_measurements first.")
    with unrecorded():
        errors = [qp.DepolarizingChannel(1.5 * probability, wires=wire) for wire in tape.wires]
    return [tape.copy(operations=[*tape.operations, *errors])], only_result


def _is_one_gate(op: Operator) -> bool:
    """Whether an operation on two wires is a gate, and not a template or a product of several."""
    is_template = op.__module__.startswith("pennylane.templates.") or is_our_template(op)
    return op.has_matrix and not is_template and not isinstance(op, qp.ops.Prod | qp.operation.StatePrepBase)


def _with_gate_noise(op: Operator, noise: Noise) -> Iterator[Operator]:
    """An operation, with the channels of `noise` after each two-qubit gate in it."""
    has_noise_already = is_our_template(op) and op.hyperparameters.get("noise") == noise
    if len(op.wires) < 2 or has_noise_already or isinstance(op, _NOT_GATES):
        yield op
    elif isinstance(op, qp.ops.Conditional):
        raise ValueError("Noise is not applied to conditional two-qubit gates. Use qp.defer_measurements first.")
    elif len(op.wires) == 2 and _is_one_gate(op):
        yield op
        channels = [Gate(kind, (wire,)) for wire in (0, 1) for kind in noise.channels]
        yield from as_operations(channels, op.wires, angles=())
    elif op.has_decomposition:
        for part in op.decomposition():
            yield from _with_gate_noise(part, noise)
    else:
        raise ValueError(f"Noise follows each two-qubit gate, and {op.name} has no such form. Pass a qp.NoiseModel.")


@qp.transform
def gate_noise(tape: QuantumScript, noise: Noise) -> Transformed:
    """Put the channels on both wires after each two-qubit gate. Wider operations are decomposed into such gates."""
    with unrecorded():
        operations = [part for op in tape.operations for part in _with_gate_noise(op, noise)]
    return [tape.copy(operations=operations)], only_result
