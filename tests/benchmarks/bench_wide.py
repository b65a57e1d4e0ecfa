"""One Z of wide circuits at batch 32, against lightning on 16 wires and TensorCircuit-NG at the same width."""

import time

import pennylane as qp

from pl_negsym.engines.limits import SizeError
from tests.benchmarks import circuits, peers, steps
from tests.benchmarks.harness import Row, seconds


def first_and_later(step):
    start = time.perf_counter()
    step()
    return time.perf_counter() - start, seconds(step, 0.2, 2, warm=False)


def run():
    for family, n in circuits.WIDE:
        name = f"{family.__name__}, {n} wires"
        try:
            first, later = first_and_later(steps.qnode_step(family, n, 32, qp.device("negsym.qubit")))
        except SizeError:
            yield f"| {name} | refused | | | at least 1x MISSED |"
            continue
        yield Row(name, later, steps.lightning_seconds(family, 16, 32), "lightning.qubit at 16", at_least=1)
        if peers.HAS_TENSORCIRCUIT:
            compiling, compiled = first_and_later(peers.tensorcircuit_light_cone_step(family, n, 32))
            yield Row(name, later, compiled, "TensorCircuit-NG")
            yield Row(f"{name}, first call", first, compiling, "TensorCircuit-NG, compiling")
