"""An exact check of variational inference: the posterior of the sprinkler network."""

from typing import Any

import torch
from torch import Tensor

from pl_negsym.bayes import FreeEnergy
from pl_negsym.data.sprinkler import sprinkler_log_joint
from pl_negsym.experiments.result import Context, Result
from pl_negsym.nn.born import BornMachine
from pl_negsym.training import fit

_SMOOTHING = 1e-3
_ROUTES: dict[str, tuple[dict[str, Any], str]] = {
    "exact sums": ({"depth": 2}, "exact"),
    "score function": ({"depth": 2}, "score"),
    "discriminator and shots": ({"depth": 2, "shots": 1024}, "discriminator"),
    "mean-field, exact sums": ({"depth": 0}, "exact"),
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


def run(context: Context) -> Result:
    result, steps = Result("The sprinkler's posterior"), context.pick(200, 40)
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
    result.summary = "total variation " + ", ".join(f"{row.median:.3f} ({row.model})" for row in rows)
    return result
