"""Samples from other people's devices.

Some keep only counts, and hand their samples back grouped by outcome, so that any slice of them is biased. Others
refuse `qp.sample` on wires. All of them take `qp.counts`.
"""

import numpy as np
import pennylane as qp
import torch
from pennylane.tape import QuantumScript
from pennylane.typing import Result, ResultBatch

from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.transforms import Transformed, as_tape_result, only_result
from pl_negsym.randomness import current_generator


def _has_samples(tape: QuantumScript) -> bool:
    return any(isinstance(mp, qp.measurements.SampleMP) for mp in tape.measurements)


def _shuffled_bits(counts: dict[str, int]) -> np.ndarray:
    """The shots (shots, wires) that these counts stand for, in a random order.

    `SampleMP.process_counts` would undo the counts too, but it drops the last axis where there is one wire.
    """
    digits = np.frombuffer("".join(counts).encode(), np.uint8) - ord("0")
    outcomes = digits.reshape(len(counts), -1).astype(int)
    grouped = outcomes.repeat([int(count) for count in counts.values()], axis=0)
    order = torch.randperm(len(grouped), generator=current_generator(), device="cpu")
    return grouped[order.numpy()]


@qp.transform
def _from_counts(tape: QuantumScript) -> Transformed:
    """`samples_from_counts` for a tape of one row, whose measurements all commute."""
    if not _has_samples(tape):
        return [tape], only_result
    (diagonal,), _ = qp.transforms.diagonalize_measurements(tape)
    measurements = diagonal.measurements
    wires = qp.wires.Wires.all_wires([mp.wires for mp in measurements])

    def finish(results: ResultBatch) -> Result:
        bits = _shuffled_bits(results[0])
        return as_tape_result([mp.process_samples(bits, wires) for mp in measurements])

    basis_changes = [gate for mp in measurements for gate in mp.diagonalizing_gates()]
    gates = [*diagonal.operations, *basis_changes]
    return [diagonal.copy(operations=gates, measurements=[qp.counts(wires=wires)])], finish


@qp.transform
def samples_from_counts(tape: QuantumScript) -> Transformed:
    """Ask the device for counts in place of samples, and put them in a random order."""
    if not _has_samples(tape):
        return [tape], only_result
    pipeline = qp.CompilePipeline(
        qp.defer_measurements, qp.transforms.broadcast_expand, qp.transforms.split_non_commuting, _from_counts
    )
    with unrecorded():
        tapes, finish = pipeline([tape])
    return tapes, lambda results: finish(results)[0]
