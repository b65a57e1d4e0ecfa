"""Table 4 and Figure 2: classical networks lose their accuracy on negated images."""

import numpy as np

from pl_negsym.experiments.negational_symmetry.common import protocols
from pl_negsym.experiments.negational_symmetry.common.negation_scores import score, sound_table
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result
from pl_negsym.training import History

# Accuracy, accuracy on the negation, and parameters.
_TABLE_4 = {
    "Q1": (0.9783, 0.9783, 32),
    "D1": (0.9775, 0.1146, 37),
    "D2": (0.9944, 0.1528, 289),
    "D3": (0.9978, 0.0067, 309),
    "D4": (0.9933, 0.0090, 561),
    "C1": (0.9978, 0.3079, 701),
    "C2": (0.9978, 0.0247, 1585),
}
_SEEDS = 5


def _plot(result: Result, histories: dict[str, list[History]]) -> None:
    axes = result.figure("baselines", "Figure 2: accuracy by epoch, with one standard deviation over the seeds", 2)
    for ax, curve, title in zip(axes, ("test", "negated"), ("test set", "negated test set"), strict=True):
        for name in ("Q1", "D1"):
            values = np.array([history[f"{curve}_accuracy"] for history in histories[name]])
            epochs, mean, spread = np.arange(1, values.shape[1] + 1), values.mean(0), values.std(0)
            ax.plot(epochs, mean, marker=".", label=f"{name}, mean and spread")
            ax.fill_between(epochs, mean - spread, mean + spread, alpha=0.2)
        ax.set(title=title, xlabel="epoch", ylabel="accuracy", ylim=(0, 1.02))
    axes[0].legend(loc="lower right")


def run(context: Context) -> Result:
    result, test = (
        Result("Table 4 and Figure 2: classical baselines"),
        protocols.mnist(context.data, filtered=True).test,
    )
    lines, histories, medians = [], {}, {}
    for name, (plain, negated, size) in _TABLE_4.items():
        runs = protocols.authors_runs(name, context, _SEEDS)
        models, histories[name] = [model for model, _ in runs], [history for _, history in runs]
        rows = score(result, name, models, test, "authors' protocol", (plain, negated))
        weights = result.add(name, "parameters", [protocols.count_parameters(models[0])], size)
        lines.append([name, weights, size, rows[0], plain, rows[1], negated])
        medians[name] = rows[1].median
    result.text(protocols.AUTHORS)
    result.table(["Model", "Weights", "Paper", "Accuracy", "Paper", "Negated", "Paper"], lines)
    _plot(result, histories)
    result.text(protocols.SOUND)
    sound_table(result, context, dict.fromkeys(_TABLE_4, _SEEDS))
    quantum = medians.pop("Q1")
    result.summary = f"on negated images Q1 has {quantum:.4f}, classical models at most {max(medians.values()):.4f}"
    return result
