"""The two ways in which the first paper's models are trained and scored."""

import functools
import math
from typing import Any

import torch
from torch import nn

from pl_negsym.data import Digits, Split, load_mnist
from pl_negsym.experiments.runner.context import Context
from pl_negsym.nn.baselines import baseline
from pl_negsym.nn.qnn import QNN
from pl_negsym.randomness import current_generator
from pl_negsym.training import History, Logistic, evaluate, fit

LAYERS = {"Q1": "XX-ZZ", "Q2": "XX-ZZ-XX", "Q3": "XX-ZZ-XX-ZZ", "Q4": "ZZ-XX", "Q5": "ZZ-XX-ZZ"}

AUTHORS = (
    "**The authors' protocol**: their 3649 training images, batches of 32, Adam at 1e-3, and the best of 10 epochs "
    "on their 890 test images. A QNN has their uniform initial angles and the hinge loss; the rate applies to angles "
    "in units of pi, and is 2e-3 for Q3 and Q5. A classical model has the logistic loss."
)
SOUND = (
    "**The sound protocol**: no training image is filtered out, a tenth of them is held out to choose the epoch, "
    "and the test images are scored once. Batches of 128, AdamW with a cosine schedule, and the logistic loss, "
    "on a scaled output for a QNN. At 28x28 a random quarter of the pixels is blanked in each training step."
)


@functools.cache
def mnist(folder: str | None, size: int = 4, digits: tuple[int, int] = (3, 6), *, filtered: bool = False) -> Digits:
    return load_mnist(digits, size, drop_contradictory=filtered, root=folder)


def build(name: str, context: Context, seed: int, width: int = 16, **options: Any) -> nn.Module:
    """Q1 to Q5 on the run's backend, or a classical baseline, with this seed's initial weights."""
    torch.manual_seed(seed)
    return QNN(width, 1, LAYERS[name], backend=context.backend, **options) if name in LAYERS else baseline(name, width)


def accuracy(model: nn.Module, split: Split) -> float:
    return evaluate(model, split)["accuracy"]


def same_predictions(model: nn.Module, split: Split) -> float:
    """The share of images that get the same class as their negation."""
    with torch.no_grad():
        return ((model(split.x) > 0) == (model(split.negated().x) > 0)).double().mean().item()


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def train_as_authors(model: nn.Module, data: Digits, context: Context, seed: int) -> History:
    """Leaves the model at its best epoch on the test set. The history also follows the negated test set."""
    loss, lr, eps = "logistic", 1e-3, 1e-7
    if isinstance(model, QNN):  # their weights are exponents t on [0, 2 pi), and the angle is pi t
        nn.init.uniform_(model.weights, 0, 2 * math.pi**2)
        loss, lr, eps = "hinge", math.pi * lr * (2 if model.layers.count("ZZ") > 1 else 1), eps / math.pi
    return fit(
        model,
        data.train,
        loss,
        validation={"test": data.test, "negated": data.test.negated()},
        monitor="test_accuracy",
        epochs=context.pick(10, 1),
        lr=lr,
        optimizer=functools.partial(torch.optim.Adam, eps=eps, fused=True),
        seed=seed,
        progress=False,
    )


class _BlankPixels(nn.Module):
    """In training, set a random share of the pixels to 0. Unlike dropout's, the result is still bits."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return x
        return x & (torch.rand(x.shape[-1], generator=current_generator()) >= self.share)


def train_soundly(model: nn.Module, train: Split, epochs: int, seed: int, *, progress: bool = False) -> History:
    """Our recipe. Its settings were chosen on held-out training images of 3 and 6, at 4x4 and at 28x28.

    Regularisation helps where there are many pixels, and fades to almost none at 4x4.
    """
    wide = train.x.shape[1] / 784
    loss, lr, decay = Logistic(), 0.01, 0.01
    if isinstance(model, QNN):
        loss, lr, decay = Logistic(10 + 30 * wide), model.suggested_lr, wide**2
    train, validation = Split(train.x.bool(), train.y).hold_out(0.1, seed)
    return fit(
        nn.Sequential(_BlankPixels(wide**2 / 4), model),
        train,
        loss,
        validation=validation,
        epochs=epochs,
        batch_size=128,
        lr=lr,
        optimizer=functools.partial(torch.optim.AdamW, weight_decay=decay, fused=True),
        schedule="cosine",
        seed=seed,
        progress=progress,
    )


def authors_runs(name: str, context: Context, seeds: int) -> list[tuple[nn.Module, History]]:
    """A model trained by the authors' protocol for each seed, with its history."""
    models = ((seed, build(name, context, seed)) for seed in context.seeds(seeds))
    data = mnist(context.data, filtered=True)
    return [(model, train_as_authors(model, data, context, seed)) for seed, model in models]


def sound_runs(name: str, context: Context, seeds: int, train: Split, **options: Any) -> list[nn.Module]:
    """A model trained by the sound protocol for each seed. Every model of a width gets the same epochs."""
    width, models = train.x.shape[1], []
    for seed in context.seeds(seeds):
        models.append(build(name, context, seed, width, **options))
        train_soundly(models[-1], train, context.pick(8 if width <= 16 else 20, 1), seed)
    return models


def negation_task(split: Split) -> Split:
    """Table 5's task: each image, labelled +1, and its negation, labelled -1."""
    ones = torch.ones_like(split.y)
    return Split(torch.cat([split.x, split.negated().x]), torch.cat([ones, -ones]))
