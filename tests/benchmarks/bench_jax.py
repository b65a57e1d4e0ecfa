"""Against PennyLane under `jax.jit`, at batch 32; and our own device from JAX. Compiling is not counted."""

import pennylane as qp

from tests.benchmarks import circuits, steps
from tests.benchmarks.harness import Row, seconds

FAMILIES = (circuits.strongly_entangling, circuits.reuploading, circuits.qcnn)


def run():
    if not steps.HAS_JAX:
        return
    for family, n in ((circuits.strongly_entangling, 12), (circuits.three_basic_entangler_layers, 64)):
        from_jax = seconds(steps.jax_step(family, n, 32, "negsym.qubit"), 0.2)
        from_torch = seconds(steps.qnode_step(family, n, 32, qp.device("negsym.qubit")), 0.2)
        yield Row(
            f"{circuits.TITLES[family]}, {n} wires, our device under `jax.jit`",
            from_jax,
            from_torch,
            "our device from torch",
        )
    for n in (4, 8, 12):
        for family in FAMILIES:
            times = (seconds(make(family, n, 32), 0.1, 2) for make in (steps.module_step, steps.jax_step))
            yield Row(f"{circuits.TITLES[family]}, {n} wires", *times, "`jax.jit`", at_least=2 if n >= 12 else None)
