"""Readout error as PennyLane channels."""

from typing import Any

import pennylane as qp

from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.transforms import only_result


@qp.transform
def readout_error(tape: Any, probability: float) -> Any:
    """Flip every measured bit with this probability.

    A depolarising channel of 3p/2 just before the measurement does so in whichever basis it is made.
    """
    if any(isinstance(op, qp.ops.MidMeasure) for op in tape.operations):
        raise ValueError("Readout error is not applied to mid-circuit measurements. Use qp.defer_measurements first.")
    with unrecorded():
        errors = [qp.DepolarizingChannel(1.5 * probability, wires=wire) for wire in tape.wires]
    return [tape.copy(operations=[*tape.operations, *errors])], only_result
