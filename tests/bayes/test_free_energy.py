"""The three estimators against the definition."""

import pytest
import torch
from torch.distributions import Bernoulli

from pl_negsym import BornMachine, fit
from pl_negsym.bayes import FreeEnergy
from pl_negsym.data.sprinkler import sprinkler_log_joint
from pl_negsym.experiments.born_machines.small_posteriors import Method, fit_sprinkler, total_variation
from tests.born_oracles import assert_averages_to, born_probs, strings

TABLE = torch.tensor([0.3, 2.0, -1.0, 0.0, 1.5, 0.7, 3.0, -0.4], dtype=torch.float64)
PRIOR = Bernoulli(torch.tensor([0.2, 0.5, 0.7], dtype=torch.float64))


def machine(**options):
    born = BornMachine(3, dtype=torch.float64, **options)
    torch.nn.init.normal_(born.weights, 0, 0.3)
    born.weights.data[0] += torch.pi / 2
    return born


def definition(weights):
    probs = born_probs(weights)
    return probs @ (TABLE + 0.7 * (probs.log() - PRIOR.log_prob(strings(3).double()).sum(-1)))


def two_derivatives(values, weights):
    direction = torch.linspace(-1, 2, 6, dtype=torch.float64).view(2, 3, 1)
    (gradient,) = torch.autograd.grad(values.sum(), weights, create_graph=True)
    return values.detach(), gradient.detach(), torch.autograd.grad((gradient * direction).sum(), weights)[0]


def test_exact_sums_are_the_definition():
    born = machine()
    got = two_derivatives(FreeEnergy(born, beta=0.7, prior=PRIOR)(TABLE), born.weights)
    torch.testing.assert_close(got, two_derivatives(definition(born.weights), born.weights), atol=1e-10, rtol=0)


def test_the_score_function_is_unbiased_to_the_hessian():
    born = machine()
    energy = FreeEnergy(born, beta=0.7, prior=PRIOR, estimator="score", samples=8)
    weights = born.weights.detach().expand(30_000, -1, -1, -1).requires_grad_()
    got = two_derivatives(energy.at(born.distribution(weights), TABLE), weights)
    for estimates, exact in zip(got, two_derivatives(definition(born.weights), born.weights), strict=True):
        assert_averages_to(estimates, exact)


@pytest.mark.parametrize("backend", [None, "lightning.qubit"])
def test_the_discriminator_gives_the_gradient_and_refuses_the_hessian(backend):
    born = machine(shots=6000, backend=backend)
    energy = FreeEnergy(born, beta=0.7, prior=PRIOR, samples=6000, discriminator_steps=80)
    got, expected = energy(TABLE), definition(born.weights)
    with pytest.raises(RuntimeError, match="first derivatives only"):
        torch.autograd.grad(got, born.weights, create_graph=True)
    torch.testing.assert_close(got, expected, atol=0.08, rtol=0)
    torch.testing.assert_close(*(torch.autograd.grad(f, born.weights) for f in (got, expected)), atol=0.08, rtol=0)
    assert [name for name, p in energy.named_parameters() if p.requires_grad or p.grad is not None] == ["born.weights"]


def test_each_task_trains_a_discriminator_of_its_own():
    born = machine(shots=4000)
    energy = FreeEnergy(born, beta=0.7, prior=PRIOR, samples=4000, discriminator_steps=80)
    weights = born.weights.detach() + torch.tensor([-0.4, 0.4]).view(2, 1, 1, 1)
    got = energy.at(born.distribution(weights), torch.zeros(8))
    expected = torch.stack([definition(row) - born_probs(row) @ TABLE for row in weights])
    assert (expected[0] - expected[1]).abs() > 0.2
    torch.testing.assert_close(got, expected, atol=0.06, rtol=0)


def test_a_point_mass_has_finite_derivatives():
    born = BornMachine(3)
    torch.nn.init.zeros_(born.weights)
    assert all(part.isfinite().all() for part in two_derivatives(FreeEnergy(born)(TABLE), born.weights))


def test_the_least_free_energy_is_the_evidence():
    assert -sprinkler_log_joint().logsumexp(0).item() == pytest.approx(0.43525, abs=1e-5)
    energy = FreeEnergy(BornMachine(3, 2, dtype=torch.float64))
    history = fit(energy, None, objective=lambda e: e(TABLE), epochs=200, lr=0.05, progress=False)
    assert history["loss"][-1] == pytest.approx(-(-TABLE).exp().mean().log().item(), abs=0.01)


@pytest.mark.parametrize(("shots", "estimator", "bound"), [(None, "exact", 0.02), (1024, "discriminator", 0.05)])
def test_the_sprinklers_posterior(shots, estimator, bound):
    fitted = fit_sprinkler(Method(depth=2, estimator=estimator, shots=shots), steps=200, seed=0)
    assert total_variation(fitted.probabilities) < bound


@pytest.mark.parametrize(
    ("n", "options", "estimator"),
    [
        (16, {}, "exact"),
        (17, {}, "score"),
        (17, {"backend": "default.qubit"}, "score"),
        (3, {"shots": 9}, "discriminator"),
    ],
)
def test_the_default_follows_size_and_backend(n, options, estimator):
    assert FreeEnergy(BornMachine(n, **options)).estimator == estimator


@pytest.mark.parametrize(
    ("shots", "options", "message"),
    [
        (None, {"beta": -1}, "beta"),
        (None, {"estimator": "guess"}, "estimator must be"),
        (None, {"estimator": "discriminator"}, "shots="),
        (9, {"estimator": "score"}, "shots hide"),
        (None, {"prior": Bernoulli(0.5)}, "strings of 3 bits"),
    ],
)
def test_bad_settings_are_named(shots, options, message):
    with pytest.raises(ValueError, match=message):
        FreeEnergy(machine(shots=shots), **options)
