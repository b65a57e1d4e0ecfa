"""Running a circuit that takes one row at a time as a single batch, on a PennyLane simulator that broadcasts.

The circuit's own code still runs once for each row, so it may do with a row whatever it likes. Only the tapes that come
out are joined, and only if they differ in nothing but their gates' parameters.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import pennylane as qp
from pennylane.measurements import ExpectationMP, MeasurementProcess, ProbabilityMP, VarianceMP
from pennylane.operation import Operator
from pennylane.ops.qubit.attributes import supports_broadcasting
from pennylane.tape import QuantumScript
from torch import Tensor

from pl_negsym.plugin.engine_input import is_same_value
from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.reader import KINDS
from pl_negsym.plugin.results import measurements_of, returns_as_recorded
from pl_negsym.plugin.run_on_engines import measure_alike
from pl_negsym.plugin.transforms import has_dynamic_parts
from pl_negsym.tensors import stack

_BATCHED_MEASUREMENTS = (ExpectationMP, VarianceMP, ProbabilityMP)
_MERGED_AMPLITUDES = 2**16  # in one batch. Past about this, arithmetic outweighs the overhead that joining saves


class Recording(NamedTuple):
    """What one call of a quantum function has queued, and the measurements that it has returned."""

    tape: QuantumScript
    returned: list[MeasurementProcess]

    @classmethod
    def of_call(cls, circuit: Callable[..., object], args: Sequence[Tensor]) -> "Recording":
        with qp.queuing.AnnotatedQueue() as queue:
            returned = measurements_of(circuit(*args))
        return cls(QuantumScript.from_queue(queue), returned)

    @property
    def is_plain(self) -> bool:
        """Whether the tape says all: nothing is measured in mid-circuit, and its measurements are those returned."""
        return returns_as_recorded(self.returned, self.tape) and not has_dynamic_parts(self.tape.operations)

    def replay(self, *_arguments: Tensor) -> list[MeasurementProcess]:
        """A quantum function that does the same again. Calling the original again might draw other random gates."""
        for part in self.tape.circuit:
            qp.QueuingManager.append(part)  # `qp.apply` would queue copies, which are not those returned
        return self.returned


def _is_comparable(setting: object) -> bool:
    """Whether `==` compares an operation's setting in full. It does not for an array, or an operation inside it."""
    if isinstance(setting, tuple | list):
        return all(map(_is_comparable, setting))
    return isinstance(setting, str | int | float | type | qp.wires.Wires | None)


def _is_same_gate(first: Operator, other: Operator) -> bool:
    """Whether two operations differ at most in their parameters."""
    if type(first) is not type(other) or first.wires != other.wires:
        return False
    if type(first) in KINDS:  # its type says all, although a controlled gate lists its base as a setting
        return True
    settings = [*first.hyperparameters.values(), *other.hyperparameters.values()]
    is_pennylanes = type(first).__module__.startswith("pennylane.")  # another class may keep settings elsewhere
    return is_pennylanes and _is_comparable(settings) and first.hyperparameters == other.hyperparameters


def _merged_gate(in_each_row: Sequence[Operator]) -> Operator | None:
    """One operation that has each row's parameters, or `None` if there is no such operation."""
    first, *others = in_each_row
    if not all(_is_same_gate(first, other) for other in others):
        return None
    by_parameter = list(zip(*(op.data for op in in_each_row), strict=True))
    are_shared = [all(is_same_value(values[0], value) for value in values[1:]) for values in by_parameter]
    if all(are_shared):
        return first
    have_one_shape = all(len({qp.math.shape(value) for value in values}) == 1 for values in by_parameter)
    if first not in supports_broadcasting or not have_one_shape:
        return None
    parameters = []
    for values, is_shared in zip(by_parameter, are_shared, strict=True):
        parameters.append(values[0] if is_shared else stack(values))
    return qp.ops.functions.bind_new_parameters(first, parameters)


def _merged(recordings: Sequence[Recording]) -> Recording | None:
    """The rows' recordings as one batch, or `None` if they differ in more than their gates' parameters."""
    tapes = [recording.tape for recording in recordings]
    measurements = tapes[0].measurements
    if not all(recording.is_plain for recording in recordings) or any(tape.batch_size for tape in tapes):
        return None
    if not all(isinstance(measurement, _BATCHED_MEASUREMENTS) for measurement in measurements):
        return None
    if len({len(tape.operations) for tape in tapes}) > 1 or not measure_alike(tapes):
        return None
    with unrecorded():
        operations = [_merged_gate(ops) for ops in zip(*(tape.operations for tape in tapes), strict=True)]
    if any(op is None for op in operations):
        return None
    return Recording(QuantumScript(operations, measurements), measurements)


def in_batches(recordings: Sequence[Recording], n_wires: int) -> Iterator[tuple[Recording, int | None]]:
    """The rows' recordings in order, joined where they can be. Each comes with its rows, or `None` if alone."""
    rows_at_once = max(1, _MERGED_AMPLITUDES // 2**n_wires)
    for start in range(0, len(recordings), rows_at_once):
        piece = recordings[start : start + rows_at_once]
        if batch := _merged(piece):
            yield batch, len(piece)
        else:
            yield from ((recording, None) for recording in piece)
