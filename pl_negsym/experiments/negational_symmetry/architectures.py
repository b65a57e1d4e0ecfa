"""Table 3: the accuracy of Q1 to Q5, how exactly they keep the symmetry, and Q1 on other pairs of digits."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pl_negsym.experiments.negational_symmetry.common import protocols
from pl_negsym.experiments.negational_symmetry.common.datasets import mnist
from pl_negsym.experiments.negational_symmetry.common.models import LAYERS
from pl_negsym.experiments.negational_symmetry.common.negation_scores import record_scores, sound_protocol_table
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Line, Result, Row, figure_legend

# The published accuracy, which is the same on the test set and on its negation.
_TABLE_3 = {"Q1": 0.9783, "Q2": 0.9674, "Q3": 0.9922, "Q4": 0.9707, "Q5": 0.9967}
_PUBLISHED_DECIMALS = 4
# The published mean and standard deviation of f(x) - f(not x).
_LOGIT_DIFFERENCES = {"Q1": (-4.4240963e-8, 1.05649356e-7)}
_OTHER_PAIRS = [(0, 1), (1, 8), (2, 7), (4, 9)]

_SEEDS = 20  # the authors' protocol varies widely: Q1's accuracy has run from 0.71 to 0.997
_SOUND_SEEDS = 5
_OTHER_PAIR_SEEDS = 3


def _covers(row: Row, published: float) -> bool:
    """Whether a published value lies within the range of our seeds, at the paper's precision."""
    return round(row.lowest, _PUBLISHED_DECIMALS) <= published <= round(row.highest, _PUBLISHED_DECIMALS)


def _logit_difference_line(result: Result, name: str, models: Sequence[nn.Module], x: Tensor) -> Line:
    """Record the mean and the standard deviation of f(x) - f(not x) over the images."""
    with torch.no_grad():
        differences = [model(x) - model(1 - x) for model in models]
    means = [difference.mean() for difference in differences]
    deviations = [difference.std() for difference in differences]
    paper_mean, paper_deviation = _LOGIT_DIFFERENCES.get(name, (None, None))
    mean = result.add(name, "logit difference, mean", means, paper_mean)
    deviation = result.add(name, "logit difference, standard deviation", deviations, paper_deviation)
    return [name, mean, paper_mean, deviation, paper_deviation]


def _authors_protocol_tables(result: Result, context: Context) -> dict[str, Row]:
    """Add Table 3 and the table of logit differences. Returns each model's accuracy."""
    test = mnist(context.data, filtered=True).test
    accuracy_lines: list[Line] = []
    difference_lines = []
    accuracies = {}
    for name, published in _TABLE_3.items():
        models = [run.model for run in protocols.authors_runs(name, context, _SEEDS)]
        accuracy, negated_accuracy, same_predictions = record_scores(
            result, name, models, test, "authors' protocol", paper_accuracy=published, paper_negated_accuracy=published
        )
        covered = "yes" if _covers(accuracy, published) else "no"
        accuracy_lines.append([name, LAYERS[name], published, accuracy, covered, negated_accuracy, same_predictions])
        difference_lines.append(_logit_difference_line(result, name, models, test.x))
        accuracies[name] = accuracy

    result.text(f"{protocols.AUTHORS_DESCRIPTION} Seeds: {len(accuracies['Q1'].values)}.")
    header = ["Model", "Layers", "Paper", "Ours", "Paper inside our range", "Negated", "Same predictions"]
    result.table(header, accuracy_lines)
    result.text("f(x) - f(not x) over those test images, in float32. The theorem makes it 0, so any rest is rounding.")
    result.table(["Model", "Mean", "Paper", "Standard deviation", "Paper"], difference_lines)
    return accuracies


def _sound_protocol_table(result: Result, context: Context) -> dict[str, Row]:
    """Add the same models' scores by our protocol. Returns each model's accuracy."""
    result.text(
        f"{protocols.SOUND_DESCRIPTION} Its results vary little, so by default only Q1 gets all {_SEEDS} seeds."
    )
    seeds_by_model = dict.fromkeys(LAYERS, _SOUND_SEEDS)
    seeds_by_model["Q1"] = _SEEDS
    return sound_protocol_table(result, context, seeds_by_model)


def _plot(result: Result, by_authors_protocol: dict[str, Row], by_sound_protocol: dict[str, Row]) -> None:
    ax = result.figure("architectures", "Accuracy of each seed beside Table 3")

    def scatter_seeds(accuracies: dict[str, Row], protocol: str, offset: float) -> None:
        positions: list[float] = []
        values = []
        for index, row in enumerate(accuracies.values()):
            positions.extend([index + offset] * len(row.values))
            values.extend(row.values)
        ax.scatter(positions, values, s=18, alpha=0.5, label=f"{protocol}, one seed")

    scatter_seeds(by_authors_protocol, "authors' protocol", offset=-0.15)
    scatter_seeds(by_sound_protocol, "sound protocol", offset=0.15)
    ax.scatter(range(len(_TABLE_3)), list(_TABLE_3.values()), marker="*", s=110, color="black", label="Table 3")
    ax.set_xticks(range(len(LAYERS)), [f"{name}\n{layers}" for name, layers in LAYERS.items()])
    ax.set(xlabel="model", ylabel="accuracy on the 890 test images")
    figure_legend(ax, "outside upper center", columns=3, frame=False)


def _other_digits_table(result: Result, context: Context) -> None:
    lines: list[Line] = []
    for first, second in context.pick(_OTHER_PAIRS, quick=_OTHER_PAIRS[:1]):
        data = mnist(context.data, digits=(first, second))
        pair = f"{first} v {second}"
        models = protocols.sound_runs("Q1", context, _OTHER_PAIR_SEEDS, data.train)
        scores = record_scores(result, "Q1", models, data.test, pair)
        lines.append([pair, data.test.patterns().ceiling, *scores])
    result.text("Q1 on other digits, by the sound protocol, on all their test images:")
    result.table(["Digits", "Ceiling", "Accuracy", "Negated", "Same predictions"], lines)


def run(context: Context) -> Result:
    """Train Q1 to Q5 by both protocols, and set their accuracies beside the published ones."""
    result = Result("Table 3: architectures")
    by_authors_protocol = _authors_protocol_tables(result, context)
    by_sound_protocol = _sound_protocol_table(result, context)
    _plot(result, by_authors_protocol, by_sound_protocol)
    _other_digits_table(result, context)

    n_covered = sum(_covers(by_authors_protocol[name], published) for name, published in _TABLE_3.items())
    result.summary = (
        f"{n_covered} of {len(_TABLE_3)} published accuracies inside our range; "
        f"Q1's median is {by_authors_protocol['Q1'].median:.4f} by the authors' protocol "
        f"and {by_sound_protocol['Q1'].median:.4f} by ours"
    )
    return result
