"""The table that the paper repeats: each model's accuracy on a test set and on its negation."""

from collections.abc import Mapping, Sequence

from torch import nn

from pl_negsym.data import Split
from pl_negsym.experiments.negational_symmetry.common.protocols import (
    accuracy,
    count_parameters,
    mnist,
    same_predictions,
    sound_runs,
)
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result, Row


def score(
    result: Result,
    name: str,
    models: Sequence[nn.Module],
    test: Split,
    label: str,
    paper: tuple[float | None, float | None] = (None, None),
) -> tuple[Row, Row, Row]:
    """Record the accuracy on `test`, that on its negation, and the share of predictions that negation keeps."""
    return (
        result.add(name, f"accuracy, {label}", (accuracy(model, test) for model in models), paper[0]),
        result.add(name, f"negated accuracy, {label}", (accuracy(model, test.negated()) for model in models), paper[1]),
        result.add(name, f"same predictions, {label}", (same_predictions(model, test) for model in models)),
    )


def sound_table(result: Result, context: Context, seeds: Mapping[str, int]) -> dict[str, Row]:
    """Train these models at 4x4 by the sound protocol. Returns their accuracies on the paper's test set."""
    whole, filtered, lines, found = mnist(context.data), mnist(context.data, filtered=True), [], {}
    for name, count in seeds.items():
        models = sound_runs(name, context, count, whole.train)
        found[name], negated, _ = score(result, name, models, filtered.test, "sound protocol, 890 images")
        on_all = score(result, name, models, whole.test, "sound protocol, 1968 images")
        lines.append([name, count_parameters(models[0]), found[name], negated, *on_all])
    result.table(["Model", "Weights", "890 images", "negated", "All 1968", "negated", "Same predictions"], lines)
    ceiling = result.add("any", "accuracy ceiling, 1968 images", [whole.test.patterns().ceiling])
    result.text(f"No classifier of these 16 bits can pass {ceiling.median:.2%} on all 1968 test images.")
    return found
