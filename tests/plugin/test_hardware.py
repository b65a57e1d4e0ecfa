import numpy as np
import pennylane as qp
import pytest
import torch
from pennylane.exceptions import DeviceError
from qiskit import qasm2
from qiskit.quantum_info import Statevector
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from torch import nn

from pl_negsym import QNN, BornMachine, Noise, QuantumModule, fit, load, save
from pl_negsym.nn.quantum import count_circuits


def distribution(text):
    """The probabilities that Qiskit finds for OpenQASM text, with an axis for each wire."""
    circuit = qasm2.loads(text, custom_instructions=qasm2.LEGACY_CUSTOM_INSTRUCTIONS)
    reads = [
        (circuit.find_bit(i.qubits[0]).index, circuit.find_bit(i.clbits[0]).index) for i in circuit.data if i.clbits
    ]
    assert reads == [(k, k) for k in range(circuit.num_qubits)]
    return Statevector(circuit.remove_final_measurements(inplace=False)).probabilities().reshape([2] * len(reads)).T


def mean(probabilities, wire):
    return np.moveaxis(probabilities, wire, 0).reshape(2, -1).sum(1) @ [1, -1]


@pytest.mark.parametrize("readout", "XYZ")
def test_qiskit_reads_a_qnn(readout):
    qnn, x = QNN(3, 2, "ZZ-XX-ZZ-XX", readout=readout, bias=True, dtype=torch.float64), torch.rand(3).double()
    nn.init.normal_(qnn.bias)
    assert mean(distribution(qnn.to_qasm(x)), 0) == pytest.approx(qnn(x)[0].item(), abs=1e-12)
    found = distribution(qnn.to_qasm(x, output=1, basis=readout))
    np.testing.assert_allclose([mean(found, k) for k in (1, 2, 3)], qnn.features(x, readout)[1].detach(), atol=1e-12)


def test_qiskit_reads_a_born_machine_and_a_users_circuit():
    born = BornMachine(4, 2, rotations=("RY", "RX"), dtype=torch.float64)
    nn.init.normal_(born.weights)
    np.testing.assert_allclose(distribution(born.to_qasm()).flatten(), born.probs().detach(), atol=1e-12)
    own = QuantumModule(lambda x, w: (qp.RX(w * x[0], 1), qp.expval(qp.Y(1)))[1], {"w": ()}, wires=2)
    assert mean(distribution(own.to_qasm(torch.ones(1))), 1) == pytest.approx(own(torch.ones(1)).item(), abs=1e-6)


def test_export_takes_one_row_of_any_type_and_leaves_noise_out():
    qnn = QNN(2)
    text = qnn.to_qasm(torch.tensor([True, False]))
    assert text == qnn.with_backend(None, noise=Noise(bit_flip=0.1, readout=0.1)).to_qasm([1, 0])
    with pytest.raises(ValueError, match="one row"):
        qnn.to_qasm(torch.ones(3, 2))
    with pytest.raises(ValueError, match="255"):
        qnn.to_qasm([255, 0])


def test_the_cost_is_what_a_device_then_counts():
    device = qp.device("default.qubit", wires=3)
    qnn, x = QNN(2, 2, bias=True, backend=device, shots=10), torch.rand(3, 2)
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
    qnn, x = QNN(1, layers="ZZ", bias=True), torch.tensor([[0.0], [1.0]])
    qnn.weights.data[:], qnn.bias.data[:] = 0.9, 1.1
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
