"""A posterior over 784 binary weights: a linear classifier of MNIST's 3 and 6."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from pl_negsym.bayes import BayesianNetwork, BinaryMLP
from pl_negsym.data import Digits, Split, load_mnist
from pl_negsym.experiments.born_machines.common.classifier_scores import reliability
from pl_negsym.experiments.born_machines.common.families import FAMILIES, Family
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Line, Result
from pl_negsym.training import fit

_SEEDS = 3
_PIXELS = 784
_EPOCHS = 25
_BATCH = 512
_CALIBRATION_BINS = 10
# These two were chosen on a fifth of the training set.
_WEIGHT_SIZE = 0.5
_RATE = 0.2


class _Run(NamedTuple):
    """One seed's probability of a 3 for each test image, and its free energy per example in each epoch."""

    probabilities: Tensor
    free_energies: list[float]


def binary_scores(probabilities: Tensor, is_positive: Tensor) -> dict[str, Tensor]:
    """The accuracy, the log-loss and the calibration error of the probabilities (rows,) of the positive class."""
    is_right = (probabilities > 0.5) == is_positive
    return {
        "accuracy": is_right.double().mean(),
        "log-loss": functional.binary_cross_entropy(probabilities, is_positive.to(probabilities)),
        "calibration error": reliability(probabilities, is_positive, _CALIBRATION_BINS).error,
    }


def _centred_images(context: Context) -> Digits:
    """3 and 6 as bits, less each pixel's mean over the training set."""
    train, test = load_mnist((3, 6), root=context.data)
    centre = train.x.mean(0)
    return Digits(Split(train.x - centre, train.y), Split(test.x - centre, test.y))


def _train_and_predict(family: Family, data: Digits, epochs: int, seed: int) -> _Run:
    torch.manual_seed(seed)
    network = BinaryMLP([_PIXELS, 1], scale=_WEIGHT_SIZE, likelihood="bernoulli")
    model = BayesianNetwork(network, family(_PIXELS), n_examples=len(data.train.y))
    history = fit(model, data.train, epochs=epochs, batch_size=_BATCH, lr=_RATE, schedule="cosine", progress=False)
    probabilities = model(data.test.x)[:, 0].clamp(0, 1)
    return _Run(probabilities, history["loss"])


def _plot(result: Result, runs_by_family: dict[str, list[_Run]], is_three: Tensor) -> None:
    training, calibration = result.panels("large-bnn", "Free energy, and calibration pooled over seeds", columns=2)
    for name, runs in runs_by_family.items():
        free_energies = torch.tensor([one.free_energies for one in runs])  # (seeds, epochs)
        epochs = range(1, free_energies.shape[1] + 1)
        training.plot(epochs, free_energies.quantile(0.5, dim=0), label=name)

        pooled_probabilities = torch.cat([one.probabilities for one in runs])
        curve = reliability(pooled_probabilities, is_three.repeat(len(runs)), _CALIBRATION_BINS)
        calibration.plot(curve.predicted, curve.observed, marker="o")
    training.set(xlabel="epoch", ylabel="free energy an example (nats)", yscale="log")
    training.legend(fontsize="small")
    calibration.plot([0, 1], [0, 1], color="grey", linestyle=":", label="perfect calibration")
    calibration.set(xlabel="predicted probability of a 3", ylabel="share that are a 3")
    calibration.legend(fontsize="small")


def run(context: Context) -> Result:
    """Train each family of posterior, and score its ensemble on the test set."""
    context.require_own_device()
    data = _centred_images(context)
    is_three = data.test.y > 0
    epochs = context.pick(_EPOCHS, quick=1)
    runs_by_family = {}
    for name, family in FAMILIES.items():
        runs_by_family[name] = [_train_and_predict(family, data, epochs, seed) for seed in context.seeds(_SEEDS)]

    result = Result("A posterior over 784 binary weights")
    result.text(
        f"A linear classifier of 3 against 6, on centred pixels with weights of +-{_WEIGHT_SIZE}, trained for {epochs} "
        "epochs by the trapezoid gradient, in blocks of 4. Scores are of the ensemble's mean on all "
        f"{len(is_three)} test images; the calibration error is the expected one over {_CALIBRATION_BINS} bins."
    )
    _plot(result, runs_by_family, is_three)

    lines: list[Line] = []
    summaries = []
    for name, runs in runs_by_family.items():
        scores = result.add_scores(name, [binary_scores(one.probabilities, is_three) for one in runs])
        final_free_energy = result.add(name, "free energy an example", [one.free_energies[-1] for one in runs])
        lines.append([name, *scores.values(), final_free_energy])
        summaries.append(f"{scores['accuracy']} ({name})")
    result.table(["Posterior", "Accuracy", "Log-loss", "Calibration error", "Free energy an example"], lines)
    result.summary = f"accuracy {', '.join(summaries)}"
    return result
