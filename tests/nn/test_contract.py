"""What every module of the package promises, whatever it computes."""

import copy
import pickle
import random

import numpy as np
import pennylane as qp
import pytest
import torch
from torch import nn

from pl_negsym import QNN, BornMachine, MetaLearner, Noise, QuantumModule, load, save, saving
from pl_negsym.bayes import BayesianNetwork, BinaryMLP, BinaryNetwork, FreeEnergy
from pl_negsym.nn.baselines import baseline
from pl_negsym.nn.discriminator import Discriminator
from pl_negsym.nn.ensemble import Ensemble
from pl_negsym.nn.markov import MarkovChain

BITS = torch.tensor([[0.0, 1, 1, 0], [1, 1, 0, 1], [0, 0, 0, 1]])
TARGETS = torch.tensor([[0.5], [-1.0], [2.0]])


def ring(x, angles):
    qp.AngleEmbedding(x, range(4))
    qp.BasicEntanglerLayers(angles, range(4))
    return qp.expval(qp.Z(0)), qp.probs([2])


def normalised_features():
    layers = nn.Linear(4, 3), nn.BatchNorm1d(3).eval(), nn.Dropout(), nn.Linear(3, 1)
    return BinaryNetwork(nn.Sequential(*layers), ["3"])


def call(module, x, y):
    return module(x)


def meta_loss(module, x, y):
    return module.objective(x[None], y[None], x[None], y[None])


def free_energy(module, x, y):
    return module(lambda bits: bits.sum(-1))


# How to build each module, and something differentiable to compute with it.
MODULES = {
    "QNN": (lambda: QNN(4, 2, bias=True), call),
    "noisy QNN": (lambda: QNN(4, noise=Noise(dephasing=0.1, readout=0.05)), call),
    "QNN with shots": (lambda: QNN(4, shots=20), call),
    "QuantumModule": (lambda: QuantumModule(ring, {"angles": (1, 4)}, broadcast=True), call),
    "Ensemble": (lambda: Ensemble(4, 3, 2), call),
    "noisy Ensemble": (lambda: Ensemble(4, 3, 2, noise=Noise(depolarizing=0.2)), call),
    "BornMachine": (lambda: BornMachine(4, 2), call),
    "BornMachine's distribution": (lambda: BornMachine(4), lambda born, x, y: born.distribution().log_prob(x)),
    "own ansatz": (lambda: BornMachine(4, ansatz=qp.BasicEntanglerLayers, weight_shape=(1, 4)), call),
    "MarkovChain": (lambda: MarkovChain(4), call),
    "BinaryMLP": (lambda: BinaryMLP([4, 4, 1], [-1]), lambda network, x, y: network(x, x)),
    "PackedNetwork": (lambda: BayesianNetwork(BinaryMLP([4, 3, 1])).pack(), call),
    "BornMachine in blocks": (lambda: BornMachine(4, 2, block=3), call),
    "MarkovChain in blocks": (lambda: MarkovChain(4, block=3), call),
    "BayesianNetwork by the trapezoid": (
        lambda: BayesianNetwork(BinaryMLP([4, 5, 1]), n_examples=9),
        lambda model, x, y: model.objective(x, y),
    ),
    "Discriminator": (lambda: Discriminator(4), call),
    "FreeEnergy": (lambda: FreeEnergy(BornMachine(4), prior=BornMachine(4, 0)), free_energy),
    "FreeEnergy by score": (lambda: FreeEnergy(BornMachine(4), estimator="score"), free_energy),
    "FreeEnergy from shots": (lambda: FreeEnergy(BornMachine(4, shots=20), samples=8), free_energy),
    "BayesianNetwork": (lambda: BayesianNetwork(BinaryMLP([4, 1]), n_examples=9), lambda m, x, y: m.objective(x, y)),
    "MetaLearner": (lambda: MetaLearner(BinaryMLP([4, 1]), steps=2), meta_loss),
    "MetaLearner from shots": (lambda: MetaLearner(BinaryMLP([4, 1]), BornMachine(4, shots=9), order=1), meta_loss),
    "Dense": (lambda: baseline("D1", 4), call),
    "ChannelCNN": (lambda: baseline("C1", 4), call),
    "ImageCNN": (lambda: baseline("CNN", 4), call),
}
CLASSICAL_LAYERS = (
    "Ensemble",
    "BinaryMLP",
    "PackedNetwork",
    "Discriminator",
    "Dense",
    "CNN",
)  # autocast is meant for these


class Case:
    def __init__(self, name):
        self.name = name
        self.build, self._compute = MODULES[name]
        self.module = self.build().eval()

    def __call__(self, module=None, dtype=torch.float32):
        torch.manual_seed(1)
        return self._compute(self.module if module is None else module, BITS.to(dtype), TARGETS.to(dtype))


@pytest.fixture(params=MODULES)
def case(request):
    return Case(request.param)


