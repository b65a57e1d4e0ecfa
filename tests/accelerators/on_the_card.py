"""Every feature on the pretend accelerator. `test_accelerators.py` runs this file in a process of its own."""

import copy
import os

import pennylane as qp
import pytest
import torch
from qiskit_aer import AerSimulator
from torch.distributions import Bernoulli, Independent

from pl_negsym import (
    QNN,
    BornMachine,
    MetaLearner,
    Noise,
    QNNClassifier,
    QNNRegressor,
    QuantumModule,
    audit,
    fit,
    load,
    save,
)
from pl_negsym.bayes import BayesianNetwork, BinaryMLP, FreeEnergy
from pl_negsym.nn.markov import MarkovChain
from tests.accelerators import pretend
from tests.hardware.devices import manila
from tests.nn.test_contract import BITS, MODULES, TARGETS, ring

LIKE_MPS = os.environ.get("CARD_LACKS_FLOAT64") == "1"


@pytest.fixture
def card():
    with pretend.card(has_float64=not LIKE_MPS) as device:
        yield device


def assert_as_on_the_cpu(module, compute, card, atol=1e-4):
    results = []
    for device in (torch.device("cpu"), card):
        torch.manual_seed(0)
        twin = copy.deepcopy(module).to(device)
        value = compute(twin, device)
        assert value.device.type == device.type
        if value.requires_grad:
            value.sum().backward()
        results.append([own.cpu() for own in (value.detach(), *(p.grad for p in twin.parameters())) if own is not None])
    torch.testing.assert_close(*results, atol=atol, rtol=1e-3, check_dtype=False)


def test_the_card_has_an_accelerators_rules(card):
    with pytest.raises(RuntimeError, match="two devices"):
        torch.ones(2, device=card) + torch.ones(2)
    with pytest.raises(TypeError, match="NumPy"):
        torch.ones(2, device=card).numpy()


@pytest.mark.parametrize("name", MODULES)
def test_every_module(name, card):
    build, compute = MODULES[name]
    assert_as_on_the_cpu(build(), lambda module, device: compute(module, BITS.to(device), TARGETS.to(device)), card)


def deep(x, angles):
    qp.AngleEmbedding(x, range(4))
    qp.StronglyEntanglingLayers(angles, range(4))
    qp.QubitUnitary([[0, 1j], [1j, 0]], 1)
    qp.CRX(angles[0, 0, 0], [2, 3])
    qp.RY(0.3, 3)
    hermitian = qp.Hermitian([[1.0, 2], [2, 0]], 2)
    return qp.expval(qp.Z(0) + 0.5 * qp.X(1)), qp.var(qp.Y(2)), qp.probs([3, 0]), qp.expval(hermitian)


def on(engine):
    return qp.device("negsym.qubit", engine=engine)


NOISE = Noise(depolarizing=0.02, amplitude_damping=0.05, readout=0.02)
CIRCUITS = {
    "vector": lambda: QuantumModule(deep, {"angles": (2, 4, 3)}, broadcast=True),
    "row by row": lambda: QuantumModule(deep, {"angles": (2, 4, 3)}),
    "density": lambda: QuantumModule(deep, {"angles": (2, 4, 3)}, broadcast=True, noise=NOISE),
    "network": lambda: QuantumModule(deep, {"angles": (2, 4, 3)}, broadcast=True, backend=on("network")),
    "shots": lambda: QuantumModule(ring, {"angles": (1, 4)}, broadcast=True, shots=50),
    "default.qubit": lambda: QuantumModule(deep, {"angles": (2, 4, 3)}, broadcast=True, backend="default.qubit"),
    "default.mixed": lambda: QNN(4, backend="default.mixed", noise=NOISE),
    "lightning": lambda: QNN(4, backend="lightning.qubit"),
    "parameter shift": lambda: QNN(4, diff_method="parameter-shift"),
    "deep QNN": lambda: QNN(4, 1, "-".join(["XX", "ZZ"] * 7)),
    "noisy hub": lambda: QNN(4, noise=NOISE, backend=on("mpo")),
    "noisy hub with shots": lambda: QNN(4, noise=NOISE, backend=on("mpo"), shots=50),
    "noise per layer": lambda: QNN(4, noise=Noise(amplitude_damping=0.1, per="layer")),
    "a device's noise": lambda: QNN(4, noise=Noise.from_device(manila())),
    "a Qiskit backend": lambda: QNN(4, backend=AerSimulator(), shots=20),
    "some inputs": lambda: QNN(4, inputs=[3, 1]),
}


@pytest.mark.parametrize("name", CIRCUITS)
@pytest.mark.parametrize("x", [BITS, BITS / 2 + 0.1], ids=["bits", "grey"])
def test_every_way_to_run_a_circuit(name, x, card):
    assert_as_on_the_cpu(CIRCUITS[name](), lambda module, device: module(x.to(device)), card)


@pytest.mark.parametrize("shots", [None, 20])
def test_qnodes_features_and_export(shots, card):
    def compute(qnn, device):
        x = BITS.to(device)
        assert "Negation is even" in str(audit(qnn))
        assert qnn.to_qasm(x[0]).startswith("OPENQASM")
        assert qnn.cost(x).circuits == 3
        with torch.set_grad_enabled(not (shots and LIKE_MPS)):  # PennyLane's own parameter shift is in float64
            through_qnode = qnn.qnode(x).float().to(device)
        return qnn.features(x, "X").sum((1, 2)) + through_qnode

    assert_as_on_the_cpu(QNN(4, shots=shots), compute, card)


