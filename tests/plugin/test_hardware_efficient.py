import pennylane as qp
import pytest
import torch

from pl_negsym.plugin.hardware_efficient import HardwareEfficient
from tests.born_oracles import born_probs


@pytest.mark.parametrize("device", ["default.qubit", "negsym.qubit"])
def test_a_batch_on_labelled_wires_matches_the_gates(device):
    weights = torch.randn(3, 3, 4, 2, dtype=torch.float64, requires_grad=True)
    wires = ["c", 0, "a", 7]

    @qp.qnode(qp.device(device))
    def circuit():
        HardwareEfficient(weights, wires, ("RX", "RY"), "CZ")
        return qp.probs(wires=wires)

    got = circuit()
    expected = torch.stack([born_probs(row, ("RX", "RY"), "CZ") for row in weights])
    torch.testing.assert_close(got, expected, atol=1e-10, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad(p[:, 3].sum(), weights) for p in (got, expected)))


def test_a_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"\(depth \+ 1, 3, 1\)"):
        HardwareEfficient(torch.zeros(2, 3), range(3))


@pytest.mark.parametrize("rotations", [("RY",), ("RX", "RY")])
def test_a_long_chain_has_the_means_and_gradients_of_its_short_pieces(rotations):
    """With CZ gates at depth 2, a word depends only on the two wires to each side of it."""
    weights = torch.randn(3, 40, len(rotations), dtype=torch.float64, requires_grad=True)
    words = [qp.Z(0), qp.X(17) @ qp.Z(18), qp.Z(30) @ qp.Z(32), qp.X(39)]

    def means(device, wires, words):
        @qp.qnode(device)
        def circuit():
            HardwareEfficient(weights[:, wires], wires, rotations, "CZ")
            return [qp.expval(word) for word in words]

        return torch.stack(circuit())

    def around(word):
        return list(range(max(0, min(word.wires) - 2), min(40, max(word.wires) + 3)))

    every_z = [qp.Z(wire) for wire in range(40)]  # so that no light cone shortens the chain
    got = means(qp.device("negsym.qubit", engine="mps"), list(range(40)), words + every_z)[: len(words)]
    expected = torch.cat([means(qp.device("default.qubit"), around(word), [word]) for word in words])
    torch.testing.assert_close(got, expected, atol=1e-10, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad(values.sum(), weights) for values in (got, expected)))
