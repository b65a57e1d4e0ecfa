"""The estimators that use a cost's gradient, the paper's route in blocks, and the choice among them all."""

import pennylane as qp
import pytest
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.distributions import Bernoulli

from pl_negsym import BornMachine, MetaLearner, fit
from pl_negsym.bayes import BayesianNetwork, BinaryMLP, BinaryNetwork, Estimator, FreeEnergy, Posterior, Trapezoid
from pl_negsym.data.sinusoids import sinusoids
from pl_negsym.distributions import BitDistribution
from pl_negsym.experiments.born_machines import small_posteriors
from pl_negsym.nn.discriminator import Discriminator
from pl_negsym.nn.markov import MarkovChain
from pl_negsym.nn.quantum import count_circuits
from tests.born_oracles import assert_averages_to, born_probs, strings

COUPLINGS = torch.randn(5, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def quadratic(bits):
    bits = bits.double()
    return ((bits @ COUPLINGS) * bits).sum(-1) + bits @ COUPLINGS[0]


def linear(bits):
    return bits.double() @ COUPLINGS[1]


def machine(block, **options):
    born = BornMachine(5, block=block, dtype=torch.float64, **options)
    torch.nn.init.normal_(born.weights, 0, 0.4)
    born.weights.data[0] += torch.pi / 2
    return born


def exact_gradient(born, cost, beta, prior):
    table = torch.ones(1, dtype=torch.float64)
    for own in born.weights.split(born.block or 5, 1):
        table = torch.kron(table, born_probs(own))
    log_prior = 0 if prior is None else prior.log_prob(strings(5).double()).view(32, -1).sum(1).detach()
    return torch.autograd.grad(table @ (cost(strings(5)) + beta * (table.log() - log_prior)), born.weights)[0]


def gradients(energy, cost, runs):
    weights = energy.born.weights.detach().expand(runs, -1, -1, -1).requires_grad_()
    return torch.autograd.grad(energy.at(energy.distribution(weights), cost).sum(), weights)[0]


class OnlySamplesAndScores:
    def __init__(self):
        self.sample, self.log_prob = (chain := MarkovChain(5).double()).sample, chain.log_prob


PRIORS = {
    "uniform": lambda: None,
    "Bernoulli": lambda: Bernoulli(torch.linspace(0.2, 0.7, 5, dtype=torch.float64)),
    "blocks": lambda: machine(2),
    "opaque": OnlySamplesAndScores,
}


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("block", [1, 2, 3, None])
def test_the_trapezoid_is_unbiased_for_a_quadratic_cost(block, prior):
    born, prior = machine(block), PRIORS[prior]()
    energy = FreeEnergy(born, beta=0.7, prior=prior, estimator="trapezoid", samples=1)
    assert_averages_to(gradients(energy, quadratic, 30_000), exact_gradient(born, quadratic, 0.7, prior))


def test_straight_through_is_exact_for_a_linear_cost_alone():
    born = machine(3)
    energy = FreeEnergy(born, estimator="straight-through")
    torch.testing.assert_close(gradients(energy, linear, 1)[0], exact_gradient(born, linear, 1.0, None))
    expected = exact_gradient(born, quadratic, 1.0, None)
    assert (gradients(energy, quadratic, 5000).mean(0) - expected).norm() > 0.1 * expected.norm()


def test_the_trapezoid_learns_most_of_what_correlations_gain():
    found = small_posteriors.correlated_free_energies(steps=400, seed=0)
    assert (
        small_posteriors.share_of_gain(found, "trapezoid")
        > 0.8
        > small_posteriors.share_of_gain(found, "straight-through")
    )


@pytest.mark.parametrize(("block", "shots"), [(2, 400), (3, 6)])
def test_shots_shift_one_block_at_a_time(block, shots):
    born = machine(block, shots=shots)
    assert_averages_to(gradients(FreeEnergy(born, beta=0), quadratic, 3000), exact_gradient(born, quadratic, 0.0, None))


@pytest.mark.parametrize(("block", "shots"), [(2, 400), (3, 6), (None, 20), (None, 400)])
def test_the_linearised_route_has_the_straight_through_gradient(block, shots):
    sampled = machine(block, shots=shots)
    energy = FreeEnergy(sampled, beta=0, estimator="linearised")
    assert_averages_to(gradients(energy, linear, 2000), exact_gradient(sampled, linear, 0.0, None))

    mean_bits = sampled.with_backend(None, shots=None).distribution().mean.detach().requires_grad_()
    (slope,) = torch.autograd.grad(quadratic(mean_bits), mean_bits)  # the mean gradient, since it is linear in the bits
    tangent_plane = exact_gradient(sampled, lambda bits: bits.double() @ slope, 0.0, None)
    assert_averages_to(gradients(energy, quadratic, 2000), tangent_plane)


def test_with_shots_a_large_network_runs_on_few_strings_and_learns():
    x, y = load_digits(return_X_y=True)
    x, y = torch.tensor(x / 16).float(), torch.tensor(y)
    network = BinaryMLP([64, 24, 10], likelihood="categorical")
    model = BayesianNetwork(network, n_examples=1300, samples=64).with_backend(None, shots=64)
    strings_run = []
    outputs = model.network.outputs
    model.network.outputs = lambda bits, features: strings_run.append(len(bits)) or outputs(bits, features)
    fit(model, (x[:1300], y[:1300]), epochs=8, schedule="cosine", progress=False)
    assert model.energy.estimator == "linearised"
    assert max(strings_run) == 8
    assert (model.predict(x[1300:]).mean.argmax(1) == y[1300:]).float().mean() > 0.8


@pytest.mark.parametrize("tasks", [None, 3])
def test_a_discriminators_table_agrees_with_its_network(tasks):
    discriminator = Discriminator(7, tasks=tasks, block=3, dtype=torch.float64)
    nn.init.normal_(discriminator.first)
    nn.init.normal_(discriminator.second)
    from_q, from_p = torch.randint(2, (2, *([tasks] if tasks else []), 50, 7))
    # So few strings at a time go through the network itself.
    one_by_one = torch.cat([discriminator(string) for string in from_q.split(1, -2)], -1)
    torch.testing.assert_close(discriminator(from_q), one_by_one)
    losses = [discriminator.objective(*pair) for pair in zip(from_q.split(1, -2), from_p.split(1, -2), strict=True)]
    torch.testing.assert_close(discriminator.objective(from_q, from_p), torch.stack(losses).mean())


def test_with_shots_a_large_meta_learner_adapts():
    learner = MetaLearner(BinaryMLP([1, 40, 20, 1], activation="tanh"), order=1, steps=2, samples=16)
    learner = learner.with_backend(None, shots=32)
    learner.objective(*sinusoids(2, seed=0)).backward()
    assert learner.energy.estimator == "linearised"
    assert learner.born.weights.grad.any()
    assert all(parameter.grad is not None for parameter in learner.network.parameters())
    x, y, _, _ = sinusoids(1, seed=1)
    assert not torch.equal(learner.adapt(x[0], y[0]).born.weights, learner.born.weights)


@pytest.mark.parametrize(("estimator", "unshifted"), [("discriminator", 3), ("linearised", 4)])
@pytest.mark.parametrize(("prior", "block"), [("Bernoulli", 2), ("opaque", None)])
def test_the_papers_route_works_in_blocks_on_a_small_device(prior, block, estimator, unshifted):
    born, prior = machine(2, shots=6000, backend=qp.device("lightning.qubit", wires=2, seed=0)), PRIORS[prior]()
    energy = FreeEnergy(born, beta=0.7, prior=prior, estimator=estimator, samples=6000, discriminator_steps=80)
    assert energy.discriminator.block == block
    (gradient,) = torch.autograd.grad(energy(linear), born.weights)
    torch.testing.assert_close(gradient, exact_gradient(born, linear, 0.7, prior), atol=0.08, rtol=0)
    circuits = count_circuits(energy, lambda twin: twin(linear).backward()).circuits
    assert circuits == 2 * born.weights.numel() + 3 * unshifted  # two for each angle, and a few for each of 3 blocks


class Step(nn.Module):
    def forward(self, x):
        return x.sign()


def stepped(width):
    return BinaryNetwork(nn.Sequential(nn.Linear(4, width), Step(), nn.Linear(width, 1)), nn.Linear)


@pytest.mark.parametrize(
    ("build", "rows", "expected"),
    [
        (lambda: BayesianNetwork(BinaryMLP([4, 2]), n_examples=9), 5000, "exact"),
        (lambda: BayesianNetwork(BinaryMLP([4, 3]), n_examples=9), 10, "exact"),
        (lambda: BayesianNetwork(BinaryMLP([4, 4]), n_examples=9), 2000, "trapezoid"),
        (lambda: BayesianNetwork(BinaryMLP([4, 50]), n_examples=9), 10, "trapezoid"),
        (lambda: BayesianNetwork(BinaryMLP([4, 50]), BornMachine(200), n_examples=9), 10, "straight-through"),
        (lambda: BayesianNetwork(stepped(9), n_examples=9), 10, "score"),
    ],
)
def test_auto_chooses_by_cost(build, rows, expected):
    model, x = build(), torch.randn(rows, 4)
    model.objective(x, model.network(torch.zeros(1, model.network.n_weights), x)[0].detach() + 1)
    assert model.energy.estimator == expected


def test_auto_measures_a_plain_function():
    energy, wide = FreeEnergy(BornMachine(14)), torch.randn(14, 5000)
    energy(lambda bits: bits.sum(-1))
    assert energy.estimator == "exact"
    energy(lambda bits: (bits.float() @ wide).tanh().sum(-1))
    assert energy.estimator == "score"


def test_a_cost_without_a_gradient_is_never_silently_ignored():
    x, y = torch.randn(8, 4), torch.randn(8, 1)
    for model in (
        BayesianNetwork(stepped(500), n_examples=8),
        BayesianNetwork(stepped(9), n_examples=8, estimator="trapezoid"),
    ):
        with pytest.raises(ValueError, match=r"bayes\.Sign"):
            model.objective(x, y)
    energy = FreeEnergy(BornMachine(3), estimator="trapezoid")
    with pytest.raises(ValueError, match="a table has none"):
        energy(torch.zeros(8))
    with pytest.raises(ValueError, match="no gradient with respect to the bits"):
        energy(lambda bits: (bits[..., 0] != bits[..., 1]).float())


class Logits(nn.Module):
    def __init__(self, n):
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(n))

    def distribution(self, weights=None):
        return Bernoulli(logits=self.weights if weights is None else weights)


