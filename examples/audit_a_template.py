"""Find what one of PennyLane's own templates cannot see, what that costs, and mend it."""

import itertools

import numpy as np
import pennylane as qp

from pl_negsym import audit

WIRES = range(6)


@qp.qnode(qp.device("default.qubit"))
def circuit(x, weights, template=qp.BasicEntanglerLayers):
    qp.BasisEmbedding(x, WIRES)
    template(weights, WIRES)
    return qp.expval(qp.Z(0))


report = audit(circuit, 6, args=(np.zeros((2, 6)),))
print(report, end="\n\n")

# A task: are most of the bits set?
x = np.array(list(itertools.product([0, 1], repeat=6)))
y = x.sum(1) > 3
print(f"No weights can pass {report.ceiling(x, y):.1%} on the majority task.")
weights = np.random.default_rng(0).normal(size=(2, 6))
for row in report.collisions(x, y)[0]:
    print(f"  {x[row]} has the label {y[row]}, and the output {circuit(x[row], weights):.6f}")

mended = audit(circuit, 6, args=(np.zeros((3, 6, 3)), qp.StronglyEntanglingLayers))
print(f"\nWith StronglyEntanglingLayers the ceiling is {mended.ceiling(x, y):.1%}.\n{mended}")
