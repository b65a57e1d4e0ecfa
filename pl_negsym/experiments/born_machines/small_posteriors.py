"""Exact checks of variational inference: the sprinkler network, and a small posterior with strong correlations.

Both have so few bits that a sum over all bit strings tells how good each estimator's answer is.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pl_negsym.bayes import BayesianNetwork, BinaryMLP, FreeEnergy
from pl_negsym.data.sprinkler import sprinkler_log_joint
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Line, Result, Row
from pl_negsym.nn.born import BornMachine
from pl_negsym.training import fit


class Method(NamedTuple):
    """A way to fit a Born machine: the circuit's depth, the estimator of the free energy, and the shots if any."""

    depth: int
    estimator: str
    shots: int | None = None


class SprinklerFit(NamedTuple):
    """The fitted probabilities (8,), and their total variation from the true posterior before each step."""

    probabilities: Tensor
    distances: list[float]


_RATE = 0.1
_EXACT = "exact sums"
_MEAN_FIELD = "mean-field, exact sums"

_SPRINKLER_BITS = 3
_SPRINKLER_SEEDS = 10
_SPRINKLER_SAMPLES = 1024
_SMOOTHING = 1e-3  # stands in for a likelihood of zero, whose cost would be infinite
_SPRINKLER_METHODS = {
    _EXACT: Method(depth=2, estimator="exact"),
    "score function": Method(depth=2, estimator="score"),
    "discriminator and shots": Method(depth=2, estimator="discriminator", shots=_SPRINKLER_SAMPLES),
    _MEAN_FIELD: Method(depth=0, estimator="exact"),
}

_CORRELATED_SEEDS = 5
_CORRELATED_EXAMPLES = 60
_TWIN_DIFFERENCE = 0.05  # the noise that sets a feature apart from its twin
# The weights that make the labels. On the first four pairs of twins they cancel, and on the last two they add up.
_TEACHER = (1.0, -1.0) * 4 + (1.0, 1.0, -1.0, -1.0)
_CORRELATED_METHODS = {
    _MEAN_FIELD: Method(depth=0, estimator="exact"),
    _EXACT: Method(depth=1, estimator="exact"),
    "trapezoid": Method(depth=1, estimator="trapezoid"),
    "straight-through": Method(depth=1, estimator="straight-through"),
}


def _true_posterior() -> Tensor:
    return sprinkler_log_joint().softmax(0)


def total_variation(probabilities: Tensor) -> float:
    """The distance of probabilities (8,) from the sprinkler network's true posterior, which has no smoothing."""
    return (probabilities - _true_posterior()).abs().sum().item() / 2


def fit_sprinkler(method: Method, steps: int, seed: int, backend: str | None = None) -> SprinklerFit:
    """Fit three qubits to P(cloudy, sprinkler, rain | wet grass), by minimising the free energy."""
    torch.manual_seed(seed)
    born = BornMachine(_SPRINKLER_BITS, method.depth, shots=method.shots, backend=backend)
    energy = FreeEnergy(born, estimator=method.estimator, samples=_SPRINKLER_SAMPLES)
    exact_born = born.with_backend(None, shots=None)  # shares the weights
    cost = -sprinkler_log_joint(_SMOOTHING)
    distances = []

    def objective_that_notes_the_distance(energy: FreeEnergy) -> Tensor:
        with torch.no_grad():
            distances.append(total_variation(exact_born.probs()))
        return energy(cost)

    fit(
        energy,
        None,
        objective=objective_that_notes_the_distance,
        epochs=steps,
        lr=_RATE,
        schedule="cosine",
        progress=False,
    )
    return SprinklerFit(exact_born.probs().detach(), distances)


def _plot_sprinkler(result: Result, fits_by_method: dict[str, list[SprinklerFit]]) -> None:
    curves, bars = result.panels("posterior", "Distance while training, and the first seed's posteriors", columns=2)
    states = torch.arange(2**_SPRINKLER_BITS)
    bar_width = 0.9 / len(fits_by_method)
    middle_bar = (len(fits_by_method) - 1) / 2
    for index, (name, fits) in enumerate(fits_by_method.items()):
        distances = torch.tensor([one.distances for one in fits])  # (seeds, steps)
        curves.plot(distances.quantile(0.5, dim=0), label=name)
        bars.bar(states + (index - middle_bar) * bar_width, fits[0].probabilities, bar_width)
    curves.set(xlabel="step", ylabel="median total variation", yscale="log")
    bars.hlines(_true_posterior(), states - 0.48, states + 0.48, color="black", label="true posterior")
    bars.set_xticks(states.tolist(), [f"{state:03b}" for state in states.tolist()])
    bars.set(xlabel="cloudy, sprinkler, rain", ylabel="probability")
    bars.figure.legend(fontsize="small", loc="outside lower center", ncols=5)  # the labels of both panels


