"""Noise after each two-qubit gate, against default.mixed and against solved wide cases."""

import math

import pennylane as qp
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from pl_negsym import QNN, BornMachine, Noise, QuantumModule, audit, explain
from pl_negsym.distributions.noisy_chain import NoisyChainDistribution
from pl_negsym.engines import tables
from tests.oracles import assert_same, channels, float64, reference

ALL = Noise(depolarizing=0.05, bit_flip=0.03, dephasing=0.07, amplitude_damping=0.1, readout=0.04)
NOISES = [ALL, Noise(depolarizing=0.1), Noise(bit_flip=0.1), Noise(dephasing=0.1, amplitude_damping=0.2)]


def on_mpo():
    return qp.device("negsym.qubit", engine="mpo")


def as_rules(noise, gates):
    return qp.NoiseModel({qp.noise.op_in(gates): lambda op, **_: channels(noise, "gate", op.wires)})


def spread_out(model):
    model.weights.data.uniform_(-2, 2)
    return model


@settings(max_examples=30)
@given(
    st.sampled_from(["ZZ", "XX-ZZ", "ZZ-XX", "ZZ-ZZ", "XX-ZZ-XX", "ZZ-XX-ZZ", "XX-ZZ-XX-ZZ"]),
    st.sampled_from("XYZ"),
    st.booleans(),
    st.sampled_from(NOISES),
    st.sampled_from([None, "X", "Z"]),
    st.booleans(),
)
def test_a_qnn_agrees_with_default_mixed(layers, readout, bias, noise, basis, forced):
    backend = on_mpo() if forced and layers != "ZZ" else None
    qnn = spread_out(QNN(3, 2, layers, readout=readout, bias=bias, noise=noise, backend=backend, dtype=torch.float64))
    x = torch.rand(2, 3, dtype=torch.float64, requires_grad=True)
    ours = qnn.features(x, basis) if basis else qnn(x)
    assert_same(ours, reference(qnn, x, basis, noise), [x, *qnn.parameters()])


@pytest.mark.parametrize("rows", [3, 5, 16, 300])
def test_rows_of_bits_share_their_products(rows):
    qnn = spread_out(QNN(11, 1, "ZZ-XX-ZZ", bias=True, noise=ALL, backend=on_mpo(), dtype=torch.float64))
    x = torch.rand(rows, 11, dtype=torch.float64).round()
    assert_same(qnn(x), qnn(x.clone().requires_grad_()), list(qnn.parameters()))


@pytest.mark.parametrize("backend", [None, "default.mixed"])
def test_a_noise_model_of_the_same_channels_gives_the_same(backend):
    noise = Noise(depolarizing=0.05, amplitude_damping=0.1)
    width = 3 if backend else 200
    qnn = QNN(width, noise=Noise(depolarizing=1e-3, amplitude_damping=2e-3) if not backend else noise).double()
    x = torch.rand(2, width, dtype=torch.float64)
    with float64():
        ruled = qnn.with_backend(backend, noise=as_rules(qnn.noise, [qp.IsingXX, qp.IsingZZ]))(x)
        assert_same(qnn(x), qnn.with_backend(backend)(x), [qnn.weights], order=1)
        assert_same(qnn(x), ruled, [qnn.weights], order=1)


def test_784_inputs_against_a_solved_case():
    """Dephasing shrinks the hub's X by 1 - 2p at each gate. With no XX angles, that is all that it does."""
    qnn = QNN(784, dtype=torch.float64)
    x = torch.rand(4, 784).round()
    qnn.weights.data[0, 0] = 0
    noisy = qnn.with_backend(None, noise=Noise(dephasing=1e-4))
    torch.testing.assert_close(noisy(x), qnn(x) * (1 - 2e-4) ** 1568, atol=1e-10, rtol=0)


def test_many_one_layer_circuits_keep_their_own_engine():
    qnn = QNN(784, 64, "ZZ", noise=Noise(depolarizing=1e-3))
    x = torch.rand(4, 784).round()
    assert explain(qnn)(x).engine == "star"
    torch.testing.assert_close(qnn(x), qnn.with_backend(None, noise=None)(x) * (1 - 4e-3 / 3) ** 784)


@pytest.mark.parametrize("engine", ["mpo", "vector"])
def test_gradients_from_shots_are_those_of_parameter_shift(engine):
    device = qp.device("negsym.qubit", engine=engine)
    qnn = spread_out(QNN(3, 2, bias=True, noise=ALL, backend=device, dtype=torch.float64))
    x = torch.rand(2, 3, dtype=torch.float64, requires_grad=True)
    assert_same(qnn.with_backend(device, shots=10**12)(x), qnn(x), [x, *qnn.parameters()], order=1, atol=1e-4)


def born_table(born, noise):
    @qp.qnode(qp.device("default.mixed"), diff_method="backprop")
    def circuit():
        for layer, angles in enumerate(born.weights):
            for wire in range(1, born.n_qubits) if layer else ():
                getattr(qp, born.entangler)([wire - 1, wire])
                channels(noise, "gate", [wire - 1, wire])
            for wire, wire_angles in enumerate(angles):
                for name, angle in zip(born.rotations, wire_angles, strict=True):
                    getattr(qp, name)(angle, wire)
            channels(noise, "layer", range(born.n_qubits))
        for wire in range(born.n_qubits):
            qp.BitFlip(noise.readout, wire)
        return qp.density_matrix(range(born.n_qubits))

    with float64():
        return circuit().diagonal().real


