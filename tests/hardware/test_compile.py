"""Each compiled circuit is the same model."""

import numpy as np
import pennylane as qp
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pennylane.exceptions import DeviceError
from qiskit import qasm3
from qiskit.providers.fake_provider import GenericBackendV2
from qiskit.transpiler import CouplingMap
from qiskit_ibm_runtime.fake_provider import FakeTorino

from pl_negsym import QNN, BornMachine, QuantumModule
from tests.hardware.devices import exact_table, manila
from tests.oracles import reference
from tests.plugin.any_circuit import N_WEIGHTS, AnyCircuit

PAPERS = ["XX-ZZ", "XX-ZZ-XX", "XX-ZZ-XX-ZZ", "ZZ-XX", "ZZ-XX-ZZ"]


def placed(model, on_device):
    """The model with random weights, on a fake device or on our engines."""
    model.weights.data.uniform_(-2, 2)
    return model.with_backend(manila(), shots=10) if on_device else model


@settings(max_examples=40)
@given(st.sampled_from([*PAPERS, "ZZ", "XX", "ZZ-ZZ-XX"]), st.sampled_from("XYZ"), st.booleans(), st.booleans())
def test_a_compiled_qnn(layers, readout, bias, on_device):
    qnn = QNN(4, 2, layers, readout=readout, bias=bias, dtype=torch.float64)
    x = torch.rand(1, 4).double()
    ((circuit, values),) = placed(qnn, on_device).to_qiskit(x)
    found = [exact_table(circuit, angles) @ [1, -1] for angles in values]
    np.testing.assert_allclose(found, reference(qnn, x)[0].detach(), atol=1e-9)


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(("depth", "entangler"), [(0, "CNOT"), (1, "CNOT"), (2, "CNOT"), (2, "CZ"), (3, "CNOT")])
def test_a_compiled_born_machine(depth, entangler, on_device):
    born = BornMachine(5, depth, rotations=("RY", "RZ"), entangler=entangler, dtype=torch.float64)
    ((circuit, (values,)),) = placed(born, on_device).to_qiskit()
    exact = born.with_backend("default.qubit").probs().detach()
    np.testing.assert_allclose(exact_table(circuit, values), exact, atol=1e-9)


@settings(max_examples=40)
@given(st.integers(0, 2**31), st.booleans())
def test_any_compiled_circuit(seed, on_device):
    gates = AnyCircuit(seed, gates=10)

    def circuit(x, weights):
        gates(x[0], weights)
        return qp.probs(gates.wires[:2])

    module = QuantumModule(circuit, {"weights": N_WEIGHTS}).double()
    x = torch.rand(1).double()
    ((compiled, (values,)),) = (module.with_backend(manila(), shots=10) if on_device else module).to_qiskit(x)
    found = exact_table(compiled, values).reshape(2, 2)
    exact = module.with_backend("default.qubit")(x).detach().numpy().reshape(2, 2)
    assert np.allclose(found, exact, atol=1e-7) or np.allclose(found.T, exact, atol=1e-7)


@pytest.mark.parametrize("layers", ["XX-ZZ", "XX-ZZ-XX", "ZZ-XX", "XX-ZZ-ZZ"])
def test_one_zz_layer_of_any_width_takes_two_qubits(layers):
    usage = QNN(200, 1, layers, backend=manila(), shots=10).cost(torch.zeros(200))
    assert (usage.qubits, usage.two_qubit_gates) == (2, 400)


@pytest.mark.parametrize("depth", range(4))
def test_a_born_machine_takes_one_qubit_more_than_its_depth(depth):
    assert BornMachine(60, depth, backend=manila(), shots=10).cost().qubits == depth + 1


def test_the_hub_of_a_deep_star_walks_along_a_line():
    """Three layers are left of Q3. In each, 14 gates also swap and take three CZs, and those at the ends take two."""
    usage = QNN(16, 1, "XX-ZZ-XX-ZZ", backend=FakeTorino(), shots=10).cost(torch.zeros(16))
    assert (usage.qubits, usage.two_qubit_gates) == (17, 3 * (14 * 3 + 2 * 2))


def test_a_device_without_reset_gets_every_qubit():
    device = GenericBackendV2(6, coupling_map=CouplingMap.from_line(6), seed=0)
    del device.target._gate_map["reset"]
    without_reset = type(device.target).from_configuration(["cx", "rz", "sx", "measure"], 6, CouplingMap.from_line(6))
    device._target = without_reset
    qnn = placed(QNN(5, dtype=torch.float64), False)
    x = torch.rand(5).double()
    ((circuit, (values,)),) = qnn.with_backend(device, shots=10).to_qiskit(x)
    assert "reset" not in circuit.count_ops()
    assert exact_table(circuit, values) @ [1, -1] == pytest.approx(qnn(x).item())


def test_too_wide_a_circuit_is_refused():
    with pytest.raises(DeviceError, match="needs 17 qubits, but fake_manila has 5"):
        QNN(16, 1, "ZZ-XX-ZZ", backend=manila(), shots=10)(torch.zeros(16))


def test_openqasm_3_reads_back_as_the_same_model():
    qnn = placed(QNN(3, bias=True, dtype=torch.float64), False)
    x = torch.rand(3).double()
    text = qnn.to_qasm3()
    assert text.startswith("OPENQASM 3")
    assert "qubit[2] q;" in text
    angles = torch.cat([qnn.weights.flatten(), qnn.bias]).tolist()
    named = {f"x_{k}": value for k, value in enumerate(x.tolist())} | {f"w_{j}": w for j, w in enumerate(angles)}
    assert exact_table(qasm3.loads(text), named) @ [1, -1] == pytest.approx(qnn(x).item())


def test_openqasm_3_holds_one_circuit():
    def circuit(x):
        qp.RX(x[0], 0)
        return qp.expval(qp.Z(0)), qp.expval(qp.Y(0))

    with pytest.raises(ValueError, match="takes 2"):
        QuantumModule(circuit, {}).to_qasm3([0.5])
