import pennylane as qp
import pytest
import torch
from pennylane.exceptions import DeviceError
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from torch import nn

from pl_negsym import QNN, BornMachine, Noise, QuantumModule, fit, load, save
from pl_negsym.nn.quantum import count_circuits


def test_the_cost_is_what_a_device_then_counts():
    device = qp.device("default.qubit", wires=3)
    qnn = QNN(2, 2, bias=True, backend=device, shots=10)
    x = torch.rand(3, 2)
    model = nn.Sequential(nn.Linear(2, 2), nn.Sigmoid(), qnn, nn.Linear(2, 1))

    def step(model):
        fit(model, (x, torch.ones(3)), epochs=1, progress=False)

    with qp.Tracker(device) as tracker:
        before = qnn.weights.detach().clone()
        assert qnn.cost(x) == (6, 60)
        assert qnn.cost(x, gradient=True) == (6 * 11, 660)
        planned = count_circuits(model, step)
        assert not tracker.totals
        assert torch.equal(qnn.weights, before)
        step(model)
    assert planned == (tracker.totals["executions"], tracker.totals["shots"]) == (6 * 15, 900)


def test_the_cost_of_a_born_machines_step():
    def step(born):
        born.expectation(lambda bits: bits.sum(-1)).backward()

    device = qp.device("default.qubit", wires=3)
    born = BornMachine(3, backend=device, shots=10)
    with qp.Tracker(device) as tracker:
        planned = count_circuits(born, step)
        step(born)
    assert planned == (tracker.totals["executions"], tracker.totals["shots"]) == (13, 130)


@pytest.fixture
def manila():
    return qp.device("qiskit.remote", wires=5, backend=FakeManilaV2(), seed_transpiler=0)


def test_a_qnn_on_a_fake_ibm_device(manila, tmp_path):
    qnn = QNN(1, layers="ZZ", bias=True)
    x = torch.tensor([[0.0], [1.0]])
    qnn.weights.data[:] = 0.9
    qnn.bias.data[:] = 1.1
    remote = qnn.with_backend(manila, shots=4000)
    torch.testing.assert_close(remote(x), qnn(x), atol=0.2, rtol=0)  # the fake device has its real noise
    found, exact = (torch.autograd.grad(model(x[0]), qnn.weights)[0] for model in (remote, qnn))
    torch.testing.assert_close(found, exact, atol=0.2, rtol=0)
    save(remote, tmp_path / "model")
    assert b"manila" not in (tmp_path / "model").read_bytes().lower()
    assert load(tmp_path / "model").backend.name == "negsym.qubit"


def test_a_born_machine_on_a_fake_ibm_device(manila):
    born = BornMachine(3)
    born.weights.data.zero_()[1, 0] = torch.pi
    assert born.with_backend(manila, shots=400).sample(400).float().mean(0).round().tolist() == [1, 0, 0]


def test_hardware_errors_say_what_to_do(manila):
    with pytest.raises(DeviceError, match=r"needs 17 qubits, but qiskit\.remote has 5"):
        QNN(16, backend=manila, shots=10)
    with pytest.raises(ValueError, match="shots=1024"):
        QNN(2, backend=manila)
    with pytest.raises(DeviceError, match=r"qp\.device\('qiskit\.remote'"):
        QNN(2, backend="qiskit.remote", shots=10)
    with pytest.raises(DeviceError, match="cannot apply noise"):
        QNN(2, backend=manila, shots=10, noise=Noise(bit_flip=0.1))


def test_a_missing_plugin_is_named(monkeypatch):
    def missing(*_, **__):
        raise DeviceError("Device does not exist.")

    monkeypatch.setattr(qp, "device", missing)
    with pytest.raises(DeviceError, match="pennylane-lightning-gpu"):
        QNN(2, backend="lightning.gpu")


def assert_unbiased_in_every_slice(bits):
    for some in bits.float().chunk(4):
        assert (some.mean(0) - 0.5).abs().max() < 0.2


def test_any_slice_of_a_devices_samples_is_unbiased(manila):
    assert_unbiased_in_every_slice(BornMachine(2, 0, backend=manila, shots=800).sample(800))


def test_samples_in_one_basis_share_their_shots_and_others_do_not(manila):
    def circuit(x):
        qp.H(0)
        qp.CNOT([0, 1])
        return qp.sample(qp.Z(0)), qp.sample(qp.Z(1)), qp.sample(qp.X(0))

    first, second, other = QuantumModule(circuit, {}, backend=manila, shots=800)([0.0]).reshape(3, 800)
    assert_unbiased_in_every_slice(torch.stack([first, second, other], 1) > 0)
    assert (first * second).mean() > 0.7
    assert (first * other).mean().abs() < 0.2


class CountsOnly(qp.devices.DefaultQubit):
    """Like Braket's devices, it refuses to sample wires."""

    name = "counts.only"

    def execute(self, circuits, execution_config=None):
        if any(isinstance(mp, qp.measurements.SampleMP) for tape in circuits for mp in tape.measurements):
            raise NotImplementedError("Unsupported return type")
        return super().execute(circuits, execution_config)


def test_a_born_machine_on_a_device_that_gives_only_counts():
    born = BornMachine(3, backend=CountsOnly(wires=3, seed=0), shots=800)
    assert_unbiased_in_every_slice(born.sample(800))
    born.expectation(lambda bits: bits.sum(-1)).backward()
    exact = torch.autograd.grad(
        born.with_backend(None, shots=None).expectation(lambda bits: bits.sum(-1)), born.weights
    )
    torch.testing.assert_close(born.weights.grad, exact[0], atol=0.1, rtol=0)


@pytest.mark.parametrize("backend", [None, "default.qubit"])
def test_the_cost_of_a_gradient_without_shots(backend):
    x = torch.rand(3, 4)
    qnn = QNN(4, backend=backend)
    assert qnn.cost(x, gradient=True).circuits == 3 * (1 + 2 * 8)
    assert qnn.cost(x.requires_grad_(), gradient=True).circuits == 3 * (1 + 2 * 12)
    assert qnn.with_backend(backend, diff_method="backprop").cost(x, gradient=True).circuits == 3
