"""Small rewrites of a tape that the device and the backends share."""

import copy
from collections.abc import Hashable, Sequence

import pennylane as qp
from pennylane.operation import Operator
from pennylane.tape import QuantumScript, QuantumScriptBatch
from pennylane.typing import PostprocessingFn, Result, ResultBatch, TensorLike
from pennylane.wires import Wires

from pl_negsym.plugin.queuing import unrecorded

# What a transform returns: the tapes to run, and the function that makes one result of theirs.
Transformed = tuple[QuantumScriptBatch, PostprocessingFn]

_DOUBLE_DTYPES = {"float32": "float64", "complex64": "complex128"}


def only_result(results: ResultBatch) -> Result:
    """The post-processing of a transform that gives one tape for one."""
    return results[0]


def as_tape_result(values: Sequence[Result]) -> Result:
    """The values of a tape's measurements as PennyLane lays them out: a tuple, unless there is only one."""
    return values[0] if len(values) == 1 else tuple(values)


def is_our_template(op: Operator) -> bool:
    """Whether an operation is one of this package's, such as `StarCircuit`."""
    return op.__module__.startswith("pl_negsym.")


@qp.transform
def expand_templates(tape: QuantumScript) -> Transformed:
    """Write our templates out as gates, which other transforms and gradient rules would otherwise not see."""
    operations: list[Operator] = []
    with unrecorded():
        for op in tape.operations:
            operations += op.decomposition() if is_our_template(op) else [op]
    return [tape.copy(operations=operations)], only_result


@qp.transform
def expand_as_default_qubit(tape: QuantumScript) -> Transformed:
    """Decompose whatever `default.qubit` would, and keep the channels."""

    def is_final(op: Operator) -> bool:
        return isinstance(op, qp.operation.Channel) or qp.devices.default_qubit.stopping_condition(op)

    with unrecorded():
        return qp.devices.preprocess.decompose(tape, stopping_condition=is_final, name="negsym.qubit")


def holds_product(op: Operator) -> bool:
    """Whether an operation is a `qp.prod`, or the adjoint, power or controlled form of one."""
    return isinstance(op, qp.ops.Prod) or (isinstance(op, qp.ops.SymbolicOp) and holds_product(op.base))


@qp.transform
def expand_products(tape: QuantumScript) -> Transformed:
    """Apply a product's factors one by one. Its matrix would drop the gradient of a torch angle."""
    if not any(map(holds_product, tape.operations)):
        return [tape], only_result
    with unrecorded():
        return qp.devices.preprocess.decompose(tape, lambda op: not (holds_product(op) and op.has_decomposition))


def in_double(value: TensorLike) -> TensorLike:
    """A parameter of any interface in double precision, with its gradient."""
    wider = _DOUBLE_DTYPES.get(qp.math.get_dtype_name(value))
    return value if wider is None else qp.math.cast(value, wider)


def has_dynamic_parts(operations: Sequence[Operator]) -> bool:
    """Whether there is a mid-circuit measurement, or a wire that the circuit allocates."""
    classes = set(map(type, operations))
    return any(issubclass(cls, qp.ops.MidMeasure | qp.allocation.Allocate) for cls in classes)


def without_dynamic_parts(tape: QuantumScript) -> Transformed:
    """Give labels to the wires that a tape allocates, and move its mid-circuit measurements to the end."""
    if not has_dynamic_parts(tape.operations):
        return [tape], only_result
    with unrecorded():
        (tape,), _ = qp.devices.preprocess.device_resolve_dynamic_wires(tape, None, allow_resets=False)
        return qp.defer_measurements(tape)


def _is_numbered(wires: Sequence[Hashable]) -> bool:
    """Whether the wires are 0, 1, 2, ... in any order."""
    return set(wires) == set(range(len(wires)))


def standard_order(tape: QuantumScript) -> list[Hashable]:
    """The wires in the order that PennyLane's simulators give them, where the device names none.

    That is 0, 1, 2, ... if the gates act on just those. Otherwise it is the order of first use.
    """
    acted_on = list(tape.op_wires)
    if not _is_numbered(acted_on):
        (tape,), _ = expand_as_default_qubit(tape)
        acted_on = list(tape.op_wires)
    measured = Wires.all_wires([mp.wires for mp in tape.measurements])
    only_measured = set(measured) - set(acted_on)
    wires = [*acted_on, *only_measured]
    if _is_numbered(acted_on) and _is_numbered(wires):
        return list(range(len(wires)))
    return wires


def with_measured_wires(tape: QuantumScript, device_wires: Wires | None) -> QuantumScript:
    """The tape with wires for measurements such as `qp.probs()`, so that no rewrite changes the order of the bits."""
    if all(mp.obs is not None or mp.wires for mp in tape.measurements):
        return tape
    wires = device_wires or Wires(standard_order(tape))
    measurements = [copy.copy(mp) for mp in tape.measurements]
    for mp in measurements:
        if mp.obs is None and not mp.wires:
            mp._wires = wires  # as PennyLane's own `validate_device_wires` does
    return tape.copy(measurements=measurements)


@qp.transform
def name_measured_wires(tape: QuantumScript, device_wires: Wires | None) -> Transformed:
    """`with_measured_wires` as a transform."""
    return [with_measured_wires(tape, device_wires)], only_result


def require_wires(tape: QuantumScript, device_wires: Wires | None) -> None:
    """Refuse a tape with a wire that the device lacks. PennyLane's own check costs 10 microseconds a gate."""
    if not device_wires:
        return
    used = {label for part in (*tape.operations, *tape.measurements) for label in part.wires.labels}
    unknown = used - device_wires.toset()
    missing = {label for label in unknown if not isinstance(label, qp.allocation.DynamicWire)}
    if missing:
        raise qp.exceptions.WireError(f"The circuit has wires that are not found on the device: {missing}")
