import copy
import pickle

import pennylane as qp
import pytest
import torch
from torch.func import functional_call, grad, vmap

from pl_negsym import QNN, BornMachine, Noise, QuantumModule
from tests.oracles import assert_same

SHAPES = {"first": (3,), "second": ()}


def gates(x, first, second):
    for k in range(3):
        qp.RX(x[k] * first[k], k)  # indexing that would silently take rows from a batch
    for k in range(3):
        qp.CRY(second, [k, (k + 1) % 3])
    return qp.expval(qp.Z(0) @ qp.Y(1)), qp.probs([2])


@qp.qnode(qp.device("lightning.qubit", wires=3))
def decorated(x, first, second):
    return gates(x, first, second)


def expected(module, x):
    qnode = qp.QNode(gates, qp.device("default.qubit"))
    return torch.stack([torch.hstack(qnode(row, module.first, module.second)) for row in x])


@pytest.mark.parametrize(("circuit", "backend"), [(gates, None), (gates, "default.qubit"), (decorated, None)])
def test_a_users_circuit_gets_the_same_guarantees(circuit, backend):
    module = QuantumModule(circuit, SHAPES, backend=backend, dtype=torch.float64)
    x = torch.rand(3, 3, dtype=torch.float64)
    assert_same(module(x), expected(module, x), list(module.parameters()), atol=1e-7)
    for clone in (copy.deepcopy(module), pickle.loads(pickle.dumps(module)), module.with_backend("lightning.qubit")):
        torch.testing.assert_close(clone(x), module(x))
    zeros = {name: torch.zeros_like(value) for name, value in module.named_parameters()}
    assert functional_call(module, zeros, x[0].bool()).tolist() == pytest.approx([0, 1, 0], abs=1e-14)


def test_a_qnode_keeps_its_transforms_and_shots():
    @qp.transform
    def flip(tape):
        return [tape.copy(operations=[*tape.operations, qp.X(0)])], lambda results: results[0]

    qnode = flip(qp.QNode(lambda x, w: (qp.RZ(w, 0), qp.expval(qp.Z(0)))[1], qp.device("default.qubit"), shots=7))
    module = QuantumModule(qnode, {"w": torch.tensor(0.5)})
    assert (module.shots, module.w.item(), module(torch.zeros(1)).item()) == (7, 0.5, -1)


def test_torch_func_works_on_our_device():
    def circuit(x, angles):
        qp.AngleEmbedding(x, range(30))
        for k in range(1, 30):
            qp.CRX(angles[k], [0, k])
        return qp.expval(qp.Z(4))

    module = QuantumModule(circuit, {"angles": 30}, broadcast=True)
    x = torch.rand(2, 30)
    each = vmap(grad(lambda w, row: functional_call(module, {"angles": w}, row).sum()), (None, 0))(module.angles, x)
    torch.testing.assert_close(each.sum(0), torch.autograd.grad(module(x).sum(), module.angles)[0])


def test_readout_error_scales_each_measured_wire():
    module = QuantumModule(gates, SHAPES, dtype=torch.float64)
    x = torch.rand(3)
    noisy = module.with_backend("default.mixed", noise=Noise(readout=0.1))
    parity, zero, one = module(x)
    torch.testing.assert_close(noisy(x)[:2], torch.stack([0.64 * parity, 0.9 * zero + 0.1 * one]))


def test_a_subclasss_own_circuit_is_the_one_that_runs():
    class FlippedQNN(QNN):
        def circuit(self, *args, **kwargs):
            qp.X(1)
            return super().circuit(*args, **kwargs)

    class FlippedBorn(BornMachine):
        def circuit(self, *args, **kwargs):
            qp.X(0)
            return super().circuit(*args, **kwargs)

    flipped = FlippedQNN(2)
    plain = QNN(2)
    plain.load_state_dict(flipped.state_dict())
    torch.testing.assert_close(flipped([0, 1]), plain([1, 1]))
    born = FlippedBorn(2, 0)
    born.weights.data.zero_()
    assert born.probs().tolist() == [0, 0, 1, 0]
    assert born.sample(1).tolist() == [[1, 0]]
    wide = FlippedBorn(30, 0)
    wide.weights.data.zero_()
    assert wide.log_prob([1] + [0] * 29).item() == pytest.approx(0)
    with pytest.raises(ValueError, match="per='gate'"):
        FlippedQNN(2, noise=Noise(bit_flip=0.1, per="layer"))


def test_refusals():
    with pytest.raises(ValueError, match="per='gate'"):
        QuantumModule(gates, SHAPES, noise=Noise(bit_flip=0.1, per="layer"))
    with pytest.raises(ValueError, match="NaN"):
        QuantumModule(gates, SHAPES)(torch.full((3,), torch.nan))
    with pytest.raises(RuntimeError, match="only with backprop"):
        vmap(QNN(2, backend="lightning.qubit"))(torch.ones(2, 2))


def test_repeated_rows_run_once_and_inference_takes_no_gradient():
    device = qp.device("lightning.qubit", wires=3)
    qnn = QNN(2, backend=device)
    x = torch.tensor([[0, 1], [1, 1]]).repeat(10, 1)
    with qp.Tracker(device) as tracker, torch.no_grad():
        torch.testing.assert_close(qnn(x), qnn.with_backend(None)(x))
    assert tracker.totals["executions"] == 2
    assert "derivatives" not in tracker.totals
    with qp.Tracker(device) as tracker, torch.no_grad():
        qnn.with_backend(device, shots=5)(x)
    assert tracker.totals["executions"] == 20