CHAINS = {
    "table": lambda: BornMachine(4, 2),
    "chain": lambda: BornMachine(24, 2, rotations=("RY", "RZ"), noise=Noise(readout=0.1)),
    "noisy chain": lambda: BornMachine(24, noise=NOISE),
    "blocks": lambda: BornMachine(402, block=4),
    "Markov": lambda: MarkovChain(24, 2),
}


@pytest.mark.parametrize("name", CHAINS)
def test_every_question(name, card):
    def compute(model, device):
        q = model.distribution()
        bits = (torch.arange(q.n, device=device) % 3 == 0).long()
        known = torch.arange(q.n, device=device) < 2
        drawn = torch.cat([q.sample(5), q.sample(5, given=bits, known=known), q.likeliest()[None]])
        assert drawn.device.type == device.type
        return q.log_prob(bits) + q.log_prob(bits, known=known) + q.mean.sum() + q.expectation(qp.Z(0) @ qp.Z(3))

    assert_as_on_the_cpu(CHAINS[name](), compute, card)


class OwnPrior:
    chances = torch.linspace(0.2, 0.7, 12)

    def sample(self, shape):
        return self.chances.expand(*shape, -1).bernoulli()

    def log_prob(self, bits):
        return (bits * self.chances + (1 - bits) * (1 - self.chances)).log().sum(-1)


PRIORS = {
    "Bernoulli": lambda: Bernoulli(OwnPrior.chances),
    "Independent": lambda: Independent(Bernoulli(logits=OwnPrior.chances), 1),
    "a distribution of ours": lambda: BornMachine(12, block=4).requires_grad_(False).distribution(),
    "a module": lambda: MarkovChain(12),
    "any object": OwnPrior,
}


@pytest.mark.parametrize("name", PRIORS)
@pytest.mark.parametrize("estimator", ["exact", "score", "trapezoid", "discriminator"])
def test_a_prior_moves_with_its_model(name, estimator, card):
    born = BornMachine(12, block=4, shots=8 if estimator == "discriminator" else None)
    energy = FreeEnergy(born, prior=PRIORS[name](), estimator=estimator, samples=8, discriminator_steps=1)
    assert_as_on_the_cpu(energy, lambda twin, device: twin(lambda bits: 0.5 * bits.sum(-1)), card, atol=1e-3)


def test_training_pruning_and_saving(card, tmp_path):
    x = torch.rand(64, 6).round()
    qnn = QNN(6).to(card)
    history = fit(
        qnn,
        (x.numpy(), x[:, 0].numpy()),
        validation=(x, x[:, 0]),
        optimizer=torch.optim.AdamW,
        epochs=2,
        seed=0,
        progress=False,
    )
    assert history["loss"][1] < history["loss"][0]
    small = qnn.pruned(4, x, epochs=1, optimizer=torch.optim.AdamW)
    save(small, tmp_path / "model")
    torch.testing.assert_close(load(tmp_path / "model")(x), small(x).cpu())


@pytest.mark.parametrize("kind", [QNNClassifier, QNNRegressor])
@pytest.mark.parametrize("is_bits", [False, True])
def test_estimators(kind, is_bits, card):
    x = torch.rand(100, 3)
    x, y = x.round() if is_bits else x, (x[:, 0] > 0.5).long()
    model = kind(16, epochs=30, device=card, random_state=0).fit(x, y, sample_weight=1 + y.numpy())
    assert model.module_.head.bias.device == (torch.device("cpu") if LIKE_MPS else card)
    assert model.score(x, y) > 0.7


def test_bayesian_training(card):
    x = torch.randn(40, 3)
    y = (x[:, 0] > 0).long()
    model = BayesianNetwork(BinaryMLP([3, 8, 2], likelihood="categorical"), n_examples=40).to(card)
    fit(model, (x, y), validation=(x, y), epochs=2, progress=False)
    assert model(x).device == model.to_module()(x.to(card)).device == card
    learner = MetaLearner(BinaryMLP([3, 2], likelihood="categorical"), steps=2).to(card)
    fit(learner, (x[None], y[None], x[None], y[None]), epochs=1, progress=False)
    assert learner.adapt(x, y)(x).device == card


@pytest.mark.skipif(LIKE_MPS, reason="MPS has no TF32")
@pytest.mark.parametrize(
    "build",
    [
        lambda: QNN(784, 2),
        lambda: QNN(784, noise=Noise(depolarizing=1e-4)),
        lambda: BornMachine(784, 3),
        lambda: BornMachine(784, noise=NOISE),
    ],
)
def test_tf32_moves_nothing(build, card, request):
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "none"))
    factor = torch.rand(8, 8)
    assert (factor.to(card) @ factor.to(card)).cpu().sub(factor @ factor).abs().max() > 1e-5
    x = torch.rand(4, 784).round()
    module = build()
    assert_as_on_the_cpu(
        module, lambda twin, device: twin(x.to(device)) / (784 if isinstance(module, BornMachine) else 1), card
    )
    assert copy.deepcopy(module).to(card)(x).dtype == torch.float32
