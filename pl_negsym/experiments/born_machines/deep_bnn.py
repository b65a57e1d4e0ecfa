"""Networks with a hidden layer in which every weight is binary: two moons, small digits, and ten-class MNIST."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from matplotlib.axes import Axes
from sklearn.datasets import load_digits, make_moons
from torch import Tensor, nn

from pl_negsym.bayes import BayesianNetwork, BinaryNetwork
from pl_negsym.data import Split, load_mnist
from pl_negsym.experiments.born_machines.common import bayes_binn
from pl_negsym.experiments.born_machines.common.classifier_scores import BINS, class_scores, top_class_reliability
from pl_negsym.experiments.born_machines.common.families import BORN, FAMILIES, Family
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Line, Result, Row, Value, figure_legend
from pl_negsym.training import fit

_BAYES_BINN = "BayesBiNN"
_LEARNERS = [*FAMILIES, _BAYES_BINN]

_MOONS_TRAINING_POINTS = 200
_MOONS_TEST_POINTS = 1000
_SMALL_DIGITS_TRAINING_IMAGES = 1347  # three quarters of them
_SMALL_DIGITS_LARGEST_PIXEL = 16


@dataclass(frozen=True, kw_only=True)
class _Problem:
    """A data set, and how every learner is trained on it. All settings were chosen on validation rows.

    Attributes:
        title: The heading of its table and its panel.
        data: Gives the training and the test set, for a seed.
        seeds: The number of seeds in a full run.
        hidden: The width of the hidden layer.
        dropout: The share of inputs that are dropped in training.
        bayes_binn_settings: What only BayesBiNN takes.
        beta: The weight of the KL term. Here and below, `None` leaves the choice to `BayesianNetwork`.
        epochs: As for `fit`.
        batch_size: As for `fit`.
        schedule: As for `fit`.
    """

    title: str
    data: Callable[[int], tuple[Split, Split]]
    seeds: int
    hidden: int
    dropout: float = 0.0
    bayes_binn_settings: bayes_binn.Settings
    beta: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    schedule: str | None = None


class _Run(NamedTuple):
    """One seed's scores, and the probabilities (rows, classes) and labels (rows,) of its test set."""

    scores: dict[str, Value]
    probabilities: Tensor
    labels: Tensor


def moons(seed: int) -> tuple[Split, Split]:
    """scikit-learn's two moons, standardised: 200 points to train on and 1,000 to test on."""
    points, labels = make_moons(_MOONS_TRAINING_POINTS + _MOONS_TEST_POINTS, noise=0.1, random_state=seed)
    x = torch.as_tensor(points)
    y = torch.as_tensor(labels)
    train = slice(None, _MOONS_TRAINING_POINTS)
    test = slice(_MOONS_TRAINING_POINTS, None)
    standardised = ((x - x[train].mean(0)) / x[train].std(0)).float()
    return Split(standardised[train], y[train]), Split(standardised[test], y[test])


def small_digits(_seed: int) -> tuple[Split, Split]:
    """scikit-learn's 8x8 digits in [0, 1]. Every seed has the same 1,347 to train on and 450 to test on."""
    images, labels = load_digits(return_X_y=True)
    x = torch.as_tensor(images).float() / _SMALL_DIGITS_LARGEST_PIXEL
    every_row = Split(x, torch.as_tensor(labels))
    shuffled = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
    train_rows = shuffled[:_SMALL_DIGITS_TRAINING_IMAGES]
    test_rows = shuffled[_SMALL_DIGITS_TRAINING_IMAGES:]
    return every_row.select(train_rows), every_row.select(test_rows)


def _centred_mnist(context: Context) -> tuple[Split, Split]:
    """All ten digits as bits, less each pixel's mean. A quick run takes some of the 4x4 images, which are bundled."""
    train, test = load_mnist(range(10), context.pick(28, quick=4), root=context.data)
    centre = train.x.mean(0)
    rows = slice(context.pick(None, quick=5000))
    return Split(train.x[rows] - centre, train.y[rows]), Split(test.x - centre, test.y)


def _problems(context: Context) -> list[_Problem]:
    small_problem_epochs = context.pick(None, quick=10)
    mnist = _centred_mnist(context)
    return [
        _Problem(
            title="Two moons, 2-64-2",
            data=moons,
            seeds=5,
            hidden=64,
            bayes_binn_settings=bayes_binn.Settings(rate=1e-5),
            epochs=small_problem_epochs,
        ),
        _Problem(
            title="Small digits, 64-64-10",
            data=small_digits,
            seeds=5,
            hidden=64,
            bayes_binn_settings=bayes_binn.Settings(rate=1e-4, wants_batch_norm=True),
            epochs=small_problem_epochs,
        ),
        _Problem(
            title="MNIST, 784-256-10",
            data=lambda _seed: mnist,
            seeds=1,
            hidden=256,
            dropout=0.2,
            bayes_binn_settings=bayes_binn.Settings(rate=1e-3),
            beta=0.005,
            epochs=context.pick(45, quick=1),
            batch_size=256,
            schedule="cosine",
        ),
    ]


