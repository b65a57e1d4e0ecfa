"""BornMachine as a distribution and as a torch module, on every simulator."""

import copy
import pickle

import pennylane as qp
import pytest
import torch
from pennylane.exceptions import DeviceError

from pl_negsym import BornMachine, Noise, fit, load, save
from pl_negsym.engines.limits import SizeError
from pl_negsym.nn.markov import MarkovChain
from tests.born_oracles import assert_averages_to, assert_fits, born_gates, born_probs, strings
from tests.oracles import derivatives

BACKENDS = [None, "default.qubit", "lightning.qubit", "lightning.kokkos"]


def machine(n=3, depth=1, **options):
    born = BornMachine(n, depth, dtype=torch.float64, **options)
    torch.nn.init.normal_(born.weights, 1.0)
    return born


def cost(bits):
    return (bits[..., 0] ^ bits[..., -1]) + 0.5 * bits.sum(-1)


@pytest.mark.parametrize(
    "options",
    [
        *({"backend": name} for name in BACKENDS),
        {"ansatz": born_gates},
        {"diff_method": "parameter-shift"},
        {"depth": 12},
    ],
)
def test_every_route_agrees_with_the_gates_to_second_order(options):
    born = machine(2, **options)
    probs = born_probs(born.weights)
    ours = torch.cat([born(strings(2)), born.expectation(cost)[None]])
    theirs = torch.cat([probs.log(), (probs * cost(strings(2))).sum()[None]])
    for got, expected in zip(derivatives(ours, [born.weights]), derivatives(theirs, [born.weights]), strict=True):
        torch.testing.assert_close(got, expected, atol=1e-10, rtol=1e-10)
    assert_fits(born.sample(3000), probs)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("shots", [None, 50])
def test_samples_follow_the_seed_and_the_module_copies(backend, shots):
    born = machine(backend=backend, shots=shots)
    first = born.sample(40)
    assert (first.dtype, first.shape, born.sample(0).shape) == (torch.int64, (40, 3), (0, 3))
    drawn = []
    for twin in (born, copy.deepcopy(born), pickle.loads(pickle.dumps(born))):
        torch.manual_seed(1)
        drawn.append(twin.sample(40))
    assert torch.equal(drawn[0], drawn[1])
    assert torch.equal(drawn[0], drawn[2])
    assert not torch.equal(drawn[0], first)


@pytest.mark.parametrize("backend", BACKENDS[:3])
def test_a_distribution_has_task_axes(backend):
    born = machine(backend=backend)
    weights = torch.randn(2, 3, 2, 3, 1, dtype=torch.float64)
    q = born.distribution(weights)
    expected = born_probs(weights[1, 2])
    assert (q.batch_shape, q.event_shape, q.sample().shape) == ((2, 3), (3,), (2, 3, 3))
    assert_fits(q.sample((1000, 2))[:, :, 1, 2].flatten(0, 1), expected)
    torch.testing.assert_close(q.log_prob(strings(3)[:, None, None])[:, 1, 2], expected.log())
    torch.testing.assert_close(q.expectation(cost)[1, 2], expected @ cost(strings(3)).double())


def test_functional_call_and_torch_func():
    born = machine(5, 2, rotations=("RY", "RZ"))
    bits = strings(5)[::5]
    weights = torch.randn(2, *born.weights.shape, dtype=torch.float64, requires_grad=True)
    expected = torch.stack([born_probs(row, ("RY", "RZ"))[::5].log().sum() for row in weights])

    def total(row):
        return torch.func.functional_call(born, {"weights": row}, (bits,)).sum()

    torch.testing.assert_close(total(weights[1]), expected[1])
    torch.testing.assert_close(
        torch.vmap(torch.func.grad(total))(weights), torch.autograd.grad(expected.sum(), weights)[0]
    )
    torch.testing.assert_close(torch.vmap(born)(bits), born(bits))


@pytest.mark.parametrize("backend", [None, "lightning.qubit"])
def test_compile_gives_eagers_result(backend):
    born = machine(backend=backend)
    torch.testing.assert_close(torch.compile(born, backend="aot_eager")(strings(3)), born(strings(3)))


@pytest.mark.parametrize(("shots", "samples"), [(None, 100), (15, None), (100, None)])
def test_sampled_gradients_average_to_the_exact_one(shots, samples):
    born = machine(4, 1, rotations=("RY", "RX"), shots=shots)
    weights = born.weights.detach().expand(600, -1, -1, -1).requires_grad_()
    values = born.distribution(weights).expectation(cost, samples)
    exact = born_probs(born.weights, ("RY", "RX")) @ cost(strings(4)).double()
    assert_averages_to(values.detach(), exact.detach())
    assert_averages_to(torch.autograd.grad(values.sum(), weights)[0], torch.autograd.grad(exact, born.weights)[0])


@pytest.mark.parametrize("options", [{"backend": "lightning.qubit"}, {"ansatz": born_gates}])
def test_shots_give_a_gradient_through_the_qnode_and_refuse_a_second(options):
    born = machine(shots=20_000, **options)
    offset = torch.ones((), requires_grad=True)
    exact = torch.autograd.grad(born_probs(born.weights) @ cost(strings(3)).double(), born.weights)[0]
    born.expectation(lambda bits: cost(bits) + 2 * offset).backward()
    torch.testing.assert_close(born.weights.grad, exact, atol=0.02, rtol=0)
    assert offset.grad.item() == pytest.approx(2)
    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.autograd.grad(born.expectation(cost), born.weights, create_graph=True)
    with pytest.raises(RuntimeError, match="shots give only samples"):
        born.log_prob(strings(3))


