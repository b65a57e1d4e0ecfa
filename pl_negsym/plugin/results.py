"""What a circuit returns, as the one tensor that a module gives."""

from collections.abc import Sequence

import pennylane as qp
import torch
from pennylane.measurements import MeasurementProcess
from pennylane.tape import QuantumScript
from pennylane.typing import Result
from torch import Tensor

from pl_negsym.tensors import as_tensor


def returns_as_recorded(returned: Sequence[object], tape: QuantumScript) -> bool:
    """Whether a circuit's function has returned some measurements: the very ones on its tape, and in that order."""
    return bool(returned) and list(map(id, returned)) == list(map(id, tape.measurements))


def result_dtype(values: Tensor, real: torch.dtype) -> torch.dtype:
    """The dtype `real`, or the complex dtype of that precision if `values` are complex."""
    return real.to_complex() if values.is_complex() else real


def _is_measurement(value: object) -> bool:
    return isinstance(value, MeasurementProcess)


def measurements_of(returned: object) -> list[MeasurementProcess]:
    """The measurements that a circuit's function has returned, as one list, however they were nested."""
    if isinstance(returned, list | tuple) and all(isinstance(part, MeasurementProcess) for part in returned):
        measurements = list(returned)  # `qp.pytrees` goes by exact types, and would take a named tuple for a leaf
    else:
        measurements, _ = qp.pytrees.flatten(returned, is_leaf=_is_measurement)
    if any(isinstance(mp, qp.measurements.CountsMP) for mp in measurements):
        raise TypeError("A module gives tensors, and qp.counts gives a dict. Measure qp.probs or qp.sample.")
    return measurements


def flattened(results: Result, batch: int | None) -> Tensor:
    """A QNode's results, however they are nested, as one tensor (batch or 1, values)."""
    arrays, _ = qp.pytrees.flatten(results)
    return torch.cat([as_tensor(array).reshape(batch or 1, -1) for array in arrays], 1)


def as_module_output(values: Tensor, batch: int | None, rows: int | None, reference: Tensor) -> Tensor:
    """Bring a circuit's results into the form that `Backend.run` promises.

    Args:
        values: The results (batch or 1, values).
        batch: The size of the batch that the circuit's gates made, if they made one.
        rows: The rows that the circuit was given, or `None` for a flat result.
        reference: The result gets its precision and its device. Integer samples stay integers.
    """
    if rows is not None and batch not in (None, rows):
        raise ValueError(
            f"The circuit got {rows} rows, but made a batch of {batch}. With broadcast=True, index features as "
            "x[..., k], not x[k]."
        )
    if rows is None:
        values = values.T.flatten()
    elif batch is None:
        values = values.expand(rows, -1)
    if values.dtype != torch.long:
        values = values.to(result_dtype(values, reference.dtype))
    return values.to(reference.device)
