"""Table 4 and Figure 2: classical networks lose their accuracy on negated images."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from pl_negsym.experiments.negational_symmetry.common import protocols
from pl_negsym.experiments.negational_symmetry.common.datasets import mnist
from pl_negsym.experiments.negational_symmetry.common.models import count_parameters
from pl_negsym.experiments.negational_symmetry.common.negation_scores import record_scores, sound_protocol_table
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Line, Result
from pl_negsym.training import History


class _Published(NamedTuple):
    accuracy: float
    negated_accuracy: float
    parameters: int


_TABLE_4 = {
    "Q1": _Published(0.9783, 0.9783, 32),
    "D1": _Published(0.9775, 0.1146, 37),
    "D2": _Published(0.9944, 0.1528, 289),
    "D3": _Published(0.9978, 0.0067, 309),
    "D4": _Published(0.9933, 0.0090, 561),
    "C1": _Published(0.9978, 0.3079, 701),
    "C2": _Published(0.9978, 0.0247, 1585),
}
_PLOTTED_MODELS = ("Q1", "D1")
_SEEDS = 5


def _draw_accuracy_by_epoch(ax: Axes, histories: dict[str, list[History]], curve: str, title: str) -> None:
    for name in _PLOTTED_MODELS:
        accuracies = np.array([history[curve] for history in histories[name]])  # (seeds, epochs)
        epochs = np.arange(1, accuracies.shape[1] + 1)
        mean = accuracies.mean(0)
        deviation = accuracies.std(0)
        ax.plot(epochs, mean, marker=".", label=f"{name}, mean and spread")
        ax.fill_between(epochs, mean - deviation, mean + deviation, alpha=0.2)
    ax.set(title=title, xlabel="epoch", ylabel="accuracy", ylim=(0, 1.02))


def _plot(result: Result, histories: dict[str, list[History]]) -> None:
    caption = "Figure 2: accuracy by epoch, with one standard deviation over the seeds"
    left, right = result.panels("baselines", caption, columns=2)
    _draw_accuracy_by_epoch(left, histories, "test_accuracy", "test set")
    _draw_accuracy_by_epoch(right, histories, "negated_accuracy", "negated test set")
    left.legend(loc="lower right")


def run(context: Context) -> Result:
    """Train Q1 and the classical models by both protocols, and score each on the test set and on its negation."""
    result = Result("Table 4 and Figure 2: classical baselines")
    test = mnist(context.data, filtered=True).test
    lines: list[Line] = []
    histories = {}
    negated_medians = {}
    for name, paper in _TABLE_4.items():
        runs = protocols.authors_runs(name, context, _SEEDS)
        models = [trained.model for trained in runs]
        histories[name] = [trained.history for trained in runs]
        accuracy, negated, _ = record_scores(
            result,
            name,
            models,
            test,
            "authors' protocol",
            paper_accuracy=paper.accuracy,
            paper_negated_accuracy=paper.negated_accuracy,
        )
        parameters = result.add(name, "parameters", [count_parameters(models[0])], paper.parameters)
        lines.append([name, parameters, paper.parameters, accuracy, paper.accuracy, negated, paper.negated_accuracy])
        negated_medians[name] = negated.median
    result.text(protocols.AUTHORS_DESCRIPTION)
    result.table(["Model", "Weights", "Paper", "Accuracy", "Paper", "Negated", "Paper"], lines)
    _plot(result, histories)

    result.text(protocols.SOUND_DESCRIPTION)
    sound_protocol_table(result, context, dict.fromkeys(_TABLE_4, _SEEDS))

    quantum = negated_medians.pop("Q1")
    best_classical = max(negated_medians.values())
    result.summary = f"on negated images Q1 has {quantum:.4f}, classical models at most {best_classical:.4f}"
    return result
