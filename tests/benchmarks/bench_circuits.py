"""Common circuits at batch 32, against the faster of lightning.qubit and default.qubit."""

import pennylane as qp

from tests.benchmarks import circuits, steps
from tests.benchmarks.harness import Row, Table, show_ratio

WIDTHS = (4, 8, 12, 16, 20)
ROWS = 32


def rows_for(family, n):
    is_narrow, on_templates = n <= 12, family in circuits.ON_TEMPLATES
    name, peer = f"{circuits.TITLES[family]}, {n} wires", steps.faster_peer(family, n, ROWS)
    module, qnode = (
        steps.step_seconds(step)
        for step in (steps.module_step(family, n, ROWS), steps.qnode_step(family, n, ROWS, qp.device("negsym.qubit")))
    )
    yield Row(f"{name}, module", module, *peer, at_least=(10 if is_narrow else 5) if on_templates else None)
    yield Row(f"{name}, QNode", qnode, *peer, at_least=(5 if on_templates else 4) if is_narrow else 2)


def run():
    lines = []
    for family in (*circuits.ON_TEMPLATES, *circuits.GATE_BY_GATE):
        cells = []
        for n in WIDTHS:
            rows = list(rows_for(family, n))
            yield from rows
            cells.append(" / ".join(show_ratio(row.peer / row.ours) for row in rows))
        lines.append([circuits.TITLES[family], *cells])
    yield Table(["Circuit", *(f"{n} wires" for n in WIDTHS)], lines)
