"""Exact checks of variational inference: the sprinkler network, and a small posterior with strong correlations."""

from typing import Any

import torch
from torch import Tensor

from pl_negsym.bayes import BayesianNetwork, BinaryMLP, FreeEnergy
from pl_negsym.data.sprinkler import sprinkler_log_joint
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result
from pl_negsym.nn.born import BornMachine
from pl_negsym.training import fit

_SMOOTHING = 1e-3
_ROUTES: dict[str, tuple[dict[str, Any], str]] = {
    "exact sums": ({"depth": 2}, "exact"),
    "score function": ({"depth": 2}, "score"),
    "discriminator and shots": ({"depth": 2, "shots": 1024}, "discriminator"),
    "mean-field, exact sums": ({"depth": 0}, "exact"),
}
_MEAN_FIELD = "mean-field, exact sums"
# For each, the circuit's depth and the estimator.
_CORRELATED_ROUTES = {
    _MEAN_FIELD: (0, "exact"),
    "exact sums": (1, "exact"),
    "trapezoid": (1, "trapezoid"),
    "straight-through": (1, "straight-through"),
}


def infer(circuit: dict[str, Any], estimator: str, steps: int, seed: int) -> tuple[Tensor, list[float]]:
    """The fitted probabilities, and the total variation from the unsmoothed posterior before each step."""
    torch.manual_seed(seed)
    born = BornMachine(3, **circuit)
    energy, exact = FreeEnergy(born, estimator=estimator, samples=1024), born.with_backend(None, shots=None)
    cost, distances = -sprinkler_log_joint(_SMOOTHING), []

    def objective(energy: FreeEnergy) -> Tensor:
        with torch.no_grad():
            distances.append(distance(exact.probs()))
        return energy(cost)

    fit(energy, None, objective=objective, epochs=steps, lr=0.1, schedule="cosine", progress=False)
    return exact.probs().detach(), distances


def distance(probs: Tensor) -> float:
    """The total variation from the true posterior."""
    return (probs - sprinkler_log_joint().softmax(0)).abs().sum().item() / 2


def _twin_features(seed: int) -> tuple[Tensor, Tensor]:
    """Labels of a noisy teacher whose weights on each two nearly equal features cancel, or else add up.

    The data cannot tell which of two such weights is the positive one, but can tell that they differ.
    """
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(60, 6, generator=generator).repeat_interleave(2, 1)
    x = x + 0.05 * torch.randn(x.shape, generator=generator)
    teacher = torch.tensor([1.0, -1.0] * 4 + [1.0, 1.0, -1.0, -1.0])
    return x, torch.bernoulli((x @ teacher).sigmoid(), generator=generator)


def correlated_free_energies(steps: int, seed: int, backend: str | None = None) -> dict[str, float]:
    """The exact free energy of a logistic regression's 12 binary weights, after training in each way."""
    x, y = _twin_features(seed)
    found = {}
    for name, (depth, estimator) in _CORRELATED_ROUTES.items():
        torch.manual_seed(seed)
        network = BinaryMLP([12, 1], scale=1.0, likelihood="bernoulli")
        born = BornMachine(12, depth, block=4, backend=backend)
        model = BayesianNetwork(network, born, n_examples=len(x), estimator=estimator)
        fit(model, (x, y), epochs=steps, lr=0.1, batch_size=None, schedule="cosine", progress=False)
        found[name] = FreeEnergy(born, estimator="exact")(model.cost(x, y)).item()
    return found


def share_of_gain(found: dict[str, float], name: str) -> float:
    """How much of the way from mean-field's free energy to that of exact sums a route has come."""
    return (found[_MEAN_FIELD] - found[name]) / (found[_MEAN_FIELD] - found["exact sums"])


def _correlated_table(context: Context, result: Result) -> None:
    steps = context.pick(400, 20)
    runs = [correlated_free_energies(steps, seed, context.backend) for seed in context.seeds(5)]
    result.text(
        "A logistic regression with 12 binary weights on pairs of nearly equal features, under a Born machine of "
        f"depth 1 in blocks of 4, after {steps} steps. Free energies are exact, in nats."
    )
    lines = [
        (
            name,
            result.add(f"correlated: {name}", "free energy", [found[name] for found in runs]),
            result.add(f"correlated: {name}", "share of the gain", [share_of_gain(found, name) for found in runs]),
        )
        for name in _CORRELATED_ROUTES
    ]
    result.table(["Estimator", "Free energy", "Share of the gain over mean-field"], lines)


def run(context: Context) -> Result:
    result, steps = Result("Small posteriors"), context.pick(200, 40)
    runs = {
        name: [infer({**circuit, "backend": context.backend}, estimator, steps, seed) for seed in context.seeds(10)]
        for name, (circuit, estimator) in _ROUTES.items()
    }
    rows = [result.add(name, "total variation", [distance(probs) for probs, _ in runs[name]]) for name in runs]
    result.text(
        f"Three qubits learn P(cloudy, sprinkler, rain | wet grass) in {steps} steps, at depth 2 unless mean-field. "
        f"Training puts {_SMOOTHING} in place of the zero likelihoods; the distance is from the posterior without it."
    )
    result.table(["Estimator", "Total variation"], [(row.model, row) for row in rows])
    curves, bars = result.figure("posterior", "Distance while training, and the first seed's posteriors", columns=2)
    truth, width = sprinkler_log_joint().softmax(0), 0.9 / len(runs)
    for index, (name, found) in enumerate(runs.items()):
        curves.plot(torch.tensor([curve for _, curve in found]).quantile(0.5, 0), label=name)
        bars.bar(torch.arange(8) + (index - 1.5) * width, found[0][0], width)
    curves.set(xlabel="step", ylabel="median total variation", yscale="log")
    bars.hlines(truth, torch.arange(8) - 0.48, torch.arange(8) + 0.48, color="black", label="true posterior")
    bars.set_xticks(range(8), [f"{state:03b}" for state in range(8)])
    bars.set(xlabel="cloudy, sprinkler, rain", ylabel="probability")
    bars.figure.legend(fontsize="small", loc="outside lower center", ncols=5)
    _correlated_table(context, result)
    result.summary = "total variation " + ", ".join(f"{row.median:.3f} ({row.model})" for row in rows)
    return result
