"""Networks with a hidden layer in which every weight is binary: two moons, small digits, and ten-class MNIST."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from sklearn.datasets import load_digits, make_moons
from torch import Tensor, nn

from pl_negsym.bayes import BayesianNetwork, BinaryNetwork
from pl_negsym.data import Split, load_mnist
from pl_negsym.experiments.born_machines.common.bayes_binn import BayesBiNN, Settings
from pl_negsym.experiments.born_machines.common.classifier_scores import BINS, class_scores, top_class_reliability
from pl_negsym.experiments.born_machines.common.families import BORN, FAMILIES
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result
from pl_negsym.training import fit

_BAYES_BINN = "BayesBiNN"


class Problem(NamedTuple):
    """A data set, and how every learner is trained on it. All settings were chosen on validation rows.

    Attributes:
        data: The training and the test set, for a seed.
        hidden: The width of the hidden layer.
        dropout: The share of inputs that are dropped in training.
        baseline: BayesBiNN's own settings.
        model_options: For `BayesianNetwork`.
        fit_options: For `fit`.
    """

    title: str
    data: Callable[[int], tuple[Split, Split]]
    hidden: int
    dropout: float
    seeds: int
    baseline: Settings
    model_options: dict[str, Any]
    fit_options: dict[str, Any]


def moons(seed: int) -> tuple[Split, Split]:
    """200 points to train on and 1,000 to test on, standardised."""
    x, y = map(torch.as_tensor, make_moons(1200, noise=0.1, random_state=seed))
    x = ((x - x[:200].mean(0)) / x[:200].std(0)).float()
    return Split(x[:200], y[:200]), Split(x[200:], y[200:])


def small_digits(_seed: int) -> tuple[Split, Split]:
    """scikit-learn's 8x8 digits in [0, 1]. Every seed has the same 1,347 to train on and 450 to test on."""
    x, y = map(torch.as_tensor, load_digits(return_X_y=True))
    train, test = torch.randperm(len(x), generator=torch.Generator().manual_seed(0)).split(1347)
    return Split(x[train].float() / 16, y[train]), Split(x[test].float() / 16, y[test])


def _mnist(context: Context) -> tuple[Split, Split]:
    """As bits, less each pixel's mean. A quick run takes 4x4 images, which are bundled."""
    train, test = load_mnist(range(10), context.pick(28, 4), root=context.data)
    centre = train.x.mean(0)
    rows = slice(context.pick(None, 5000))
    return Split(train.x[rows] - centre, train.y[rows]), Split(test.x - centre, test.y)


def _problems(context: Context) -> list[Problem]:
    brief = context.pick({}, {"epochs": 10})
    mnist = _mnist(context)
    long_run = {"epochs": context.pick(45, 1), "batch_size": 256, "schedule": "cosine"}
    return [
        Problem("Two moons, 2-64-2", moons, 64, 0.0, 5, Settings(rate=1e-5), {}, brief),
        Problem("Small digits, 64-64-10", small_digits, 64, 0.0, 5, Settings(1e-4, wants_batch_norm=True), {}, brief),
        Problem("MNIST, 784-256-10", lambda _: mnist, 256, 0.2, 1, Settings(rate=1e-3), {"beta": 0.005}, long_run),
    ]


def train_bayes_binn(network: BinaryNetwork, train: Split, problem: Problem) -> BayesianNetwork:
    """With the batches and steps that the other learners get."""
    plan = BayesianNetwork(network).training_plan(len(train.y))
    batch_size = problem.fit_options.get("batch_size", plan.batch_size)
    steps_in_epoch = -(-len(train.y) // batch_size)
    epochs = problem.fit_options.get("epochs", plan.epochs_of(steps_in_epoch))
    learner = BayesBiNN(network, len(train.y), epochs * steps_in_epoch, problem.baseline)
    fit(learner, train, epochs=epochs, batch_size=batch_size, schedule="cosine", progress=False)
    return learner.posterior()


def _trained(learner: str, problem: Problem, train: Split) -> BayesianNetwork:
    hidden, output = nn.Linear(train.x.shape[1], problem.hidden), nn.Linear(problem.hidden, int(train.y.max()) + 1)
    has_norm = learner == _BAYES_BINN and problem.baseline.wants_batch_norm
    norm = nn.BatchNorm1d(problem.hidden) if has_norm else nn.Identity()
    module = nn.Sequential(nn.Dropout(problem.dropout), hidden, norm, nn.ReLU(), output)
    network = BinaryNetwork(module, nn.Linear, likelihood="categorical")  # a `BinaryMLP` with dropout
    if learner == _BAYES_BINN:
        return train_bayes_binn(network, train, problem)
    born = FAMILIES[learner](network.n_weights)
    model = BayesianNetwork(network, born, n_examples=len(train.y), **problem.model_options)
    fit(model, train, progress=False, **problem.fit_options)
    return model


def _one_run(learner: str, problem: Problem, seed: int) -> tuple[dict[str, Any], Tensor, Tensor]:
    """The scores, the test set's probabilities, and its labels."""
    train, test = problem.data(seed)
    torch.manual_seed(seed)
    start = time.perf_counter()
    model = _trained(learner, problem, train)
    seconds = time.perf_counter() - start
    probabilities = model(test.x)
    with torch.no_grad():
        alone = (model.to_module()(test.x).argmax(1) == test.y).double().mean()
    scores = class_scores(probabilities, test.y) | {"accuracy of the likeliest network": alone}
    return scores | {"seconds": round(seconds)}, probabilities, test.y


def run(context: Context) -> Result:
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
    axes = result.figure("deep-bnn", "Calibration on the test sets, pooled over seeds", columns=len(problems))
    summaries = []
    for problem, ax in zip(problems, axes, strict=True):
        lines = []
        for learner in [*FAMILIES, _BAYES_BINN]:
            runs = [_one_run(learner, problem, seed) for seed in context.seeds(problem.seeds)]
            scores, probabilities, labels = zip(*runs, strict=True)
            name = f"{problem.title}: {learner}"
            lines.append([learner, *(result.add(name, key, [own[key] for own in scores]) for key in scores[0])])
            curve = top_class_reliability(torch.cat(probabilities), torch.cat(labels))
            ax.plot(curve.predicted, curve.seen, marker=".", label=learner)
        result.table([problem.title, *(key.capitalize() for key in scores[0])], lines)
        summaries.append(f"{lines[0][1]} ({problem.title})")
        ax.plot([0, 1], [0, 1], color="grey", linestyle=":")
        ax.set(xlabel="confidence", ylabel="accuracy")
        ax.set_title(problem.title, fontsize="medium")
    axes[0].figure.legend(*axes[0].get_legend_handles_labels(), fontsize="small", loc="outside lower center", ncols=4)
    result.summary = f"accuracy of the {BORN}: " + ", ".join(summaries)
    return result
