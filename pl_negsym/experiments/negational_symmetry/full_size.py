"""Tables 3 to 5 at 28x28: 784 data qubits, and no image filtered out."""

from pl_negsym.experiments.negational_symmetry.common import protocols
from pl_negsym.experiments.negational_symmetry.common.negation_scores import score
from pl_negsym.experiments.negational_symmetry.cure import CURES
from pl_negsym.experiments.negational_symmetry.negation_task import TABLE_5, sound_row
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result
from pl_negsym.nn import baselines


def run(context: Context) -> Result:
    result, data = Result("Tables 3 to 5 at full size"), protocols.mnist(context.data, 28)
    lines, scores = [], {}
    for name in [*protocols.LAYERS, *baselines.NAMES]:
        models = protocols.sound_runs(name, context, 3, data.train)
        scores[name] = score(result, name, models, data.test, "784 bits")
        lines.append([name, protocols.count_parameters(models[0]), *scores[name]])
    result.text(f"{protocols.SOUND} Every model gets the same images, epochs and steps, and is scored on all 1968.")
    result.table(["Model", "Weights", "Accuracy", "Negated", "Same predictions"], lines)
    ax = result.figure("full-size", "Accuracy at 28x28 on the test set and on its negation")
    for column, label in enumerate(["test set", "negated test set"]):
        medians = [rows[column].median for rows in scores.values()]
        ax.bar([k + 0.4 * column - 0.2 for k in range(len(scores))], medians, 0.4, label=label)
    ax.set_xticks(range(len(scores)), list(scores))
    ax.set(xlabel="model (Q: 784-qubit QNN, D: dense, C: convolutional)", ylabel="accuracy, 3 v 6")
    ax.figure.legend(loc="outside upper center", ncols=2, frameon=False)

    rows = [sound_row(result, context, name, name, data, 1) for name in TABLE_5]
    rows += [sound_row(result, context, label, "Q1", data, 1, **options) for label, options in CURES.items()]
    result.table(["Model", "Accuracy on the negation task"], [[row.model, row] for row in rows])
    result.summary = "; ".join(
        f"{name} {scores[name][0].median:.4f}, negated {scores[name][1].median:.4f}" for name in ("Q1", "CNN")
    )
    return result
