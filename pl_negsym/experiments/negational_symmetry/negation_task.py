"""Table 5: telling an image from its negation."""

from typing import Any

from pl_negsym.data import Digits
from pl_negsym.experiments.negational_symmetry.common import protocols
from pl_negsym.experiments.negational_symmetry.common.protocols import accuracy, negation_task
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result, Row

TABLE_5 = {"Q1": 0.5007, "D1": 1.0, "C1": 1.0}


def sound_row(result: Result, context: Context, label: str, name: str, data: Digits, seeds: int, **options: Any) -> Row:
    """Record a model's accuracy on the task, by the sound protocol."""
    models = protocols.sound_runs(name, context, seeds, negation_task(data.train), **options)
    metric = f"negation task accuracy, sound protocol, {data.test.x.shape[1]} bits"
    return result.add(label, metric, (accuracy(model, negation_task(data.test)) for model in models))


def run(context: Context) -> Result:
    result, lines = Result("Table 5: the negation task"), []
    task = Digits(*map(negation_task, protocols.mnist(context.data, filtered=True)))
    for name, paper in TABLE_5.items():
        values = []
        for seed in context.seeds(5):
            model = protocols.build(name, context, seed)
            protocols.train_as_authors(model, task, context, seed)
            values.append(accuracy(model, task.test))
        theirs = result.add(name, "negation task accuracy, authors' protocol", values, paper)
        lines.append([name, paper, theirs, sound_row(result, context, name, name, protocols.mnist(context.data), 5)])
    result.text(
        "Each image is labelled +1 and its negation -1. A QNN gives both one answer, so exactly half are right."
    )
    result.table(["Model", "Paper", "Authors' protocol", "Sound protocol, all images"], lines)
    result.summary = ", ".join(f"{row.model} {row.median:.4f}" for row in result.rows[::2])
    return result
