"""One Z of wide circuits at batch 32, against lightning on 16 wires and TensorCircuit-NG at the same width."""

import multiprocessing

import pennylane as qp

from pl_negsym.engines.limits import SizeError
from tests.benchmarks import circuits, peers, steps
from tests.benchmarks.harness import Row, seconds

PATIENCE = 40  # seconds for TensorCircuit-NG to compile one circuit and run it


def first_and_later(step):
    return seconds(step, 0, 1, warm=False), seconds(step, 0.2, 2, warm=False)


def time_tensorcircuit(family, n):
    return first_and_later(peers.tensorcircuit_light_cone_step(family, n, 32))


def against_tensorcircuit(name, family, n, first, later):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            compiling, compiled = pool.apply_async(time_tensorcircuit, (family, n)).get(PATIENCE)
        except multiprocessing.TimeoutError:
            yield Row(f"{name}, first call; TensorCircuit-NG did not finish in {PATIENCE} s", first)
            return
    yield Row(name, later, compiled, "TensorCircuit-NG")
    yield Row(f"{name}, first call", first, compiling, "TensorCircuit-NG, compiling")


def run():
    for family, n in circuits.WIDE:
        name = f"{family.__name__}, {n} wires"
        try:
            first, later = first_and_later(steps.qnode_step(family, n, 32, qp.device("negsym.qubit")))
        except SizeError:
            yield f"| {name} | refused | | | at least 1x MISSED |"
            continue
        yield Row(name, later, steps.lightning_seconds(family, 16, 32), "lightning.qubit at 16", at_least=1)
        if peers.HAS_TENSORCIRCUIT and n >= 64:
            yield from against_tensorcircuit(name, family, n, first, later)
