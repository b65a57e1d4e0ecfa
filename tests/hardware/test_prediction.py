"""`Noise.from_device` against Qiskit Aer's model of the same device."""

import numpy as np
import pennylane as qp
import pytest
import torch
from pennylane.exceptions import DeviceError
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel
from qiskit_ibm_runtime.fake_provider import FakeHanoiV2, FakeKyiv, FakeTorontoV2

from pl_negsym import QNN, BornMachine, Noise, QuantumModule, audit, explain, load, save
from tests.hardware.devices import manila
from tests.oracles import assert_same


@pytest.fixture(scope="module")
def noise():
    return Noise.from_device(manila())


def aers_exact_mean(backend, circuit, values):
    """Of the last measured bit, from Aer's density matrix and its readout error."""
    bound = circuit.assign_parameters(values)
    last = next(step for step in bound.data if step.name == "measure")
    qubit = bound.find_bit(last.qubits[0]).index
    before = bound.copy_empty_like()
    for step in bound.data[: bound.data.index(last)]:
        before.append(step)
    before.save_probabilities([qubit])
    is_ibms = hasattr(backend, "properties")
    model = backend._get_noise_model_from_backend_v2() if is_ibms else NoiseModel.from_backend(backend)
    table = AerSimulator(method="density_matrix", noise_model=model).run(before).result().data()["probabilities"]
    return table @ model._local_readout_errors[(qubit,)].probabilities @ [1, -1]


def generic():
    return GenericBackendV2(4, ["ecr", "rz", "sx", "x", "id"], seed=1)


@pytest.mark.parametrize(
    ("device", "width", "layers"), [(manila, 9, "XX-ZZ"), (manila, 4, "ZZ-XX-ZZ"), (generic, 5, "ZZ")]
)
def test_a_qnn_is_predicted_exactly(device, width, layers):
    backend = device()
    x = torch.rand(2, width).double()
    qnn = QNN(width, 1, layers, bias=True, dtype=torch.float64)
    ((circuit, values),) = qnn.with_backend(backend, shots=1).to_qiskit(x)
    predicted = qnn.with_backend(None, noise=Noise.from_device(backend))(x).flatten().detach()
    np.testing.assert_allclose(predicted, [aers_exact_mean(backend, circuit, angles) for angles in values], atol=1e-7)
    assert (predicted - qnn(x).flatten()).abs().max() > 1e-3


@pytest.mark.parametrize("fake", [FakeHanoiV2, FakeTorontoV2], ids=["a T2 above twice T1", "a slow reset"])
def test_devices_with_odd_calibrations(fake):
    backend = fake()
    qnn = QNN(3).requires_grad_(False)
    x = torch.rand(2, 3)
    predicted = qnn.with_backend(None, noise=Noise.from_device(backend))
    torch.testing.assert_close(qnn.with_backend(backend, shots=20_000)(x), predicted(x), atol=0.03, rtol=0)
    torch.testing.assert_close(predicted(x), qnn(x), atol=0.4, rtol=0)


def test_it_has_derivatives_with_and_without_shots(noise):
    qnn = QNN(12, noise=noise, dtype=torch.float64)
    x = torch.rand(2, 12, dtype=torch.float64, requires_grad=True)
    assert explain(qnn)(x).engine == "mpo"
    assert torch.autograd.gradcheck(
        lambda w: torch.func.functional_call(qnn, {"weights": w}, (x,)), qnn.weights, fast_mode=True
    )
    assert_same(qnn.with_backend(None, shots=10**12)(x), qnn(x), [x, qnn.weights], order=1, atol=1e-4)
    torch.testing.assert_close(qnn.qnode(x), qnn(x)[:, 0])


@pytest.mark.parametrize("depth", [1, 2])
def test_a_born_machines_marginals_and_correlations(noise, depth):
    born = BornMachine(24, depth)
    born.weights.data.uniform_(-2, 2)
    spins = 1 - 2 * born.with_backend(manila(), shots=4000).sample(4000).float()
    words = (*((k,) for k in range(24)), *((k, k + 1) for k in range(23)))
    measured = torch.stack([spins[:, word].prod(1).mean() for word in words])
    predicted, ideal = (model.distribution().z_means(words) for model in (born.with_backend(None, noise=noise), born))
    assert (measured - predicted).square().mean().sqrt() < 0.02  # the shots alone give 0.015
    assert (measured - ideal).square().mean().sqrt() > 0.04


def test_any_circuit_in_several_bases(noise):
    def circuit(x, w):
        qp.AmplitudeEmbedding(x, [0, 1], normalize=True)
        qp.StronglyEntanglingLayers(w, range(3))
        return qp.expval(qp.X(0) + qp.Z(0) @ qp.Z(2)), qp.probs([2, 1]), qp.expval(qp.Y(1))

    module = QuantumModule(circuit, {"w": (1, 3, 3)})
    x = torch.rand(2, 4)
    noisy = module.with_backend(None, noise=noise)
    with torch.no_grad():
        torch.testing.assert_close(noisy.with_backend(manila(), shots=40_000)(x), noisy(x), atol=0.025, rtol=0)
        torch.testing.assert_close(noisy.with_backend(None, shots=40_000)(x), noisy(x), atol=0.025, rtol=0)
        assert (noisy(x) - module(x)).abs().max() > 0.04


def test_it_is_saved_with_the_model(noise, tmp_path):
    qnn = QNN(5, noise=noise)
    x = torch.rand(3, 5)
    save(qnn, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.noise == noise != Noise.from_device(FakeKyiv())
    assert torch.equal(loaded(x), qnn(x))
    assert repr(loaded.noise).startswith("Noise(calibration=Calibration(fake_manila")


def test_audit_proves_nothing_that_decay_may_break(noise):
    qnn = QNN(3, noise=noise)
    assert "Proved" not in str(audit(qnn)) + str(audit(qnn.qnode, 3))


def test_what_cannot_have_it(noise):
    with pytest.raises(ValueError, match="has no calibration"):
        Noise.from_device(AerSimulator())
    with pytest.raises(DeviceError, match="cannot apply noise"):
        QNN(2, backend="default.mixed", noise=noise)
    with pytest.raises(ValueError, match="Leave out the other settings"):
        Noise(dephasing=0.1, calibration=noise.calibration)
    with pytest.raises(DeviceError, match="needs 9 qubits"):
        QNN(8, 1, "ZZ-XX-ZZ", noise=noise)
