"""Samples from other people's devices.

Some keep only counts, and hand their samples back grouped by outcome, so that any slice of them is biased. Others
refuse `qp.sample` on wires. All of them take `qp.counts`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pennylane as qp
import torch

from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.transforms import only_result
from pl_negsym.randomness import current_generator


def _has_samples(tape: Any) -> bool:
    return any(isinstance(mp, qp.measurements.SampleMP) for mp in tape.measurements)


def _shuffled_bits(counts: dict[str, int]) -> np.ndarray:
    outcomes = np.array([[int(bit) for bit in outcome] for outcome in counts])
    grouped = outcomes.repeat([int(count) for count in counts.values()], axis=0)
    return grouped[torch.randperm(len(grouped), generator=current_generator(), device="cpu").numpy()]


@qp.transform
def _from_counts(tape: Any) -> Any:
    """For one row, and measurements that share their shots."""
    if not _has_samples(tape):
        return [tape], only_result
    (turned,), _ = qp.transforms.diagonalize_measurements(tape)
    measurements = turned.measurements
    wires = qp.wires.Wires.all_wires([mp.wires for mp in measurements])

    def finish(results: Sequence[Any]) -> Any:
        bits = _shuffled_bits(results[0])
        values = tuple(mp.process_samples(bits, wires) for mp in measurements)
        return values if len(values) > 1 else values[0]

    gates = [*turned.operations, *(gate for mp in measurements for gate in mp.diagonalizing_gates())]
    return [turned.copy(operations=gates, measurements=[qp.counts(wires=wires)])], finish


@qp.transform
def samples_from_counts(tape: Any) -> Any:
    """Ask the device for counts in place of samples, and put them in a random order."""
    if not _has_samples(tape):
        return [tape], only_result
    steps = qp.CompilePipeline(
        qp.defer_measurements, qp.transforms.broadcast_expand, qp.transforms.split_non_commuting, _from_counts
    )
    with unrecorded():
        tapes, finish = steps([tape])
    return tapes, lambda results: finish(results)[0]
