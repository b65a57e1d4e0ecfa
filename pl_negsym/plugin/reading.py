"""A tape's operations as a `Circuit`, which is kept for reuse, and the values that make its `Parameters`."""

import functools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pennylane as qp
import scipy.sparse
import torch
from pennylane.exceptions import DeviceError
from torch import Tensor

from pl_negsym.circuit import Circuit, Gate, Parameters, gates
from pl_negsym.circuit.gates import Kind
from pl_negsym.circuit.templates import Template, template_circuit
from pl_negsym.engines.limits import can_branch
from pl_negsym.engines.precision import moved
from pl_negsym.plugin.reader import CHANNELS, Reader, Step, in_simpler_gates
from pl_negsym.plugin.templates import read_template
from pl_negsym.plugin.transforms import holds_product
from pl_negsym.tensors import as_tensor, stack

_MOST_MATRIX_WIRES = 6  # a wider operation is cheaper by its decomposition, if it has one
_STATE_PREPARATIONS = (qp.StatePrep, qp.AmplitudeEmbedding)


class _Flag(NamedTuple):
    """The label of a wire that keeps a copy of a postselected bit."""

    number: int


class _EngineReader(Reader):
    """Takes templates whole, and any other operation by its matrix or its decomposition."""

    def __init__(self) -> None:
        super().__init__()
        self.postselected: dict[Hashable, int] = {}

    def _add_array(self, kind: Kind, op: Any, array: Any, axes: int) -> None:
        array = array.toarray().squeeze() if scipy.sparse.issparse(array) else array
        self.steps.append(Step(kind, op.wires.labels, (array,), (axes,)))

    def _postselect(self, op: Any) -> None:
        """Copy the bits to wires of their own. Results are then conditioned on those, and all gates stay unitary."""
        for wire, bit in zip(op.wires, op.data[0].tolist(), strict=True):
            flag = _Flag(len(self.postselected))
            self.steps.append(Step(gates.CNOT, (wire, flag)))
            self.postselected[flag] = int(bit)

    def add_other(self, op: Any) -> None:
        operation, name, n_wires = type(op), op.name, len(op.wires)
        if step := read_template(op):
            self.steps.append(step)
        elif operation in CHANNELS and isinstance(op.data[0], float | int):
            self.steps.append(Step(gates.channel(CHANNELS[operation], float(op.data[0])), op.wires.labels))
        elif isinstance(op, qp.operation.Channel):
            self._add_array(gates.given_channel(name, n_wires), op, _kraus_operators(op), 3)
        elif operation in _STATE_PREPARATIONS and self.is_untouched(op):
            self._add_array(gates.preparation(name, n_wires, False), op, op.data[0], 1)
        elif operation is qp.QubitDensityMatrix and self.is_untouched(op):
            self._add_array(gates.preparation(name, n_wires, True), op, op.data[0], 2)
        elif isinstance(op, qp.ops.qubit.observables.BasisStateProjector):
            self._postselect(op)
        elif op.has_decomposition and not _prefers_matrix(op):
            self.add_all(op.decomposition())
        elif (op.has_matrix or op.has_sparse_matrix) and _is_unitary(op):
            matrix = op.matrix() if op.has_matrix else op.sparse_matrix()
            self._add_array(gates.matrix_gate(name, n_wires, False), op, matrix, 2)
        else:
            raise DeviceError(f"{name} is not supported on negsym.qubit: it is neither a unitary gate nor a channel.")


class _DeviceReader(_EngineReader):
    """Takes templates whole, and decomposes any other operation down to the gate table."""

    def add_other(self, op: Any) -> None:
        if step := read_template(op):
            self.steps.append(step)
        elif (parts := in_simpler_gates(op)) is not None:
            self.add_all(parts)
        else:
            what = "postselection" if isinstance(op, qp.Projector) else op.name
            raise DeviceError(f"A device runs only gates, and this circuit has {what}. Take it out.")


