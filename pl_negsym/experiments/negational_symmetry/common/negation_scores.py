"""The scores that the paper's tables repeat: accuracy on a test set, on its negation, and at telling them apart."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Unpack

import torch
from torch import nn

from pl_negsym.data import Digits, Split
from pl_negsym.experiments.negational_symmetry.common.datasets import mnist, negation_task
from pl_negsym.experiments.negational_symmetry.common.models import QNNOptions, count_parameters
from pl_negsym.experiments.negational_symmetry.common.protocols import sound_runs
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Line, Result, Row
from pl_negsym.training import evaluate


class NegationScores(NamedTuple):
    """A model's accuracy on a test set and on its negation, and the share of predictions that negation keeps."""

    accuracy: Row
    negated_accuracy: Row
    same_predictions: Row


def accuracy(model: nn.Module, split: Split) -> float:
    """The share of images whose label is the sign of the model's output."""
    return evaluate(model, split)["accuracy"]


@torch.no_grad()
def same_predictions(model: nn.Module, split: Split) -> float:
    """The share of images that get the same class as their negation."""
    predicted = model(split.x) > 0
    predicted_for_negation = model(split.negated().x) > 0
    return (predicted == predicted_for_negation).double().mean().item()


def record_scores(
    result: Result,
    name: str,
    models: Sequence[nn.Module],
    test: Split,
    setting: str,
    *,
    paper_accuracy: float | None = None,
    paper_negated_accuracy: float | None = None,
) -> NegationScores:
    """Score trained models on a test set and on its negation, and record three rows.

    Args:
        result: Where the rows go.
        name: The model's name in those rows.
        models: One for each seed.
        test: The images to score on.
        setting: Ends each metric's name, such as "authors' protocol".
        paper_accuracy: The published accuracy, if there is one.
        paper_negated_accuracy: The same for the negated test set.
    """
    accuracies = [accuracy(model, test) for model in models]
    negated_accuracies = [accuracy(model, test.negated()) for model in models]
    same_shares = [same_predictions(model, test) for model in models]
    return NegationScores(
        result.add(name, f"accuracy, {setting}", accuracies, paper_accuracy),
        result.add(name, f"negated accuracy, {setting}", negated_accuracies, paper_negated_accuracy),
        result.add(name, f"same predictions, {setting}", same_shares),
    )


def sound_protocol_table(result: Result, context: Context, seeds_by_model: Mapping[str, int]) -> dict[str, Row]:
    """Train models at 4x4 by the sound protocol, and add a table of their scores on the paper's test images and on all.

    Returns:
        Each model's accuracy on the paper's 890 test images.
    """
    unfiltered = mnist(context.data)
    filtered = mnist(context.data, filtered=True)
    lines: list[Line] = []
    accuracies = {}
    for name, seeds in seeds_by_model.items():
        models = sound_runs(name, context, seeds, unfiltered.train)
        on_filtered = record_scores(result, name, models, filtered.test, "sound protocol, 890 images")
        on_all = record_scores(result, name, models, unfiltered.test, "sound protocol, 1968 images")
        lines.append([name, count_parameters(models[0]), on_filtered.accuracy, on_filtered.negated_accuracy, *on_all])
        accuracies[name] = on_filtered.accuracy
    result.table(["Model", "Weights", "890 images", "negated", "All 1968", "negated", "Same predictions"], lines)

    ceiling = result.add("any", "accuracy ceiling, 1968 images", [unfiltered.test.patterns().ceiling])
    result.text(f"No classifier of these 16 bits can pass {ceiling.median:.2%} on all 1968 test images.")
    return accuracies


def record_negation_task(
    result: Result,
    context: Context,
    name: str,
    data: Digits,
    *,
    seeds: int,
    label: str | None = None,
    **options: Unpack[QNNOptions],
) -> Row:
    """Train a model by the sound protocol to tell images from their negations, and record its accuracy.

    Args:
        result: Where the row goes.
        context: The settings of the run.
        name: The model to build, such as "Q1".
        data: The images, from which the task is made.
        seeds: How many models a full run trains.
        label: The model's name in the row, if it is not `name`.
        **options: Changes to a QNN.
    """
    models = sound_runs(name, context, seeds, negation_task(data.train), **options)
    test = negation_task(data.test)
    metric = f"negation task accuracy, sound protocol, {test.x.shape[1]} bits"
    return result.add(label or name, metric, [accuracy(model, test) for model in models])
