"""What a circuit returns, as the one tensor that a module gives."""

from typing import Any

import pennylane as qp
import torch
from pennylane.measurements import MeasurementProcess
from torch import Tensor

from pl_negsym.tensors import as_tensor


def result_dtype(values: Tensor, real: torch.dtype) -> torch.dtype:
    """`real`, or its complex twin if `values` are complex."""
    return real.to_complex() if values.is_complex() else real


def measurements_of(returned: Any) -> list[Any]:
    """What a circuit has returned as one list, however it was nested."""
    if isinstance(returned, list | tuple) and all(isinstance(part, MeasurementProcess) for part in returned):
        measurements = list(returned)
    else:
        measurements = qp.pytrees.flatten(returned, lambda leaf: isinstance(leaf, MeasurementProcess))[0]
    if any(isinstance(mp, qp.measurements.CountsMP) for mp in measurements):
        raise TypeError("A module gives tensors, and qp.counts gives a dict. Measure qp.probs or qp.sample.")
    return measurements


def flattened(results: Any, batch: int | None) -> Tensor:
    """A QNode's results, however they are nested, as (batch or 1, values)."""
    return torch.cat([as_tensor(part).reshape(batch or 1, -1) for part in qp.pytrees.flatten(results)[0]], 1)


def shaped_like(values: Tensor, batch: int | None, rows: int | None, like: Tensor) -> Tensor:
    """Values (batch or 1, count) in the form that `Backend.run` promises."""
    if rows is not None and batch not in (None, rows):
        raise ValueError(
            f"The circuit got {rows} rows, but made a batch of {batch}. With broadcast=True, index features as "
            "x[..., k], not x[k]."
        )
    if rows is None:
        values = values.T.flatten()
    elif batch is None:
        values = values.expand(rows, -1)
    return values.to(torch.long if values.dtype == torch.long else result_dtype(values, like.dtype)).to(like.device)