def _kraus_operators(op: Any) -> Any:
    operators = op.kraus_matrices()
    if op.batch_size is not None:
        raise DeviceError(
            f"A batch of strengths in {op.name} is not supported on negsym.qubit. Send one row at a time."
        )
    return stack(operators) if any(isinstance(value, Tensor) for value in operators) else qp.math.stack(operators)


def _prefers_matrix(op: Any) -> bool:
    """Where an operation has both, default.qubit's choice decides, since they can differ in their phase."""
    has_matrix = qp.devices.default_qubit.stopping_condition(op) and not holds_product(op)
    return has_matrix and (len(op.wires) <= _MOST_MATRIX_WIRES or isinstance(op, qp.QubitUnitary))


def _is_unitary(op: Any) -> bool:
    is_gate = isinstance(op, qp.operation.Operation | qp.ops.Controlled) and not isinstance(op, qp.Projector)
    return is_gate or qp.is_unitary(op)


_Piece = tuple[Kind | Template, tuple[Hashable, ...]]


class Layout:
    """A circuit with the user's labels for its wires, and the place of each value in its parameters.

    Attributes:
        wire_of: The number of each label.
    """

    def __init__(self, pieces: tuple[_Piece, ...], batched: tuple[bool, ...], measured: tuple[Hashable, ...]) -> None:
        self.pieces, self.batched, self.measured = pieces, batched, measured
        self.labels = list(dict.fromkeys([*(wire for _, wires in pieces for wire in wires), *measured])) or [0]
        self.wire_of = {label: number for number, label in enumerate(self.labels)}
        # Single angles come first in their table, so that one `stack` makes them all.
        self._angles: dict[bool, list[int]] = {False: [], True: []}
        self._tables: dict[bool, list[int]] = {False: [], True: []}
        self._arrays: list[int] = []
        sizes = {}
        for (kind, _), places in zip(pieces, self._value_places(), strict=True):
            for offset, place in enumerate(places):
                if isinstance(kind, Template):
                    self._tables[batched[place]].append(place)
                    sizes[place] = kind.sizes[offset]
                else:
                    (self._angles[batched[place]] if kind.takes_angle else self._arrays).append(place)
        self._slots = {place: slot for slot, place in enumerate(self._arrays)}
        for is_batched in (False, True):
            slot = 0
            for place in (*self._angles[is_batched], *self._tables[is_batched]):
                self._slots[place] = slot
                slot += sizes.get(place, 1)
        self.n_arrays = len(self._arrays)
        if len(pieces) == 1 and isinstance(template := pieces[0][0], Template) and template.n_wires == len(self.labels):
            self.circuit = template_circuit(template, batched)
        else:
            self.circuit = Circuit(len(self.labels), self._gates)

    def _value_places(self) -> Iterator[range]:
        start = 0
        for kind, _ in self.pieces:
            count = len(kind.sizes) if isinstance(kind, Template) else int(kind.takes_value)
            yield range(start, start + count)
            start += count

    def _gates(self) -> Iterator[Gate]:
        phases = []  # they come last, so that they touch no wire before its state is prepared
        for (kind, labels), places in zip(self.pieces, self._value_places(), strict=True):
            wires = tuple(self.wire_of[label] for label in labels)
            slots, batched = [self._slots[place] for place in places], [self.batched[place] for place in places]
            if isinstance(kind, Template):
                yield from kind.placed(wires, slots, batched)
            elif wires:
                yield Gate(kind, wires, *slots, *batched)  # type: ignore[arg-type]
            else:
                assert isinstance(kind, gates.PauliGate)
                phases.append(Gate(gates.rotation("I").scaled(kind.terms[0][1]), (0,), slots[0], batched[0]))
        yield from phases

    def parameters(self, values: Sequence[Any], rows: int, dtype: torch.dtype, device: torch.device) -> Parameters:
        """From tensors, NumPy arrays and numbers. Values past the circuit's own become further arrays of one row."""
        tables = []
        for batched, lead in ((False, ()), (True, (rows,))):
            parts = [as_tensor(values[place]).reshape(*lead, -1) for place in self._tables[batched]]
            if self._angles[batched]:
                parts.insert(0, stack([values[place] for place in self._angles[batched]], -1))
            parts = [(part.real if part.is_complex() else part).to(device, dtype) for part in parts]
            if len(parts) == 1:
                tables.append(parts[0])
            else:
                tables.append(torch.cat(parts, -1) if parts else torch.empty(*lead, 0, dtype=dtype, device=device))
        arrays = [
            moved(as_tensor(values[place]), device)[() if self.batched[place] else None] for place in self._arrays
        ]
        arrays += [as_tensor(value).to(device, dtype)[None] for value in values[len(self.batched) :]]
        return Parameters(tables[0], tables[1], tuple(arrays))