def _sprinkler_section(result: Result, context: Context) -> dict[str, Row]:
    """Add the table and the figure of the sprinkler network. Returns each method's distance from the truth."""
    steps = context.pick(200, quick=40)
    fits_by_method = {}
    rows = {}
    for name, method in _SPRINKLER_METHODS.items():
        fits = [fit_sprinkler(method, steps, seed, context.backend) for seed in context.seeds(_SPRINKLER_SEEDS)]
        fits_by_method[name] = fits
        rows[name] = result.add(name, "total variation", [total_variation(one.probabilities) for one in fits])
    result.text(
        f"Three qubits learn P(cloudy, sprinkler, rain | wet grass) in {steps} steps, at depth 2 unless mean-field. "
        f"Training puts {_SMOOTHING} in place of the zero likelihoods; the distance is from the posterior without it."
    )
    result.table(["Estimator", "Total variation"], rows.items())
    _plot_sprinkler(result, fits_by_method)
    return rows


def _twin_features(seed: int) -> tuple[Tensor, Tensor]:
    """Examples whose features come in nearly equal pairs, and the noisy labels that the teacher gives them.

    Where a pair's weights cancel, the data can tell that they differ, but not which is the positive one. So the
    posterior correlates them.
    """
    generator = torch.Generator().manual_seed(seed)
    teacher = torch.tensor(_TEACHER)
    one_of_each_pair = torch.randn(_CORRELATED_EXAMPLES, len(teacher) // 2, generator=generator)
    twins = one_of_each_pair.repeat_interleave(2, dim=1)
    x = twins + _TWIN_DIFFERENCE * torch.randn(twins.shape, generator=generator)
    y = torch.bernoulli((x @ teacher).sigmoid(), generator=generator)
    return x, y


def correlated_free_energies(steps: int, seed: int, backend: str | None = None) -> dict[str, float]:
    """Train a logistic regression of 12 binary weights by each method, and give the exact free energy it reaches."""
    x, y = _twin_features(seed)
    n_weights = x.shape[1]
    free_energies = {}
    for name, method in _CORRELATED_METHODS.items():
        torch.manual_seed(seed)
        network = BinaryMLP([n_weights, 1], scale=1.0, likelihood="bernoulli")
        born = BornMachine(n_weights, method.depth, block=4, backend=backend)
        model = BayesianNetwork(network, born, n_examples=len(x), estimator=method.estimator)
        fit(model, (x, y), epochs=steps, lr=_RATE, batch_size=None, schedule="cosine", progress=False)
        exact_energy = FreeEnergy(born, estimator="exact")
        free_energies[name] = exact_energy(model.cost(x, y)).item()
    return free_energies


def share_of_gain(free_energies: dict[str, float], name: str) -> float:
    """How far the named method has come on the way from mean-field's free energy (0) to that of exact sums (1)."""
    gain = free_energies[_MEAN_FIELD] - free_energies[name]
    gain_of_exact_sums = free_energies[_MEAN_FIELD] - free_energies[_EXACT]
    return gain / gain_of_exact_sums


def _correlated_section(result: Result, context: Context) -> None:
    steps = context.pick(400, quick=20)
    runs = [correlated_free_energies(steps, seed, context.backend) for seed in context.seeds(_CORRELATED_SEEDS)]
    result.text(
        "A logistic regression with 12 binary weights on pairs of nearly equal features, under a Born machine of "
        f"depth 1 in blocks of 4, after {steps} steps. Free energies are exact, in nats."
    )
    lines: list[Line] = []
    for name in _CORRELATED_METHODS:
        model = f"correlated: {name}"
        free_energy = result.add(model, "free energy", [energies[name] for energies in runs])
        share = result.add(model, "share of the gain", [share_of_gain(energies, name) for energies in runs])
        lines.append([name, free_energy, share])
    result.table(["Estimator", "Free energy", "Share of the gain over mean-field"], lines)


def run(context: Context) -> Result:
    """Fit both posteriors with each estimator."""
    result = Result("Small posteriors")
    distances = _sprinkler_section(result, context)
    _correlated_section(result, context)
    summaries = [f"{row.median:.3f} ({name})" for name, row in distances.items()]
    result.summary = f"total variation {', '.join(summaries)}"
    return result
