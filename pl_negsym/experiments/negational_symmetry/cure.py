"""Table 5's task, solved by one more gate or by another readout."""

from pl_negsym.experiments.negational_symmetry.common.datasets import mnist
from pl_negsym.experiments.negational_symmetry.common.models import QNNOptions
from pl_negsym.experiments.negational_symmetry.common.negation_scores import record_negation_task
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result

# The changes that let Q1 tell an image from its negation.
CURES: dict[str, QNNOptions] = {"Q1 with bias": {"bias": True}, "Q1 with Y readout": {"readout": "Y"}}
_SEEDS = 5


def run(context: Context) -> Result:
    """Train Q1 on the negation task as it is, and with each cure."""
    result = Result("Two cures for the symmetry")
    data = mnist(context.data)
    rows = [record_negation_task(result, context, "Q1", data, seeds=_SEEDS)]
    for label, options in CURES.items():
        rows.append(record_negation_task(result, context, "Q1", data, seeds=_SEEDS, label=label, **options))
    result.text(
        "Table 5's task at 4x4, by the sound protocol. `bias=True` adds one RZ to the readout qubit and leaves no "
        'symmetry. `readout="Y"` makes the output odd, which suits this task alone.'
    )
    result.table(["Model", "Accuracy"], [[row.model, row] for row in rows])
    result.summary = ", ".join(f"{row.model} {row.median:.4f}" for row in rows)
    return result
