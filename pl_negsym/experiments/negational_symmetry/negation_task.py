"""Table 5: telling an image from its negation, which a QNN with the symmetry cannot do."""

from pl_negsym.data import Digits
from pl_negsym.experiments.negational_symmetry.common.datasets import mnist, negation_task
from pl_negsym.experiments.negational_symmetry.common.models import build
from pl_negsym.experiments.negational_symmetry.common.negation_scores import accuracy, record_negation_task
from pl_negsym.experiments.negational_symmetry.common.protocols import train_as_authors
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Line, Result

# The published accuracies.
TABLE_5 = {"Q1": 0.5007, "D1": 1.0, "C1": 1.0}
_SEEDS = 5


def _accuracies_by_authors_protocol(name: str, context: Context) -> list[float]:
    images = mnist(context.data, filtered=True)
    task = Digits(negation_task(images.train), negation_task(images.test))
    accuracies = []
    for seed in context.seeds(_SEEDS):
        model = build(name, context, seed)
        train_as_authors(model, task, context, seed)
        accuracies.append(accuracy(model, task.test))
    return accuracies


def run(context: Context) -> Result:
    """Train Q1 and two classical models on the negation task, by both protocols."""
    result = Result("Table 5: the negation task")
    lines: list[Line] = []
    summaries = []
    for name, published in TABLE_5.items():
        accuracies = _accuracies_by_authors_protocol(name, context)
        by_authors_protocol = result.add(name, "negation task accuracy, authors' protocol", accuracies, published)
        by_sound_protocol = record_negation_task(result, context, name, mnist(context.data), seeds=_SEEDS)
        lines.append([name, published, by_authors_protocol, by_sound_protocol])
        summaries.append(f"{name} {by_authors_protocol.median:.4f}")
    result.text(
        "Each image is labelled +1 and its negation -1. A QNN gives both one answer, so exactly half are right."
    )
    result.table(["Model", "Paper", "Authors' protocol", "Sound protocol, all images"], lines)
    result.summary = ", ".join(summaries)
    return result
