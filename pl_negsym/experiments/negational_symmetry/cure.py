"""Table 5's task, solved by one more gate or by another readout."""

from typing import Any

from pl_negsym.experiments.negational_symmetry.common.protocols import mnist
from pl_negsym.experiments.negational_symmetry.negation_task import sound_row
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result

CURES: dict[str, dict[str, Any]] = {"Q1 with bias": {"bias": True}, "Q1 with Y readout": {"readout": "Y"}}


def run(context: Context) -> Result:
    result = Result("Two cures for the symmetry")
    models = {"Q1": {}, **CURES}
    rows = [sound_row(result, context, label, "Q1", mnist(context.data), 5, **own) for label, own in models.items()]
    result.text(
        "Table 5's task at 4x4, by the sound protocol. `bias=True` adds one RZ to the readout qubit and leaves no "
        'symmetry. `readout="Y"` makes the output odd, which suits this task alone.'
    )
    result.table(["Model", "Accuracy"], [[row.model, row] for row in rows])
    result.summary = ", ".join(f"{row.model} {row.median:.4f}" for row in rows)
    return result
