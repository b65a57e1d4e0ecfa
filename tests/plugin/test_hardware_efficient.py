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