def test_channels_on_default_mixed_and_readout_anywhere():
    def errors(wire):
        qp.BitFlip(0.1, wire)
        qp.AmplitudeDamping(0.2, wire)

    born = machine(backend="default.mixed", noise=Noise(bit_flip=0.1, amplitude_damping=0.2, per="layer"))
    torch.testing.assert_close(born.probs(), born_probs(born.weights, device="default.mixed", after_layer=errors))
    ours, mixed = (born.with_backend(name, noise=Noise(readout=0.2)) for name in (None, "default.mixed"))
    torch.testing.assert_close(ours(strings(3)), mixed(strings(3)))
    torch.testing.assert_close(ours.expectation(cost), mixed.expectation(cost))
    assert_fits(born.with_backend(None, shots=5, noise=Noise(readout=0.2)).sample(5000), mixed.probs())
    with pytest.raises(DeviceError, match="Use the default backend"):
        born.with_backend("lightning.qubit")
    torch.testing.assert_close(born.with_backend(None).probs(), born.probs())


@pytest.mark.parametrize("kind", [BornMachine, MarkovChain])
def test_maximum_likelihood_learns_correlations_and_the_model_saves(kind, tmp_path):
    bits = (torch.rand(500, 30) < 0.1).cumsum(1) % 2
    model = kind(30)
    fit(model, bits, epochs=12, batch_size=100, lr=0.1, progress=False)
    assert -model(bits).mean() / 30 < 0.35  # a flip's entropy is 0.325, and independent bits give 0.68
    save(model, tmp_path / "model")
    torch.testing.assert_close(load(tmp_path / "model")(bits), model(bits))


def test_a_wide_cost_is_minimised_from_samples():
    born = BornMachine(40)
    fit(
        born,
        None,
        objective=lambda born: born.expectation(lambda bits: bits.diff().abs().sum(-1)),
        epochs=80,
        lr=0.1,
        progress=False,
    )
    assert born.sample(100).diff().abs().sum(-1).float().mean() < 2


def test_a_template_with_its_own_shape_is_an_ansatz():
    born = BornMachine(3, ansatz=qp.BasicEntanglerLayers, weight_shape=(2, 3), dtype=torch.float64)

    @qp.qnode(qp.device("default.qubit", wires=3))
    def circuit():
        qp.BasicEntanglerLayers(born.weights, range(3))
        return qp.probs()

    torch.testing.assert_close(born.probs(), circuit())


def test_a_neighbour_ansatz_of_ones_own_works_at_any_width():
    ours = machine(40)
    theirs = BornMachine(40, ansatz=born_gates, dtype=torch.float64)
    theirs.load_state_dict(ours.state_dict())
    bits = theirs.sample(5)
    torch.testing.assert_close(*(derivatives(born(bits), [born.weights]) for born in (ours, theirs)))


def test_a_chain_may_visit_the_wires_in_any_order():
    order = torch.randperm(13).tolist()
    born = machine(13, ansatz=lambda weights, wires: born_gates(weights, order))
    expected = born.with_backend("default.qubit").probs()
    bits = strings(13)[::500]
    torch.testing.assert_close(born.probs(), expected)
    torch.testing.assert_close(born(bits), expected[::500].log())


def test_markov_chain_is_its_transition_probabilities():
    model = MarkovChain(5, order=2, dtype=torch.float64)
    torch.nn.init.normal_(model.weights)
    padded = torch.nn.functional.pad(strings(5), (2, 0))
    ones = (2 * model.weights[torch.arange(5), 2 * padded[:, :-2] + padded[:, 1:-1]]).sigmoid()
    expected = torch.where(strings(5) == 1, ones, 1 - ones).prod(-1)
    torch.testing.assert_close(model(strings(5)).exp(), expected)
    assert_fits(model.sample(5000), expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: machine()([0, 1, 2]), ValueError, "include 2"),
        (lambda: machine()([0, 0.5, 1]), ValueError, "include 0.5"),
        (lambda: machine()([1, -1, 1]), ValueError, "spins"),
        (lambda: machine()([0, torch.nan, 1]), ValueError, "nan"),
        (lambda: machine()([0, 1]), ValueError, r"\(\.\.\., 3\)"),
        (lambda: machine().sample(-1), ValueError, "number of samples"),
        (lambda: machine().expectation(torch.zeros(7)), ValueError, r"2\*\*3"),
        (lambda: machine().expectation(lambda bits: bits), ValueError, "one value for each"),
        (lambda: machine().expectation(lambda bits: 1 / bits.sum(-1)), FloatingPointError, "not finite"),
        (lambda: machine().distribution(torch.zeros(3, 1)), ValueError, "must end in"),
        (lambda: BornMachine(100).probs(), SizeError, "log_prob"),
        (lambda: BornMachine(100, depth=20), SizeError, "Born machine of 100 qubits"),
        (lambda: BornMachine(100, backend="lightning.qubit"), SizeError, "100 qubits"),
        (lambda: BornMachine(3, rotations=("H",)), ValueError, "rotations"),
        (lambda: BornMachine(3, entangler="SWAP"), ValueError, "entangler"),
        (lambda: BornMachine(0), ValueError, "n_qubits"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.cuda
@pytest.mark.parametrize("depth", [2, 5])
def test_cuda_agrees_with_the_cpu(depth):
    born = machine(6, depth, rotations=("RY", "RZ"), noise=Noise(readout=0.1))
    twin = copy.deepcopy(born).cuda()
    torch.testing.assert_close(twin(strings(6)).cpu(), born(strings(6)))
    assert_fits(twin.sample(5000).cpu(), born.probs())
