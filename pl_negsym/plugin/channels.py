"""A `Noise` as PennyLane channels."""

from collections.abc import Hashable, Iterable
from typing import Any

import pennylane as qp

from pl_negsym.engines.noise import Noise
from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.transforms import only_result


def layer_noise(noise: Noise | None, wires: Iterable[Hashable]) -> list[Any]:
    """The channels that follow a layer, on every wire. They are queued like any other gate."""
    if noise is None:
        return []
    channels = [
        (qp.DepolarizingChannel, noise.depolarizing),
        (qp.BitFlip, noise.bit_flip),
        (qp.PhaseFlip, noise.dephasing),
        (qp.AmplitudeDamping, noise.amplitude_damping),
    ]
    return [channel(strength, wires=wire) for wire in wires for channel, strength in channels if strength]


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