def assert_equal(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_every_kind_is_covered():
    assert {type(build()).__name__ for build, _ in MODULES.values()} >= set(saving.KINDS) - {
        "Noise",
        "Calibration",
        "QNNClassifier",
        "QNNRegressor",
    }


def test_copies_are_alike_and_independent(case):
    expected = case()
    for twin in (copy.deepcopy(case.module), pickle.loads(pickle.dumps(case.module))):
        assert_equal(case(twin), expected)
        for weight in twin.parameters():
            weight.data += 1
    assert_equal(case(), expected)


def test_it_comes_back_from_a_file(case, tmp_path):
    first = next(case.module.parameters()).requires_grad_(False)
    save(case.module, tmp_path / "model")
    rebuilt = load(tmp_path / "model")
    own_code = case.name in ("QuantumModule", "own ansatz")
    assert isinstance(rebuilt, dict) == own_code
    for twin in [load(tmp_path / "model", case.build()), *([] if own_code else [rebuilt])]:
        assert_equal(case(twin.eval()), case())
        assert [p.requires_grad for p in twin.parameters()] == [p.requires_grad for p in case.module.parameters()]
    assert not first.requires_grad


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("training", [True, False])
def test_scoring_changes_nothing_and_needs_no_gradient(case, mode, training):
    expected = case().detach()
    before = copy.deepcopy(case.module.state_dict())
    case.module.train(training)
    with mode():
        found = case()
    assert_equal(case.module.state_dict(), before)
    assert all(part.training == training for part in case.module.modules())
    if "shots" not in case.name:
        torch.testing.assert_close(found, expected)
    case().sum().backward()  # nothing that was made in inference mode has stayed behind


def test_torchs_seed_decides_all_and_nothing_global_changes(case):
    def others():
        return random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2], torch.get_default_dtype()

    before = others()
    runs = []
    for _ in range(2):
        torch.manual_seed(5)
        module = case.build()
        value = case(module)
        value.sum().backward()
        runs.append([value, *(p.grad for p in module.parameters() if p.grad is not None)])
    assert_equal(*runs)
    assert len(runs[0]) > 1
    assert others() == before


def test_it_follows_its_dtype(case):
    single = case()
    double = case(copy.deepcopy(case.module).double(), torch.float64)
    assert (single.dtype, double.dtype) == (torch.float32, torch.float64)
    if "shots" not in case.name and " by " not in case.name:
        torch.testing.assert_close(single, double.float(), atol=1e-4, rtol=1e-4)


def test_autocast_leaves_circuits_alone(case):
    with torch.autocast("cpu", torch.bfloat16):
        found = case()
    tolerance = 0.05 if case.name.endswith(CLASSICAL_LAYERS) else 0
    torch.testing.assert_close(found.float(), case(), atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("backend", ["default.qubit", "lightning.qubit", "default.mixed"])
def test_another_backend_gives_the_same(case, backend, tmp_path):
    circuits = [part for part in case.module.modules() if isinstance(part, QuantumModule)]
    save(case.module, tmp_path / "model")
    if not circuits:
        with pytest.raises(ValueError, match="no circuit"):
            load(tmp_path / "model", backend=backend)
    elif circuits[0].noise and backend != "default.mixed":
        with pytest.raises(qp.exceptions.DeviceError, match="cannot apply noise"):
            load(tmp_path / "model", case.build(), backend=backend)
    else:
        numpy_state = np.random.get_state()[2]
        twin = load(tmp_path / "model", case.build(), backend=backend).eval()
        moved = next(part for part in twin.modules() if isinstance(part, QuantumModule))
        assert (moved.backend.name, moved.shots, moved.noise) == (backend, circuits[0].shots, circuits[0].noise)
        if not moved.shots and " by " not in case.name:
            torch.testing.assert_close(case(twin), case(), atol=1e-4, rtol=1e-4)
        elif "Meta" not in case.name:
            with torch.no_grad():
                assert_equal(case(twin), case(twin))
        assert np.random.get_state()[2] == numpy_state


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_predicting_runs_the_network_in_evaluation_mode(mode):
    network = normalised_features().train()
    posterior = BayesianNetwork(network)
    learner = MetaLearner(network, steps=1)
    before = copy.deepcopy(network.state_dict())
    with mode():
        assert_equal(posterior.predict(BITS), posterior.predict(BITS))
        adapted = learner.adapt(BITS, TARGETS)
        torch.testing.assert_close(adapted(BITS), learner(BITS[None], TARGETS[None], BITS[None])[0])
    assert_equal(network.state_dict(), before)
    assert all(part.training for part in network.modules())
    assert not any(weight.is_inference() for weight in adapted.parameters())


def test_counting_circuits_sends_no_gradient_upstream():
    x = torch.rand(2, 4, requires_grad=True)
    QNN(4, shots=5).cost(x.sigmoid(), gradient=True)
    assert x.grad is None


@pytest.mark.parametrize("transform", [torch.vmap, torch.func.jacrev, lambda f: torch.vmap(torch.func.jacrev(f))])
def test_input_is_checked_under_torch_func_too(transform):
    with pytest.raises(ValueError, match="255"):
        transform(QNN(4))(255 * BITS)
    with pytest.raises(ValueError, match="bits must be 0 or 1"):
        transform(BornMachine(4))(BITS - 1)
    with pytest.raises(ValueError, match="NaN"):
        transform(MODULES["QuantumModule"][0]())(BITS / 0)
