"""The same circuits without a batch, where lightning is at its best."""

import pennylane as qp

from tests.benchmarks import circuits, steps
from tests.benchmarks.harness import Row, Table, show_ratio

WIDTHS = (4, 12, 16, 20)


def run():
    lines = []
    for family in (*circuits.ON_TEMPLATES, *circuits.GATE_BY_GATE):
        title, cells = circuits.TITLES[family], []
        for n in WIDTHS:
            ours = steps.step_seconds(steps.qnode_step(family, n, 1, qp.device("negsym.qubit")))
            row = Row(f"{title}, {n} wires, one row", ours, *steps.faster_peer(family, n, 1), at_most=1.2)
            yield row
            cells.append(show_ratio(row.peer / row.ours))
        lines.append([title, *cells])
    yield Table(["Circuit, on one row", *(f"{n} wires" for n in WIDTHS)], lines)
