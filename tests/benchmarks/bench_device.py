"""Gate-level QNodes on our device, and modules on lightning."""

import pennylane as qp

from pl_negsym import QNN, fit
from pl_negsym.data import load_mnist
from pl_negsym.training import hinge
from tests.benchmarks import peers
from tests.benchmarks.harness import Row, seconds, side_by_side


def epochs_on_lightning():
    """The paper's training set, in the same batches on the same device."""
    train = load_mnist(size=4, drop_contradictory=True).train
    qnn = QNN(16, backend=peers.lightning(16))
    circuit = peers.gate_level(peers.lightning(16), "XX-ZZ", diff_method="adjoint")

    def plain(model, x, y):
        return hinge(circuit(x, model.weights[0])[0], y)

    for options in ({"loss": "hinge"}, {"objective": plain}):
        yield seconds(
            lambda options=options: fit(qnn, train, epochs=1, seed=0, progress=False, **options), 0, 1, warm=False
        )


def run():
    lightning, ours = peers.lightning_step(peers.bits(32, 16), "XX-ZZ"), qp.device("negsym.qubit")
    for width, target in ((16, 100), (784, 3)):
        times = side_by_side(peers.step(peers.gate_level(ours, "XX-ZZ"), peers.bits(32, width), "XX-ZZ"), lightning)
        yield Row(
            f"The same circuit gate by gate in a QNode, {width} inputs",
            *times,
            "lightning.qubit at 16 inputs",
            at_least=target,
        )

    yield Row(
        "An epoch of the paper's data, `QNN` on lightning.qubit",
        *epochs_on_lightning(),
        "a plain QNode there",
        at_least=1.3,
    )
