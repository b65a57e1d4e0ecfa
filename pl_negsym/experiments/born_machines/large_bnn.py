"""A posterior over 784 binary weights: a linear classifier of MNIST's 3 and 6."""

import torch
from torch import Tensor
from torch.nn import functional

from pl_negsym.bayes import BayesianNetwork, BinaryMLP
from pl_negsym.data import load_mnist
from pl_negsym.experiments.born_machines.common.classifier_scores import reliability
from pl_negsym.experiments.born_machines.common.families import FAMILIES
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result
from pl_negsym.training import fit

_PIXELS, _BINS = 784, 10
_SCALE, _RATE = 0.5, 0.2  # chosen on a fifth of the training set


def _scores(probs: Tensor, positive: Tensor) -> dict[str, Tensor]:
    return {
        "accuracy": ((probs > 0.5) == positive).double().mean(),
        "log-loss": functional.binary_cross_entropy(probs, positive.to(probs)),
        "calibration error": reliability(probs, positive, _BINS).error,
    }


def run(context: Context) -> Result:
    context.require_own_device()
    train, test = load_mnist((3, 6), root=context.data)
    centre = train.x.mean(0)
    train, test = (split._replace(x=split.x - centre) for split in (train, test))
    result, lines, epochs = Result("A posterior over 784 binary weights"), [], context.pick(25, 1)
    result.text(
        f"A linear classifier of 3 against 6, on centred pixels with weights of +-{_SCALE}, trained for {epochs} "
        "epochs by the trapezoid gradient, in blocks of 4. Scores are of the ensemble's mean on all "
        f"{len(test.y)} test images; the calibration error is the expected one over {_BINS} bins."
    )
    curves, calibration = result.figure("large-bnn", "Free energy, and calibration pooled over seeds", columns=2)
    for name, family in FAMILIES.items():
        predictions, losses = [], []
        for seed in context.seeds(3):
            torch.manual_seed(seed)
            network = BinaryMLP([_PIXELS, 1], scale=_SCALE, likelihood="bernoulli")
            model = BayesianNetwork(network, family(_PIXELS), n_examples=len(train.y))
            history = fit(model, train, epochs=epochs, batch_size=512, lr=_RATE, schedule="cosine", progress=False)
            predictions.append(model(test.x)[:, 0].clamp(0, 1))
            losses.append(history["loss"])
        scores = [_scores(probs, test.y > 0) for probs in predictions]
        rows = [result.add(name, metric, [score[metric] for score in scores]) for metric in scores[0]]
        lines.append([name, *rows, result.add(name, "free energy an example", [loss[-1] for loss in losses])])
        curves.plot(range(1, epochs + 1), torch.tensor(losses).quantile(0.5, 0), label=name)
        calibration.plot(*reliability(torch.cat(predictions), (test.y > 0).repeat(len(scores)), _BINS)[1:], marker="o")
    result.table(["Posterior", "Accuracy", "Log-loss", "Calibration error", "Free energy an example"], lines)
    curves.set(xlabel="epoch", ylabel="free energy an example (nats)", yscale="log")
    curves.legend(fontsize="small")
    calibration.plot([0, 1], [0, 1], color="grey", linestyle=":", label="perfect calibration")
    calibration.set(xlabel="predicted probability of a 3", ylabel="share that are a 3")
    calibration.legend(fontsize="small")
    result.summary = "accuracy " + ", ".join(f"{line[1]} ({line[0]})" for line in lines)
    return result
