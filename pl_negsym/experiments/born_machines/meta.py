"""Few-shot regression on sinusoids: meta-learned Born machines beside their baselines."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from pl_negsym.bayes import MetaLearner
from pl_negsym.data.sinusoids import sinusoids
from pl_negsym.experiments.born_machines.common import meta_learners as learners
from pl_negsym.experiments.born_machines.common.families import BORN, FAMILIES, Family
from pl_negsym.experiments.born_machines.common.meta_learners import (
    FEATURES,
    TEST_SEED,
    VALIDATION_SEED,
    Budget,
    Trained,
)
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result, Row
from pl_negsym.nn.born import BornMachine
from pl_negsym.nn.markov import MarkovChain

_SEEDS = [3, 5]
_EXAMPLES = [1, 2, 5, 10, 20]
_SHOWN = {"Born machine, second order", f"binary head, {BORN}"}
_LEGENDS = ["outside lower left", "outside lower right"]
_TITLES = ["Only the circuit is learned", "Binary weights on shared real features"]


def _learners(backend: str | None) -> list[dict[str, Callable[[Budget], Trained]]]:
    def born(depth: int, **options: Any) -> Family:
        return partial(BornMachine, depth=depth, backend=backend, **options)

    born(1)(FEATURES)
    circuit_only = {
        "Born machine, second order": partial(learners.circuit_only, born(2)),
        "Born machine, first order": partial(learners.circuit_only, born(2), order=1),
        "Born machine, samples only": partial(learners.circuit_only, born(2, shots=1024), order=1),
        "mean-field circuit": partial(learners.circuit_only, born(0)),
        "Markov chain, order 2": partial(learners.circuit_only, partial(MarkovChain, order=2)),
        "joint learning": partial(learners.joint, born(2)),
        "from scratch": partial(learners.from_scratch, born(2)),
    }
    shared: dict[str, Callable[[Budget], Trained]] = {
        f"binary head, {name}": partial(learners.shared_features, family) for name, family in FAMILIES.items()
    }
    shared |= {"ridge head": learners.ridge, "real MAML, 1-40-40-1": learners.real_maml}
    return [circuit_only, shared]  # type: ignore[list-item]


def _draw_predictions(axes: Any, name: str, trained: Trained) -> None:
    """The first test tasks, whichever way they went."""
    tasks = sinusoids(len(axes), queries=200, seed=TEST_SEED)
    encoded = trained.encoded(tasks)
    assert isinstance(trained.model, MetaLearner)
    prediction = trained.model.adapt(encoded.x_support, encoded.y_support, batched=True).predict(encoded.x_query)
    for index, ax in enumerate(axes):
        x, order = tasks.x_query[index, :, 0].sort()
        truth, mean, std = (values[index, order, 0] for values in (tasks.y_query, *prediction))
        ax.plot(x, truth, color="black", linestyle=":", label="true curve")
        ax.plot(x, mean, label="ensemble mean")
        ax.fill_between(x, mean - 2 * std, mean + 2 * std, alpha=0.25, label="2 standard deviations")
        ax.plot(tasks.x_support[index], tasks.y_support[index], "o", color="black", label="examples")
        ax.set(xlabel="x", ylabel="y", ylim=(-6, 6))
    axes[1].set_title(name, fontsize="medium")


def run(context: Context) -> Result:
    settings, result = _learners(context.backend), Result("Meta-learning on sinusoids")
    count, few = context.pick((1000, 200), (50, 10))
    validation, test = sinusoids(few, queries=20, seed=VALIDATION_SEED), sinusoids(count, queries=20, seed=TEST_SEED)
    steps, warm_up = context.pick(([150, 400], 1200), ([5, 5], 60))
    result.text(
        f"Mean squared error of the ensemble's mean on {count} unseen 5-shot tasks. No predictor that does not adapt "
        "can beat 3.01. Our copy of the paper lacks its experiments, so this benchmark is ours, on the tasks of Finn "
        "et al., whose real-valued MAML reached 0.35 with far longer training."
    )
    first: list[dict[str, Trained]] = [{}, {}]
    rows: list[list[Row]] = [[], []]
    for index, setting in enumerate(settings):
        for name, make in setting.items():
            errors = []
            for seed in context.seeds(_SEEDS[index]):
                torch.manual_seed(seed)
                trained = make(Budget(seed, steps[index], warm_up, validation))
                errors.append(trained.error(test))
                first[index].setdefault(name, trained)
            rows[index].append(result.add(name, "5-shot MSE", errors))
        result.table([_TITLES[index], "5-shot MSE"], [(row.model, row) for row in rows[index]])

    curves = result.figure("meta-curves", "Validation error while meta-training, first seed", columns=2, height=4.6)
    sizes = result.figure("meta-examples", "Error against the number of examples, first seed", columns=2, height=4.6)
    bands = result.figure("meta-predictions", "Predictions on the first test tasks", columns=3, rows=2, height=5)
    by_size = [sinusoids(few, shots, 20, seed=TEST_SEED) for shots in _EXAMPLES]
    for index, models in enumerate(first):
        for colour, (name, trained) in enumerate(models.items()):
            style = {"label": name, "color": f"C{colour}", "marker": "."}
            if trained.curve:
                curves[index].plot(list(trained.curve), list(trained.curve.values()), **style)
            sizes[index].plot(_EXAMPLES, [trained.error(tasks) for tasks in by_size], **style)
            if name in _SHOWN:
                _draw_predictions(bands[index], f"{_TITLES[index]}: {name}", trained)
        curves[index].set(xlabel="outer step", ylabel="validation MSE")
        sizes[index].set(xlabel="examples in a task", ylabel="test MSE", xscale="log")
        sizes[index].set_xticks(_EXAMPLES, _EXAMPLES)
        for ax in (curves[index], sizes[index]):
            ax.set_title(_TITLES[index], fontsize="medium")
            ax.set_yscale("log" if index else "linear")
            ax.figure.legend(*ax.get_legend_handles_labels(), fontsize="small", loc=_LEGENDS[index])
    bands[0, 0].figure.legend(*bands[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    result.summary = "5-shot MSE " + ", ".join(
        f"{row.median:.3f} ({row.model})" for row in (rows[0][0], rows[0][5], rows[1][0])
    )
    return result