@pytest.mark.parametrize("per", ["gate", "layer", "rules"])
@pytest.mark.parametrize(("depth", "entangler"), [(1, "CNOT"), (2, "CZ"), (3, "CNOT")])
def test_every_question_to_a_noisy_born_machine(per, depth, entangler):
    noise = Noise(**vars(ALL) | ({"readout": 0} if per == "rules" else {"per": per}))
    given_noise = as_rules(noise, [qp.CNOT, qp.CZ]) if per == "rules" else noise
    options = {"rotations": ("RY", "RX"), "entangler": entangler, "dtype": torch.float64}
    born = spread_out(BornMachine(5, depth, backend=on_mpo(), noise=given_noise, **options))
    strings = tables.to_bits(torch.arange(32), 5)
    known = torch.tensor([True, False, False, True, False])
    agrees = (strings[:, known] == strings[11, known]).all(1)
    spins = 1 - 2 * strings.double()
    q = born.distribution()
    table = born_table(born, noise)
    assert isinstance(q, NoisyChainDistribution)
    pairs = [
        (q.probs(), table),
        (q.log_prob(strings), table.log()),
        (q.mean, table @ strings.double()),
        (q.log_prob(strings[11], known=known), table[agrees].sum().log()),
        (q.expectation(qp.Z(0) @ qp.Z(3) - 2 * qp.Z(4)), table @ (spins[:, 0] * spins[:, 3] - 2 * spins[:, 4])),
        (q.windows(3)[1], table.view(2, 8, 2).sum((0, 2))),
        (q.entropy(), -(table * table.log()).sum()),
    ]
    assert_same(*(torch.cat([value.flatten() for value in side]) for side in zip(*pairs, strict=True)), [born.weights])
    for bits, probs in ((q.sample(20_000), table), (q.sample(20_000, given=strings[11], known=known), table * agrees)):
        counts = tables.to_index(bits).bincount(minlength=32)
        expected = (20_000 * probs / probs.sum()).detach()
        assert counts[expected == 0].sum() == 0
        assert chisquare(counts[expected > 0], expected[expected > 0]).pvalue > 1e-4


def test_a_noisy_chain_of_1000_bits_against_a_solved_case():
    """CNOTs copy a 1 down the line. Each bit is flipped once before it is copied on, and once after."""
    born = BornMachine(1000, noise=Noise(bit_flip=1e-3), dtype=torch.float64)
    born.weights.data.zero_()[0, 0] = math.pi
    flips = torch.arange(1, 1001).clamp(max=999)
    torch.testing.assert_close(born.distribution().mean, (1 + (1 - 2e-3) ** flips.double()) / 2)
    assert born.log_prob(born.sample(8)).isfinite().all()


def test_tasks_and_impossible_strings():
    born = BornMachine(4, backend=on_mpo(), noise=Noise(dephasing=0.1))
    weights = torch.stack([torch.zeros_like(born.weights), born.weights])
    scores = born.distribution(weights).log_prob(torch.tensor([0, 1, 0, 0]))
    assert scores[0] < -30
    torch.testing.assert_close(scores[1], born.log_prob(torch.tensor([0, 1, 0, 0])))


def test_a_circuit_of_ones_own_gets_noise_after_each_gate_inside_its_templates():
    def circuit(x, w):
        qp.AngleEmbedding(x, [0, 1])
        qp.BasicEntanglerLayers(w, [0, 1, 2])
        qp.CRY(w[0, 0], [2, 0])
        return qp.probs([2, 0])

    @qp.qnode(qp.device("default.mixed"))
    def by_hand(x, w):
        qp.AngleEmbedding(x, [0, 1])
        for wire in range(3):
            qp.RX(w[0, wire], wire)
        for pair in ([0, 1], [1, 2], [2, 0]):
            qp.CNOT(pair)
            channels(NOISES[3], "gate", pair)
        qp.CRY(w[0, 0], [2, 0])
        channels(NOISES[3], "gate", [2, 0])
        return qp.probs([2, 0])

    module = QuantumModule(circuit, {"w": (1, 3)}, noise=NOISES[3]).double()
    x = torch.rand(2).double()
    with float64():
        for found in (module(x), module.qnode(x, module.w), module.with_backend("default.mixed", shots=None)(x)):
            torch.testing.assert_close(found, by_hand(x, module.w))


def test_a_born_machines_own_ansatz_gets_it_too():
    def ansatz(weights, wires):
        for layer, angles in enumerate(weights):
            for wire in wires[1:] if layer else ():
                qp.CNOT([wire - 1, wire])
            for wire in wires:
                qp.RY(angles[wire, 0], wire)

    born = BornMachine(4, ansatz=ansatz, noise=ALL, dtype=torch.float64)
    torch.testing.assert_close(born.probs(), born_table(born, ALL))


def test_audit_sees_the_noise():
    assert "Negation is even" in str(audit(QNN(4, noise=Noise(depolarizing=0.1))))
    assert "Negation is even" not in str(audit(spread_out(QNN(4, noise=Noise(amplitude_damping=0.2)))))


@pytest.mark.parametrize(("noise", "is_proved"), [(Noise(bit_flip=0.1), True), (Noise(amplitude_damping=0.1), False)])
def test_audit_sees_it_in_a_circuit_of_ones_own(noise, is_proved):
    def circuit(x, w):
        qp.AngleEmbedding(math.pi * x, [0, 1])
        qp.IsingXX(w, [0, 1])
        return qp.expval(qp.Z(0) @ qp.Z(1))

    assert audit(QuantumModule(circuit, {"w": ()}, noise=noise), 2).proved == is_proved


def test_bad_settings():
    with pytest.raises(ValueError, match="per must be 'gate' or 'layer'"):
        Noise(per="step")
    with pytest.raises(TypeError, match="from_device"):
        Noise(calibration="torino")
    with pytest.raises(TypeError, match="A Qiskit backend is needed"):
        Noise.from_device("torino")
    assert QNN(2, noise=Noise(per="layer")).noise is None
