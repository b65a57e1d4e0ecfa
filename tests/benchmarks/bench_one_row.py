"""The same circuits without a batch, where lightning is at its best."""

import pennylane as qp

from tests.benchmarks import circuits, steps
from tests.benchmarks.harness import Row


def run():
    for n in (4, 12, 16, 20):
        for family in (*circuits.ON_TEMPLATES, *circuits.GATE_BY_GATE):
            ours = steps.step_seconds(steps.qnode_step(family, n, 1, qp.device("negsym.qubit")))
            yield Row(f"{family.__name__}, {n} wires, one row", ours, *steps.faster_peer(family, n, 1), at_most=1.2)
