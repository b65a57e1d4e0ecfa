"""Tables 3 to 5 at 28x28: 784 data qubits, and no image filtered out."""

from pl_negsym.data import Digits
from pl_negsym.experiments.negational_symmetry.common import protocols
from pl_negsym.experiments.negational_symmetry.common.datasets import FULL_PIXELS, FULL_SIDE, mnist
from pl_negsym.experiments.negational_symmetry.common.models import LAYERS, count_parameters
from pl_negsym.experiments.negational_symmetry.common.negation_scores import (
    NegationScores,
    record_negation_task,
    record_scores,
)
from pl_negsym.experiments.negational_symmetry.cure import CURES
from pl_negsym.experiments.negational_symmetry.negation_task import TABLE_5
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Line, Result, figure_legend
from pl_negsym.nn import baselines

_SEEDS = 3
_NEGATION_TASK_SEEDS = 1
_BAR_WIDTH = 0.4


def _accuracy_table(result: Result, context: Context, data: Digits) -> dict[str, NegationScores]:
    """Tables 3 and 4 in one. Returns each model's scores."""
    lines: list[Line] = []
    scores = {}
    for name in [*LAYERS, *baselines.NAMES]:
        models = protocols.sound_runs(name, context, _SEEDS, data.train)
        scores[name] = record_scores(result, name, models, data.test, f"{FULL_PIXELS} bits")
        lines.append([name, count_parameters(models[0]), *scores[name]])
    result.text(
        f"{protocols.SOUND_DESCRIPTION} Every model gets the same images, epochs and steps, and is scored on all 1968."
    )
    result.table(["Model", "Weights", "Accuracy", "Negated", "Same predictions"], lines)
    return scores


def _plot(result: Result, scores: dict[str, NegationScores]) -> None:
    ax = result.figure("full-size", "Accuracy at 28x28 on the test set and on its negation")
    ticks = range(len(scores))
    left_of_ticks = [tick - _BAR_WIDTH / 2 for tick in ticks]
    right_of_ticks = [tick + _BAR_WIDTH / 2 for tick in ticks]
    accuracies = [score.accuracy.median for score in scores.values()]
    negated_accuracies = [score.negated_accuracy.median for score in scores.values()]
    ax.bar(left_of_ticks, accuracies, _BAR_WIDTH, label="test set")
    ax.bar(right_of_ticks, negated_accuracies, _BAR_WIDTH, label="negated test set")
    ax.set_xticks(ticks, list(scores))
    ax.set(xlabel="model (Q: 784-qubit QNN, D: dense, C: convolutional)", ylabel="accuracy, 3 v 6")
    figure_legend(ax, "outside upper center", columns=2, frame=False)


def _negation_task_table(result: Result, context: Context, data: Digits) -> None:
    """Table 5, and Q1 with each cure."""
    rows = []
    for name in TABLE_5:
        rows.append(record_negation_task(result, context, name, data, seeds=_NEGATION_TASK_SEEDS))
    for label, cure in CURES.items():
        rows.append(record_negation_task(result, context, "Q1", data, seeds=_NEGATION_TASK_SEEDS, label=label, **cure))
    result.table(["Model", "Accuracy on the negation task"], [[row.model, row] for row in rows])


def run(context: Context) -> Result:
    """Train the paper's models and an ordinary CNN on whole images, by the sound protocol."""
    result = Result("Tables 3 to 5 at full size")
    data = mnist(context.data, FULL_SIDE)
    scores = _accuracy_table(result, context, data)
    _plot(result, scores)
    _negation_task_table(result, context, data)

    summaries = []
    for name in ("Q1", "CNN"):
        accuracy, negated_accuracy, _ = scores[name]
        summaries.append(f"{name} {accuracy.median:.4f}, negated {negated_accuracy.median:.4f}")
    result.summary = "; ".join(summaries)
    return result
