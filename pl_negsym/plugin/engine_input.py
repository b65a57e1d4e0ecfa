"""What the engines need of a tape's operations: their structure, which is kept for reuse, and their values."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pennylane as qp
import scipy.sparse
from pennylane.exceptions import DeviceError
from pennylane.operation import Operator
from pennylane.typing import TensorLike
from torch import Tensor

from pl_negsym.circuit import gates
from pl_negsym.circuit.gates import GateKind
from pl_negsym.engines.shortcuts import can_branch
from pl_negsym.plugin.layout import Layout, layout_for
from pl_negsym.plugin.reader import CHANNELS, Reader, Step, in_simpler_gates
from pl_negsym.plugin.templates import read_template
from pl_negsym.plugin.transforms import holds_product
from pl_negsym.tensors import stack
from pl_negsym.torch_private import viewed_tensor

_MOST_MATRIX_WIRES = 6  # a wider op_type is cheaper by its decomposition, if it has one
_STATE_PREPARATIONS = (qp.StatePrep, qp.AmplitudeEmbedding)


class _Ancilla(NamedTuple):
    """The label of an extra wire that keeps a copy of a postselected bit."""

    number: int


class _EngineReader(Reader):
    """Reads for the engines. It takes templates whole, and any other operation by its matrix or its decomposition."""

    def __init__(self) -> None:
        super().__init__()
        self.postselected: dict[Hashable, int] = {}

    def _add_array(self, kind: GateKind, op: Operator, array: TensorLike, axes: int) -> None:
        """Append a step whose one parameter is an array, which has so many axes without a batch."""
        if scipy.sparse.issparse(array):
            array = array.toarray().squeeze()
        self.steps.append(Step(kind, op.wires.labels, (array,), (axes,)))

    def _postselect(self, op: Operator) -> None:
        """Copy the bits to wires of their own. Results are then conditioned on those, and all gates stay unitary."""
        for wire, bit in zip(op.wires, op.data[0].tolist(), strict=True):
            ancilla = _Ancilla(len(self.postselected))
            self.steps.append(Step(gates.CNOT, (wire, ancilla)))
            self.postselected[ancilla] = int(bit)

    def add_other(self, op: Operator) -> None:
        op_type = type(op)
        name = op.name
        n_wires = len(op.wires)
        if step := read_template(op):
            self.steps.append(step)
        elif op_type in CHANNELS and isinstance(op.data[0], float | int):
            self.steps.append(Step(gates.channel(CHANNELS[op_type], float(op.data[0])), op.wires.labels))
        elif isinstance(op, qp.operation.Channel):
            self._add_array(gates.given_channel(name, n_wires), op, _kraus_operators(op), axes=3)
        elif op_type in _STATE_PREPARATIONS and self.is_untouched(op):
            self._add_array(gates.preparation(name, n_wires, False), op, op.data[0], axes=1)
        elif op_type is qp.QubitDensityMatrix and self.is_untouched(op):
            self._add_array(gates.preparation(name, n_wires, True), op, op.data[0], axes=2)
        elif isinstance(op, qp.ops.qubit.observables.BasisStateProjector):
            self._postselect(op)
        elif op.has_decomposition and not _prefers_matrix(op):
            self.add_all(op.decomposition())
        elif (op.has_matrix or op.has_sparse_matrix) and _is_unitary(op):
            matrix = op.matrix() if op.has_matrix else op.sparse_matrix()
            self._add_array(gates.matrix_gate(name, n_wires, False), op, matrix, axes=2)
        else:
            raise DeviceError(f"{name} is not supported on negsym.qubit: it is neither a unitary gate nor a channel.")


class _DeviceReader(_EngineReader):
    """Reads for a real device. It takes templates whole, and decomposes any other operation down to the gate table."""

    def add_other(self, op: Operator) -> None:
        if step := read_template(op):
            self.steps.append(step)
        elif (parts := in_simpler_gates(op)) is not None:
            self.add_all(parts)
        else:
            what = "postselection" if isinstance(op, qp.Projector) else op.name
            raise DeviceError(f"A device runs only gates, and this circuit has {what}. Take it out.")


def _kraus_operators(op: Operator) -> TensorLike:
    operators = op.kraus_matrices()
    if op.batch_size is not None:
        raise DeviceError(
            f"A batch of strengths in {op.name} is not supported on negsym.qubit. Send one row at a time."
        )
    if any(isinstance(operator, Tensor) for operator in operators):
        return stack(operators)
    return qp.math.stack(operators)


def _prefers_matrix(op: Operator) -> bool:
    """Whether to take an operation's matrix rather than its decomposition.

    The two can differ in their phase, so the choice follows default.qubit's.
    """
    has_matrix = qp.devices.default_qubit.stopping_condition(op) and not holds_product(op)
    return has_matrix and (len(op.wires) <= _MOST_MATRIX_WIRES or isinstance(op, qp.QubitUnitary))


def _is_unitary(op: Operator) -> bool:
    is_gate = isinstance(op, qp.operation.Operation | qp.ops.Controlled) and not isinstance(op, qp.Projector)
    return is_gate or qp.is_unitary(op)


class Reading(NamedTuple):
    """A tape's operations, once they are read.

    Attributes:
        layout: The circuit, and where each of the values goes in it.
        values: The parameters, in whichever library's arrays they came.
        batch: The number of rows, or `None` without a batch.
        postselected: For each ancilla wire, the bit that it must show for a run to count.
    """

    layout: Layout
    values: list[TensorLike]
    batch: int | None
    postselected: dict[int, int]


def _which_are_batched(steps: Sequence[Step], values: Sequence[TensorLike]) -> tuple[bool, ...]:
    """For each of the steps' values, whether it has one more axis than its gate needs."""
    needed_axes = [n_axes for step in steps for n_axes in step.axes or (0,) * len(step.values)]
    batched = []
    for value, n_axes in zip(values, needed_axes, strict=True):
        extra_axes = getattr(value, "ndim", 0) - n_axes
        if extra_axes not in (0, 1):
            shape = tuple(np.shape(value))
            raise ValueError(f"A gate's parameter has the shape {shape}. It can have one more axis, for a batch.")
        batched.append(extra_axes == 1)
    return tuple(batched)