def _network(problem: _Problem, train: Split, *, batch_norm: bool = False) -> BinaryNetwork:
    """What `BinaryMLP` would build, but with dropout on the inputs and perhaps a batch norm."""
    n_features = train.x.shape[1]
    n_classes = int(train.y.max()) + 1
    module = nn.Sequential(
        nn.Dropout(problem.dropout),
        nn.Linear(n_features, problem.hidden),
        nn.BatchNorm1d(problem.hidden) if batch_norm else nn.Identity(),
        nn.ReLU(),
        nn.Linear(problem.hidden, n_classes),
    )
    return BinaryNetwork(module, nn.Linear, likelihood="categorical")


def _train_posterior(family: Family, problem: _Problem, train: Split) -> BayesianNetwork:
    network = _network(problem, train)
    model = BayesianNetwork(network, family(network.n_weights), n_examples=len(train.y), beta=problem.beta)
    fit(
        model,
        train,
        epochs=problem.epochs,
        batch_size=problem.batch_size or "auto",
        schedule=problem.schedule,
        progress=False,
    )
    return model


def _train_bayes_binn(problem: _Problem, train: Split) -> BayesianNetwork:
    """Train BayesBiNN with the batches and the steps that the other learners get."""
    settings = problem.bayes_binn_settings
    network = _network(problem, train, batch_norm=settings.wants_batch_norm)
    n_examples = len(train.y)
    usual_plan = BayesianNetwork(network).training_plan(n_examples)
    batch_size = problem.batch_size or usual_plan.batch_size
    steps_per_epoch = math.ceil(n_examples / batch_size)
    epochs = problem.epochs or usual_plan.epochs_of(steps_per_epoch)
    model = bayes_binn.BayesBiNN(network, n_examples, epochs * steps_per_epoch, settings)
    fit(model, train, epochs=epochs, batch_size=batch_size, schedule="cosine", progress=False)
    return model.posterior()


def _train_and_score(learner: str, problem: _Problem, seed: int) -> _Run:
    train, test = problem.data(seed)
    torch.manual_seed(seed)
    start = time.perf_counter()
    if learner == _BAYES_BINN:
        model = _train_bayes_binn(problem, train)
    else:
        model = _train_posterior(FAMILIES[learner], problem, train)
    seconds = time.perf_counter() - start

    probabilities = model(test.x)
    with torch.no_grad():
        likeliest_network = model.to_module()
        is_right_alone = likeliest_network(test.x).argmax(1) == test.y
    scores: dict[str, Value] = {
        **class_scores(probabilities, test.y),
        "accuracy of the likeliest network": is_right_alone.double().mean(),
        "seconds": round(seconds),
    }
    return _Run(scores, probabilities, test.y)


def _draw_calibration(ax: Axes, learner: str, runs: Sequence[_Run]) -> None:
    probabilities = torch.cat([one.probabilities for one in runs])
    labels = torch.cat([one.labels for one in runs])
    curve = top_class_reliability(probabilities, labels)
    ax.plot(curve.predicted, curve.observed, marker=".", label=learner)


def _compare_learners(result: Result, context: Context, problem: _Problem, ax: Axes) -> Row:
    """Add one problem's table, and draw its panel. Returns the Born machine's accuracy."""
    rows = {}
    lines: list[Line] = []
    for learner in _LEARNERS:
        runs = [_train_and_score(learner, problem, seed) for seed in context.seeds(problem.seeds)]
        rows[learner] = result.add_scores(f"{problem.title}: {learner}", [one.scores for one in runs])
        lines.append([learner, *rows[learner].values()])
        _draw_calibration(ax, learner, runs)
    metrics = list(rows[BORN])
    result.table([problem.title, *map(str.capitalize, metrics)], lines)
    ax.plot([0, 1], [0, 1], color="grey", linestyle=":")  # perfect calibration
    ax.set(xlabel="confidence", ylabel="accuracy")
    ax.set_title(problem.title, fontsize="medium")
    return rows[BORN]["accuracy"]


def run(context: Context) -> Result:
    """Compare the families of posterior and BayesBiNN on each problem."""
    context.require_own_device()
    result = Result("Deep binary networks")
    result.text(
        "Every weight is binary, with real biases and a learned scale for each layer. The two small problems take the "
        "default settings, whose time includes calibration on a second run. MNIST is in bits, with dropout of 0.2 on "
        "them. Each learner gets the same network, batches and steps, except that BayesBiNN is not calibrated, and on "
        "the small digits needs a batch norm. Scores are of the ensemble's mean on the test set, and the calibration "
        f"error is the expected one over {BINS} bins."
    )
    problems = _problems(context)
    panels = result.panels("deep-bnn", "Calibration on the test sets, pooled over seeds", columns=len(problems))
    summaries = []
    for problem, ax in zip(problems, panels, strict=True):
        born_accuracy = _compare_learners(result, context, problem, ax)
        summaries.append(f"{born_accuracy} ({problem.title})")
    figure_legend(panels[0], "outside lower center", columns=len(_LEARNERS), small=True)
    result.summary = f"accuracy of the {BORN}: {', '.join(summaries)}"
    return result
