"""Small rewrites of a tape that the device and the backends share."""

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import pennylane as qp

from pl_negsym.plugin.queuing import unrecorded


def only_result(results: Sequence[Any]) -> Any:
    """The post-processing of a transform that gives one tape for one."""
    return results[0]


@qp.transform
def expand_templates(tape: Any) -> Any:
    """Write our templates out as gates, which other transforms and gradient rules would otherwise not see."""
    with unrecorded():
        parts = [op.decomposition() if op.__module__.startswith("pl_negsym.") else [op] for op in tape.operations]
    return [tape.copy(operations=[gate for part in parts for gate in part])], only_result


@qp.transform
def expand_as_default_qubit(tape: Any) -> Any:
    """Decompose whatever `default.qubit` would, and keep the channels."""

    def is_final(op: Any) -> bool:
        return isinstance(op, qp.operation.Channel) or qp.devices.default_qubit.stopping_condition(op)

    with unrecorded():
        return qp.devices.preprocess.decompose(tape, stopping_condition=is_final, name="negsym.qubit")


def holds_product(op: Any) -> bool:
    return isinstance(op, qp.ops.Prod) or (isinstance(op, qp.ops.SymbolicOp) and holds_product(op.base))


@qp.transform
def expand_products(tape: Any) -> Any:
    """Apply a product's factors one by one. Its matrix would drop the gradient of a torch angle."""
    if not any(map(holds_product, tape.operations)):
        return [tape], only_result
    with unrecorded():
        return qp.devices.preprocess.decompose(tape, lambda op: not (holds_product(op) and op.has_decomposition))


def in_double(value: Any) -> Any:
    """A parameter of any interface in double precision, with its gradient."""
    wider = {"float32": "float64", "complex64": "complex128"}.get(qp.math.get_dtype_name(value))
    return value if wider is None else qp.math.cast(value, wider)


def has_dynamic_parts(operations: Sequence[Any]) -> bool:
    """Whether there is a mid-circuit measurement, or a wire that the circuit allocates."""
    return any(issubclass(kind, qp.ops.MidMeasure | qp.allocation.Allocate) for kind in set(map(type, operations)))


def without_dynamic_parts(tape: Any) -> tuple[Sequence[Any], Callable[[Sequence[Any]], Any]]:
    """Tapes whose wires are all named and whose measurements all come last, and what joins their results."""
    if not has_dynamic_parts(tape.operations):
        return [tape], only_result
    with unrecorded():
        (tape,), _ = qp.devices.preprocess.device_resolve_dynamic_wires(tape, None, allow_resets=False)
        return qp.defer_measurements(tape)


def standard_order(tape: Any) -> list[Hashable]:
    """The wires in the order that PennyLane's simulators give them, where the device names none.

    That is 0, 1, 2, ... if the gates act on just those. Otherwise it is the order of first use.
    """
    acted_on = list(tape.op_wires)
    if set(acted_on) != set(range(len(acted_on))):
        (tape,), _ = expand_as_default_qubit(tape)
        acted_on = list(tape.op_wires)
    measured = qp.wires.Wires.all_wires([mp.wires for mp in tape.measurements])
    wires = [*acted_on, *(set(measured) - set(acted_on))]
    is_numbered = set(acted_on) == set(range(len(acted_on))) and set(wires) == set(range(len(wires)))
    return list(range(len(wires))) if is_numbered else wires


def with_measured_wires(tape: Any, device_wires: Any) -> Any:
    """The tape with wires for measurements such as `qp.probs()`, so that no rewrite changes the order of the bits."""
    if all(mp.obs is not None or mp.wires for mp in tape.measurements):
        return tape
    wires = device_wires or qp.wires.Wires(standard_order(tape))
    measurements = [copy.copy(mp) for mp in tape.measurements]
    for mp in measurements:
        if mp.obs is None and not mp.wires:
            mp._wires = wires  # as PennyLane's own `validate_device_wires` does
    return tape.copy(measurements=measurements)


@qp.transform
def name_measured_wires(tape: Any, device_wires: Any) -> Any:
    return [with_measured_wires(tape, device_wires)], only_result


def require_wires(tape: Any, device_wires: Any) -> None:
    """Refuse a tape with a wire that the device lacks. PennyLane's own check costs 10 microseconds a gate."""
    if not device_wires:
        return
    used = {label for part in (*tape.operations, *tape.measurements) for label in part.wires.labels}
    if missing := {label for label in used - device_wires.toset() if not isinstance(label, qp.allocation.DynamicWire)}:
        raise qp.exceptions.WireError(f"The circuit has wires that are not found on the device: {missing}")
