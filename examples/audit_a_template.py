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


# The audit looks for flips of the six input bits that the circuit cannot see.
report = audit(circuit, 6, args=(np.zeros((2, 6)),))
print(report, end="\n\n")

# A task: are most of the bits set?
x = np.array(list(itertools.product([0, 1], repeat=6)))
y = x.sum(1) > 3
print(f"No weights can pass {report.ceiling(x, y):.1%} on the majority task.")

# A collision is a pair of rows with different labels that get the same output, whatever the weights.
weights = np.random.default_rng(0).normal(size=(2, 6))
first_collision = report.collisions(x, y)[0]
for row in first_collision:
    print(f"  {x[row]} has the label {y[row]}, and the output {circuit(x[row], weights):.6f}")

# A template that rotates about all three axes.
mended = audit(circuit, 6, args=(np.zeros((3, 6, 3)), qp.StronglyEntanglingLayers))
print(f"\nWith StronglyEntanglingLayers the ceiling is {mended.ceiling(x, y):.1%}.\n{mended}")
