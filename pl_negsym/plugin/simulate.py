"""Running tapes on our engines: for the device, in PennyLane's layout, and for a module, as one tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pennylane as qp
import torch
from torch import Tensor

from pl_negsym.engines.choose import Options
from pl_negsym.engines.precision import has_float64
from pl_negsym.plugin.measurements import measure_as_one_tensor, measure_exactly
from pl_negsym.plugin.reading import Reading, as_one_batch, read
from pl_negsym.plugin.running import Runner, interface_of
from pl_negsym.plugin.shots import PlannedShots
from pl_negsym.tensors import accelerator_of


def read_tape(tape: Any, *, for_device: bool) -> Reading:
    measured = dict.fromkeys(label for mp in tape.measurements for label in mp.wires.labels)
    return read(tape.operations, tuple(measured), for_device=for_device)


def in_pennylane_layout(results: Sequence[Any], batch: int | None) -> Any:
    """Measurements' values, each with the rows first, as a device gives them."""
    if batch is None:
        results = [result[0] for result in results]
    return results[0] if len(results) == 1 else tuple(results)


def simulate(tape: Any, options: Options, postselect_mode: str | None = None) -> Any:
    """A tape's results, in the library of its parameters and in float64 where that exists. Shots give NumPy's."""
    reading = read_tape(tape, for_device=options.calibration is not None)
    device = accelerator_of(value for value in reading.values if isinstance(value, Tensor))
    dtype = torch.float64 if device is None or has_float64(device) else torch.float32
    if not tape.shots:
        in_observables = [value for mp in tape.measurements if mp.obs is not None for value in mp.obs.data]
        runner = Runner(reading, options, interface_of([*reading.values, *in_observables]), dtype)
        return in_pennylane_layout(measure_exactly(runner, tape.measurements), reading.batch)
    with torch.no_grad():
        runner = Runner(reading, options, "numpy", dtype)
        planned = PlannedShots(runner, tape.measurements, tape.shots, postselect_mode)
        entries = [in_pennylane_layout(own, reading.batch) for own in planned.estimates(planned.simulated_bits())]
    return tuple(entries) if tape.shots.has_partitioned_shots else entries[0]


def _signature(tape: Any) -> list[Any] | None:
    """Equal for tapes that measure the same. `None` where an observable holds a tensor, which may be a row's own."""
    signature: list[Any] = []
    for mp in tape.measurements:
        values = getattr(mp.obs, "data", ())
        if type(mp.obs) in (qp.X, qp.Y, qp.Z):
            signature.append((type(mp), type(mp.obs), mp.wires.labels))
        elif any(isinstance(value, Tensor) for value in values):
            return None
        else:  # PennyLane's hash goes by how the numbers print
            signature.append((mp.hash, [np.asarray(value).tobytes() for value in values]))
    return signature


def _joined(reading: Reading, measurements: Sequence[Any], options: Options, dtype: torch.dtype) -> Tensor:
    return measure_as_one_tensor(Runner(reading, options, "torch", dtype), measurements)


def simulate_batch(tape: Any, options: Options, dtype: torch.dtype) -> tuple[Tensor, int | None]:
    """All the measurements (rows or 1, values) of a tape without shots, and the size of its batch."""
    reading = read_tape(tape, for_device=options.calibration is not None)
    return _joined(reading, tape.measurements, options, dtype), reading.batch


def simulate_rows(tapes: Sequence[Any], options: Options, dtype: torch.dtype) -> Tensor:
    """All the measurements (tapes, values). Tapes that differ only in their parameters run as one batch."""
    readings = [read_tape(tape, for_device=options.calibration is not None) for tape in tapes]
    signature = _signature(tapes[0])
    measure_alike = signature is not None and all(_signature(tape) == signature for tape in tapes[1:])
    if measure_alike and (batch := as_one_batch(readings)):
        return _joined(batch, tapes[0].measurements, options, dtype).expand(len(tapes), -1)
    pairs = zip(readings, tapes, strict=True)
    return torch.stack([_joined(reading, tape.measurements, options, dtype).T.flatten() for reading, tape in pairs])