_layout = functools.lru_cache(maxsize=256)(Layout)


class Reading(NamedTuple):
    """What a tape's operations come to.

    Attributes:
        values: The parameters, in whichever library's arrays they came.
        batch: The number of rows, or `None` without a batch.
        postselected: The bit that each of some wires must show for a run to count.
    """

    layout: Layout
    values: list[Any]
    batch: int | None
    postselected: dict[int, int]


def _batch_size(values: Sequence[Any], batched: Sequence[bool]) -> int | None:
    sizes = {value.shape[0] for value, is_batched in zip(values, batched, strict=True) if is_batched}
    if len(sizes) > 1:
        raise ValueError(f"Batched gates must share one length, but their lengths are {sorted(sizes)}.")
    if 0 in sizes:
        raise ValueError("A gate has an empty batch. Pass at least one row.")
    return sizes.pop() if sizes else None


def read(operations: Sequence[Any], measured: Sequence[Hashable], *, for_device: bool = False) -> Reading:
    """Operations without mid-circuit measurements. The circuit also has the `measured` wires.

    One that is read `for_device` has only the gates of the table, and so can be compiled.
    """
    reader = (_DeviceReader() if for_device else _EngineReader()).add_all(operations)
    values = [value for step in reader.steps for value in step.values]
    own_axes = [count for step in reader.steps for count in step.axes or (0,) * len(step.values)]
    extra_axes = [getattr(value, "ndim", 0) - count for value, count in zip(values, own_axes, strict=True)]
    if not set(extra_axes) <= {0, 1}:
        shape = next(np.shape(value) for value, extra in zip(values, extra_axes, strict=True) if extra not in (0, 1))
        raise ValueError(f"A gate's parameter has the shape {tuple(shape)}. It can have one more axis, for a batch.")
    batched = tuple(map(bool, extra_axes))
    layout = _layout(tuple([step[:2] for step in reader.steps]), batched, tuple(measured))
    postselected = {layout.wire_of[flag]: bit for flag, bit in reader.postselected.items()}
    return Reading(layout, values, _batch_size(values, batched), postselected)


def _is_same(first: Any, second: Any) -> bool:
    """Whether two values are equal, and send their gradients to the same place."""
    if first is second:
        return True
    if not (isinstance(first, Tensor) and isinstance(second, Tensor)):
        return not isinstance(first, Tensor) and not isinstance(second, Tensor) and np.array_equal(first, second)
    are_views = first._base is not None and first._base is second._base and first.requires_grad == second.requires_grad
    return are_views and can_branch() and first.is_set_to(second)


def as_one_batch(readings: Sequence[Reading]) -> Reading | None:
    """Readings of one row each as one batch, or `None` if their circuits differ."""
    first = readings[0]
    if any(own.layout is not first.layout or own.batch or own.postselected != first.postselected for own in readings):
        return None
    columns = list(zip(*(own.values for own in readings), strict=True))
    batched = tuple(not all(_is_same(column[0], value) for value in column[1:]) for column in columns)
    values = [stack(column) if is_batched else column[0] for column, is_batched in zip(columns, batched, strict=True)]
    layout = _layout(first.layout.pieces, batched, first.layout.measured)
    return Reading(layout, values, len(readings) if any(batched) else None, first.postselected)