class Coins(BitDistribution):
    def __init__(self, logits):
        super().__init__(logits.shape[:-1], logits.shape[-1], logits)
        self.coins = Bernoulli(logits=logits[..., None, :])

    def draw(self, k):
        return self.coins.sample((k,)).squeeze(-2).movedim(0, -2).long()

    def score(self, bits):
        return self.coins.log_prob(bits.float()).sum(-1)


class OwnDistribution(Logits):
    def distribution(self, weights=None):
        return Coins(self.weights if weights is None else weights)


@pytest.mark.parametrize("kind", [Logits, OwnDistribution])
@pytest.mark.parametrize("estimator", ["auto", "score", "trapezoid", Trapezoid(3)])
def test_a_posterior_of_ones_own(kind, estimator):
    x, signs = torch.eye(3).repeat(20, 1), torch.tensor([1.0, -1.0, 1.0])
    network = BinaryMLP([3, 1], scale=1.0)
    assert isinstance(kind(3), Posterior)
    model = BayesianNetwork(network, kind(3), n_examples=60, estimator=estimator)
    fit(model, (x, x @ signs), epochs=60, progress=False)
    assert torch.equal(model.to_module()[0].weight[0], signs)
    learner = MetaLearner(network, kind(3), step_size=2.0, estimator=estimator)
    assert torch.equal(learner.adapt(x, x @ signs)(torch.eye(3)).sign().flatten(), signs)


def test_an_estimator_of_ones_own():
    class Mode(Estimator):
        def expectation(self, q, cost):
            return q.evaluate(cost, q.mode[None])[0]

    born = machine(None)
    q = born.distribution()
    expected = linear(q.mode) + 5 * torch.tensor(2.0).log() - q.entropy()
    torch.testing.assert_close(FreeEnergy(born, estimator=Mode())(linear), expected)
    with pytest.raises(ValueError, match="samples would do nothing"):
        FreeEnergy(born, estimator=Mode(), samples=3)
    with pytest.raises(TypeError, match="a method"):
        FreeEnergy(nn.Linear(2, 2))
