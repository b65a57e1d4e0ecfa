"""One Z of wide circuits at batch 32, against lightning on 16 wires and TensorCircuit-NG at the same width."""

import multiprocessing

import pennylane as qp

from pl_negsym.engines.limits import SizeError
from tests.benchmarks import circuits, peers, steps
from tests.benchmarks.harness import Row, Table, seconds, show

PATIENCE = 40  # seconds for TensorCircuit-NG to compile one circuit and run it


def first_and_later(step):
    return seconds(step, 0, 1, warm=False), seconds(step, 0.2, 2, warm=False)


def time_tensorcircuit(family, n):
    return first_and_later(peers.tensorcircuit_light_cone_step(family, n, 32))


def tensorcircuit_cell(family, n):
    if not peers.HAS_TENSORCIRCUIT or n < 64:
        return ""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            compiling, compiled = pool.apply_async(time_tensorcircuit, (family, n)).get(PATIENCE)
        except multiprocessing.TimeoutError:
            return "Did not finish"
    return f"{show(compiled)}, after {show(compiling)}"


def run():
    lines = []
    for family, n in circuits.WIDE:
        title = circuits.TITLES[family]
        try:
            first, later = first_and_later(steps.qnode_step(family, n, 32, qp.device("negsym.qubit")))
        except SizeError:
            lines.append([title, str(n), "Refused", "", "", ""])
            continue
        lightning = steps.lightning_seconds(family, 16, 32)
        yield Row(f"{title}, {n} wires", later, lightning, "lightning.qubit at 16 wires", at_least=1)
        lines.append([title, str(n), show(later), show(first), show(lightning), tensorcircuit_cell(family, n)])
    header = ["Circuit", "Wires", "A step", "The first call", "lightning.qubit at 16 wires", "TensorCircuit-NG"]
    yield Table(header, lines)
