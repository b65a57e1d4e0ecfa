import numpy as np
import pennylane as qp
import pytest
import torch
from pennylane.exceptions import DeviceError
from qiskit_aer.noise import NoiseModel
from qiskit_ibm_runtime.fake_provider import FakeManilaV2

from pl_negsym import QNN, BornMachine, Noise, QuantumModule
from pl_negsym.plugin.noise_models import apply_noise_model


def depolarize(strength):
    return lambda op, **_: [qp.DepolarizingChannel(strength, wire) for wire in op.wires]


@pytest.mark.parametrize("backend", [None, "default.mixed"])
def test_a_rule_for_cnot_acts_inside_an_ising_gate(backend):
    def written(x, w):
        qp.RY(x[0], 0)
        qp.IsingZZ(w, [0, 1])
        return qp.expval(qp.X(0))

    @qp.qnode(qp.device("default.mixed"))
    def by_hand():
        qp.RY(0.7, 0)
        depolarize(0.1)(qp.CNOT([0, 1]))
        qp.RZ(0.4, 1)
        depolarize(0.1)(qp.CNOT([0, 1]))
        return qp.expval(qp.X(0))

    model = qp.NoiseModel({qp.noise.op_eq(qp.CNOT): depolarize(0.1)})
    module = QuantumModule(written, {"w": torch.tensor(0.4)}, backend=backend, noise=model)
    assert module([0.7]).item() == pytest.approx(by_hand(), abs=1e-6)


@pytest.mark.parametrize("entangler", [qp.CNOT, qp.CZ, qp.ECR])
def test_a_circuit_in_a_devices_gates_is_the_same_circuit(entangler):
    gates = [qp.H(0), qp.RX(0.3, 1), qp.CRY(0.7, [0, 1]), qp.CZ([1, 2]), qp.IsingXX(0.2, [2, 0]), qp.Rot(1, 2, 3, 0)]
    model = qp.NoiseModel({qp.noise.op_in([qp.SX, qp.X, entangler]): depolarize(0.0)})
    (tape,), _ = apply_noise_model(qp.tape.QuantumScript(gates, [qp.state()]), model)
    native = [op for op in tape.operations if not isinstance(op, qp.operation.Channel)]
    assert {type(op) for op in native} <= {qp.SX, qp.X, qp.RZ, qp.Z, qp.PhaseShift, entangler}
    ours, theirs = (qp.matrix(qp.tape.QuantumScript(ops), range(3)) for ops in (native, gates))
    assert abs(np.trace(ours.conj().T @ theirs)) == pytest.approx(8)


def test_rules_that_all_apply_as_written_mean_what_they_do_in_pennylane():
    def circuit(x):
        qp.RX(x[0], 0)
        qp.H(0)  # it would decompose into an RX
        return qp.expval(qp.X(0))

    model = qp.NoiseModel({qp.noise.op_eq(qp.RX): depolarize(0.2)})
    x = torch.ones(1)
    expected = qp.add_noise(qp.QNode(circuit, qp.device("default.mixed")), model)(x)
    assert QuantumModule(circuit, {}, noise=model)(x).item() == pytest.approx(expected.item(), abs=1e-6)


@pytest.mark.filterwarnings("ignore:Readout errors are not supported")
def test_ibms_own_model_acts_or_is_refused():
    model = qp.from_qiskit_noise(NoiseModel.from_backend(FakeManilaV2()))
    born = BornMachine(3)
    born.weights.data.zero_()[0, 0] = torch.pi
    assert 0.9 < born.with_backend("default.mixed", noise=model).probs()[0b111] < 0.99
    with pytest.raises(DeviceError, match=r"none for CNOT on wires \[.*2.*\]"):
        QNN(2, backend="default.mixed", noise=model)(torch.ones(2))


def test_a_model_that_does_nothing_is_refused():
    model = qp.NoiseModel({qp.noise.op_eq(qp.Toffoli): depolarize(0.1)})
    with pytest.raises(DeviceError, match="No rule"):
        QNN(2, noise=model)(torch.ones(2))


@pytest.mark.parametrize("backend", [None, "default.mixed"])
def test_readout_error_reaches_idle_wires_and_keeps_the_order_of_bits(backend):
    def circuit(x):
        qp.X(1)
        qp.RY(x[0], 0)
        return qp.probs()

    module = QuantumModule(circuit, {}, wires=3, backend=backend, noise=Noise(readout=0.1))
    zero = torch.tensor([0.9, 0.1])
    one = torch.tensor([0.1, 0.9])
    torch.testing.assert_close(module([0.0]), zero.kron(one).kron(zero))
