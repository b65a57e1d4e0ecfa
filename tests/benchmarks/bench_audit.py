"""`audit`, from the call to the printed report."""

from functools import partial

import numpy as np
import pennylane as qp
import torch

from pl_negsym import QNN, Noise, audit
from tests.benchmarks.harness import Row, seconds


def entangler(x, weights):
    qp.BasisEmbedding(x, range(len(x)))
    qp.StronglyEntanglingLayers(weights, range(len(x)))
    return qp.expval(qp.Z(0))


def timed(model, *n_bits, **options):
    return seconds(lambda: str(audit(model, *n_bits, **options)), repeats=1)


def run():
    qnn, qnode = QNN(784), qp.QNode(entangler, qp.device("default.qubit"))
    yield Row("`audit` of a `QNN` of 784 inputs", timed(qnn), at_most=2)
    yield Row("Of its 784 features", timed(partial(qnn.features, basis="Y")), at_most=2)
    yield Row("Of 256 circuits of 4 layers, 784 inputs", timed(QNN(784, 256, "XX-ZZ-XX-ZZ")), at_most=2)
    yield Row("Of a `QNN` of 10,000 inputs", timed(QNN(10_000)))
    for width in (8, 784):
        ours = timed(qnode, width, args=(np.zeros((2, width, 3)),))
        yield Row(f"Of two `StronglyEntanglingLayers`, {width} wires", ours, at_most=2)
    yield Row("By sampling, of a damped `QNN` of 784 inputs", timed(QNN(784, noise=Noise(amplitude_damping=1e-3))))
    x, y, report = torch.rand(60_000, 784) > 0.5, torch.randint(10, (60_000,)), audit(qnn)
    yield Row("`ceiling` of 60,000 rows of 784 bits", seconds(lambda: report.ceiling(x, y)))
