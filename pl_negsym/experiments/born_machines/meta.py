"""Few-shot regression on sinusoids: meta-learned Born machines beside their baselines."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from matplotlib.axes import Axes

from pl_negsym.bayes import MetaLearner
from pl_negsym.data import Tasks
from pl_negsym.data.sinusoids import sinusoids
from pl_negsym.experiments.born_machines.common import bump_learners, feature_learners
from pl_negsym.experiments.born_machines.common.families import BORN, FAMILIES
from pl_negsym.experiments.born_machines.common.meta_training import (
    SCORED_QUERIES,
    TEST_SEED,
    VALIDATION_SEED,
    AnyLearner,
    Budget,
    Recipe,
)
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import LegendPlace, Result, Row, figure_legend
from pl_negsym.nn.born import BornMachine
from pl_negsym.nn.markov import MarkovChain

_SECOND_ORDER = "Born machine, second order"
_JOINT = "joint learning"
_BINARY_BORN_HEAD = f"binary head, {BORN}"

_WARM_UP_STEPS = 1200
_EXAMPLE_COUNTS = [1, 2, 5, 10, 20]  # for the figure of error against examples; training always has 5
_DRAWN_TASKS = 3
_DRAWN_QUERIES = 200  # enough for a smooth curve


@dataclass(frozen=True, kw_only=True)
class _Comparison:
    """Learners that get the same budget. They share a table, and a panel of each figure.

    Attributes:
        title: The heading of the table and of the panels.
        recipes: How each learner is made, by its name.
        seeds: The number of seeds in a full run.
        steps: Outer steps.
        drawn_learner: The one whose predictions are drawn.
        error_scale: The scale of the panels' axis for the error.
        legend_place: Where the panels' legend goes.
    """

    title: str
    recipes: dict[str, Recipe]
    seeds: int
    steps: int
    drawn_learner: str
    error_scale: str
    legend_place: LegendPlace


def _only_the_circuit(context: Context) -> _Comparison:
    born = partial(BornMachine, depth=2, backend=context.backend)
    born_with_shots = partial(born, shots=1024)
    mean_field = partial(BornMachine, depth=0, backend=context.backend)
    chain = partial(MarkovChain, order=2)
    return _Comparison(
        title="Only the circuit is learned",
        recipes={
            _SECOND_ORDER: partial(bump_learners.meta_learned, born),
            "Born machine, first order": partial(bump_learners.meta_learned, born, order=1),
            "Born machine, samples only": partial(bump_learners.meta_learned, born_with_shots, order=1),
            "mean-field circuit": partial(bump_learners.meta_learned, mean_field),
            "Markov chain, order 2": partial(bump_learners.meta_learned, chain),
            _JOINT: partial(bump_learners.joint, born),
            "from scratch": partial(bump_learners.from_scratch, born),
        },
        seeds=3,
        steps=context.pick(150, quick=5),
        drawn_learner=_SECOND_ORDER,
        error_scale="linear",
        legend_place="outside lower left",
    )


def _shared_features(context: Context) -> _Comparison:
    recipes: dict[str, Recipe] = {}
    for name, family in FAMILIES.items():
        recipes[f"binary head, {name}"] = partial(feature_learners.binary_head, family)
    recipes["ridge head"] = feature_learners.ridge_head
    recipes["real MAML, 1-40-40-1"] = feature_learners.real_maml
    return _Comparison(
        title="Binary weights on shared real features",
        recipes=recipes,
        seeds=5,
        steps=context.pick(400, quick=5),
        drawn_learner=_BINARY_BORN_HEAD,
        error_scale="log",
        legend_place="outside lower right",
    )


def _compare(
    result: Result, context: Context, comparison: _Comparison, validation: Tasks, test: Tasks
) -> tuple[dict[str, Row], dict[str, AnyLearner]]:
    """Train each learner for each seed, and add the table of their errors.

    Returns:
        By each learner's name, its row; and by its name, the learner of the first seed.
    """
    warm_up_steps = context.pick(_WARM_UP_STEPS, quick=60)
    rows = {}
    first_seed_learners: dict[str, AnyLearner] = {}
    for name, recipe in comparison.recipes.items():
        errors = []
        for seed in context.seeds(comparison.seeds):
            torch.manual_seed(seed)
            budget = Budget(seed=seed, steps=comparison.steps, warm_up_steps=warm_up_steps, validation=validation)
            learner = recipe(budget)
            errors.append(learner.error(test))
            first_seed_learners.setdefault(name, learner)
        rows[name] = result.add(name, "5-shot MSE", errors)
    result.table([comparison.title, "5-shot MSE"], rows.items())
    return rows, first_seed_learners


def _draw_predictions(panels: Sequence[Axes], learner: AnyLearner, title: str) -> None:
    """Draw the ensemble's mean and spread on the first test tasks, however well they went."""
    tasks = sinusoids(len(panels), queries=_DRAWN_QUERIES, seed=TEST_SEED)
    encoded = learner.encoded(tasks)
    assert isinstance(learner.model, MetaLearner)
    posteriors = learner.model.adapt(encoded.x_support, encoded.y_support, batched=True)
    prediction = posteriors.predict(encoded.x_query)
    for task, ax in enumerate(panels):
        x, order = tasks.x_query[task, :, 0].sort()
        truth = tasks.y_query[task, order, 0]
        mean = prediction.mean[task, order, 0]
        std = prediction.std[task, order, 0]
        ax.plot(x, truth, color="black", linestyle=":", label="true curve")
        ax.plot(x, mean, label="ensemble mean")
        ax.fill_between(x, mean - 2 * std, mean + 2 * std, alpha=0.25, label="2 standard deviations")
        ax.plot(tasks.x_support[task], tasks.y_support[task], "o", color="black", label="examples")
        ax.set(xlabel="x", ylabel="y", ylim=(-6, 6))
    middle = panels[len(panels) // 2]
    middle.set_title(title, fontsize="medium")


def _finish_panel(ax: Axes, comparison: _Comparison) -> None:
    ax.set_title(comparison.title, fontsize="medium")
    ax.set_yscale(comparison.error_scale)
    figure_legend(ax, comparison.legend_place, small=True)


def _draw_training_curves(ax: Axes, comparison: _Comparison, learners: dict[str, AnyLearner]) -> None:
    for index, (name, learner) in enumerate(learners.items()):
        if learner.curve:  # the baselines are not meta-trained, and have none
            steps = list(learner.curve)
            errors = list(learner.curve.values())
            ax.plot(steps, errors, label=name, color=f"C{index}", marker=".")
    ax.set(xlabel="outer step", ylabel="validation MSE")
    _finish_panel(ax, comparison)


def _draw_test_results(
    error_panel: Axes,
    prediction_panels: Sequence[Axes],
    comparison: _Comparison,
    learners: dict[str, AnyLearner],
    n_tasks: int,
) -> None:
    """Draw each learner's error against the number of examples, and the predictions of one of them."""
    task_sets = [sinusoids(n_tasks, shots, SCORED_QUERIES, seed=TEST_SEED) for shots in _EXAMPLE_COUNTS]
    for index, (name, learner) in enumerate(learners.items()):
        errors = [learner.error(tasks) for tasks in task_sets]
        error_panel.plot(_EXAMPLE_COUNTS, errors, label=name, color=f"C{index}", marker=".")
        if name == comparison.drawn_learner:
            _draw_predictions(prediction_panels, learner, f"{comparison.title}: {name}")
    error_panel.set(xlabel="examples in a task", ylabel="test MSE", xscale="log")
    error_panel.set_xticks(_EXAMPLE_COUNTS, map(str, _EXAMPLE_COUNTS))
    _finish_panel(error_panel, comparison)


def _plot(result: Result, compared: list[tuple[_Comparison, dict[str, AnyLearner]]], n_tasks: int) -> None:
    """Add three figures of the first seed's learners. Each comparison gets a panel, or a row of panels, in each."""
    count = len(compared)
    curve_panels = result.panels("meta-curves", "Validation error while meta-training, first seed", count, height=4.6)
    error_panels = result.panels("meta-examples", "Error against the number of examples, first seed", count, height=4.6)
    prediction_rows = result.grid(
        "meta-predictions", "Predictions on the first test tasks", rows=count, columns=_DRAWN_TASKS, height=5
    )
    for index, (comparison, learners) in enumerate(compared):
        _draw_training_curves(curve_panels[index], comparison, learners)
        _draw_test_results(error_panels[index], prediction_rows[index], comparison, learners, n_tasks)
    figure_legend(prediction_rows[0][0], "outside lower center", columns=4)


def run(context: Context) -> Result:
    """Compare the learners in the paper's setting, and then those on shared real features."""
    # A backend that cannot hold a qubit for each feature refuses here, before any training.
    BornMachine(feature_learners.FEATURES, depth=1, backend=context.backend)

    n_test_tasks = context.pick(1000, quick=50)
    n_validation_tasks = context.pick(200, quick=10)
    validation = sinusoids(n_validation_tasks, queries=SCORED_QUERIES, seed=VALIDATION_SEED)
    test = sinusoids(n_test_tasks, queries=SCORED_QUERIES, seed=TEST_SEED)

    result = Result("Meta-learning on sinusoids")
    result.text(
        f"Mean squared error of the ensemble's mean on {n_test_tasks} unseen 5-shot tasks. No predictor that does not "
        "adapt can beat 3.01. Our copy of the paper lacks its experiments, so this benchmark is ours, on the tasks of "
        "Finn et al., whose real-valued MAML reached 0.35 with far longer training."
    )
    rows: dict[str, Row] = {}
    compared = []
    for comparison in (_only_the_circuit(context), _shared_features(context)):
        comparison_rows, learners = _compare(result, context, comparison, validation, test)
        rows |= comparison_rows
        compared.append((comparison, learners))
    _plot(result, compared, n_tasks=n_validation_tasks)

    headlines = [f"{rows[name].median:.3f} ({name})" for name in (_SECOND_ORDER, _JOINT, _BINARY_BORN_HEAD)]
    result.summary = f"5-shot MSE {', '.join(headlines)}"
    return result
