"""Running tapes on our engines: for the device, in PennyLane's layout, and for a module, as one tensor."""

from collections.abc import Sequence

import numpy as np
import pennylane as qp
import torch
from pennylane.measurements import MeasurementProcess
from pennylane.tape import QuantumScript
from pennylane.typing import Result
from torch import Tensor

from pl_negsym.engines.choose import Options
from pl_negsym.engines.precision import has_float64
from pl_negsym.plugin.engine_input import Reading, as_one_batch, read
from pl_negsym.plugin.engine_runner import Runner, interface_of
from pl_negsym.plugin.measurements import measure_as_one_tensor, measure_exactly
from pl_negsym.plugin.shots import PlannedShots
from pl_negsym.plugin.transforms import as_tape_result
from pl_negsym.tensors import accelerator_of


def read_tape(tape: QuantumScript, *, for_device: bool) -> Reading:
    """Read a tape's operations, on a circuit that has its measured wires too. See `read` for `for_device`."""
    measured = dict.fromkeys(label for mp in tape.measurements for label in mp.wires.labels)
    return read(tape.operations, tuple(measured), for_device=for_device)


def _read_for(options: Options, tape: QuantumScript) -> Reading:
    """A circuit that gets the noise of a real device is first compiled for it, and must be read accordingly."""
    return read_tape(tape, for_device=options.calibration is not None)


def in_pennylane_layout(values: Sequence[Result], batch: int | None) -> Result:
    """The values of a tape's measurements, each with the rows first, as a PennyLane device returns them."""
    if batch is None:
        values = [value[0] for value in values]
    return as_tape_result(values)


def simulate(tape: QuantumScript, options: Options, postselect_mode: str | None = None) -> Result:
    """A tape's results, in the library of its parameters and in float64 where that exists. Shots give NumPy's."""
    reading = _read_for(options, tape)
    device = accelerator_of(value for value in reading.values if isinstance(value, Tensor))
    dtype = torch.float64 if device is None or has_float64(device) else torch.float32
    if not tape.shots:
        observable_values = [value for mp in tape.measurements if mp.obs is not None for value in mp.obs.data]
        interface = interface_of([*reading.values, *observable_values])
        runner = Runner(reading, options, interface, dtype)
        return in_pennylane_layout(measure_exactly(runner, tape.measurements), reading.batch)
    with torch.no_grad():
        runner = Runner(reading, options, "numpy", dtype)
        planned = PlannedShots(runner, tape.measurements, tape.shots, postselect_mode)
        estimates = planned.estimates(planned.simulated_bits())
        results = [in_pennylane_layout(values, reading.batch) for values in estimates]
    return tuple(results) if tape.shots.has_partitioned_shots else results[0]


def _measurement_keys(tape: QuantumScript) -> list[tuple[object, ...]] | None:
    """Keys that are equal for tapes that measure the same.

    It is `None` where an observable holds a tensor, since each row's may have a gradient of its own.
    """
    keys: list[tuple[object, ...]] = []
    for mp in tape.measurements:
        values = getattr(mp.obs, "data", ())
        if type(mp.obs) in (qp.X, qp.Y, qp.Z):
            keys.append((type(mp), type(mp.obs), mp.wires.labels))
        elif any(isinstance(value, Tensor) for value in values):
            return None
        else:  # PennyLane's hash goes by how the numbers print
            exact_values = [np.asarray(value).tobytes() for value in values]
            keys.append((mp.hash, *exact_values))
    return keys


def measure_alike(tapes: Sequence[QuantumScript]) -> bool:
    keys = _measurement_keys(tapes[0])
    return keys is not None and all(_measurement_keys(tape) == keys for tape in tapes[1:])


def _measure(
    reading: Reading, measurements: Sequence[MeasurementProcess], options: Options, dtype: torch.dtype
) -> Tensor:
    return measure_as_one_tensor(Runner(reading, options, "torch", dtype), measurements)


def simulate_batch(tape: QuantumScript, options: Options, dtype: torch.dtype) -> tuple[Tensor, int | None]:
    """All the measurements (rows or 1, values) of a tape without shots, and the size of its batch."""
    reading = _read_for(options, tape)
    return _measure(reading, tape.measurements, options, dtype), reading.batch


def simulate_rows(tapes: Sequence[QuantumScript], options: Options, dtype: torch.dtype) -> Tensor:
    """All the measurements (tapes, values). Tapes that differ only in their parameters run as one batch."""
    readings = [_read_for(options, tape) for tape in tapes]
    batch = as_one_batch(readings) if measure_alike(tapes) else None
    if batch is not None:
        return _measure(batch, tapes[0].measurements, options, dtype).expand(len(tapes), -1)
    rows = []
    for reading, tape in zip(readings, tapes, strict=True):
        values = _measure(reading, tape.measurements, options, dtype)
        rows.append(values.T.flatten())
    return torch.stack(rows)