def _batch_size(values: Sequence[TensorLike], batched: Sequence[bool]) -> int | None:
    sizes = {value.shape[0] for value, is_batched in zip(values, batched, strict=True) if is_batched}
    if len(sizes) > 1:
        raise ValueError(f"Batched gates must share one length, but their lengths are {sorted(sizes)}.")
    if 0 in sizes:
        raise ValueError("A gate has an empty batch. Pass at least one row.")
    return sizes.pop() if sizes else None


def read(operations: Sequence[Operator], measured: Sequence[Hashable], *, for_device: bool = False) -> Reading:
    """Read operations into a circuit and its values.

    Args:
        operations: They must hold no mid-circuit measurement.
        measured: The labels of wires that the circuit must have, even if no gate acts on them.
        for_device: Whether to leave only gates of the gate table, so that the circuit can be compiled for hardware.
    """
    reader = _DeviceReader() if for_device else _EngineReader()
    steps = reader.add_all(operations).steps
    values = [value for step in steps for value in step.values]
    batched = _which_are_batched(steps, values)
    structure = tuple([(step.kind, step.wires) for step in steps])
    layout = layout_for(structure, batched, tuple(measured))
    postselected = {layout.wire_of[ancilla]: bit for ancilla, bit in reader.postselected.items()}
    return Reading(layout, values, _batch_size(values, batched), postselected)


def is_same_value(first: TensorLike, second: TensorLike) -> bool:
    """Whether two values are equal, and send their gradients to the same place."""
    if first is second:
        return True
    if isinstance(first, Tensor) != isinstance(second, Tensor):
        return False
    if not isinstance(first, Tensor):
        return np.array_equal(first, second)
    base = viewed_tensor(first)
    are_views = base is not None and base is viewed_tensor(second) and first.requires_grad == second.requires_grad
    return are_views and can_branch() and first.is_set_to(second)


def as_one_batch(readings: Sequence[Reading]) -> Reading | None:
    """Join readings of one row each into one batch, or return `None` if their circuits differ."""
    first = readings[0]
    for reading in readings:
        if reading.layout is not first.layout or reading.batch or reading.postselected != first.postselected:
            return None
    values = []
    batched = []
    for in_each_row in zip(*(reading.values for reading in readings), strict=True):
        is_shared = all(is_same_value(in_each_row[0], value) for value in in_each_row[1:])
        values.append(in_each_row[0] if is_shared else stack(in_each_row))
        batched.append(not is_shared)
    layout = layout_for(first.layout.structure, tuple(batched), first.layout.measured)
    batch = len(readings) if any(batched) else None
    return Reading(layout, values, batch, first.postselected)
