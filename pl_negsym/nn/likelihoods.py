"""How a network's outputs become the probability of its targets."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from pl_negsym.engines.precision import in_double
from pl_negsym.training.losses import Loss

# A user's likelihood: from outputs (..., K, N, outputs) and targets (..., 1, N, ...) to logarithms (..., K, N).
LogLikelihood = Callable[[Tensor, Tensor], Tensor]


class Likelihood(ABC):
    """A model p(y | outputs) of the targets, and what follows from it for predictions and their scores.

    Outputs are (..., K, N, outputs) for K weight vectors and N examples, and targets are (..., 1, N, ...).

    Attributes:
        classifies: Whether the targets are labels.
    """

    classifies = False

    @abstractmethod
    def log_likelihood(self, outputs: Tensor, y: Tensor, axis: int, sigma: Tensor) -> Tensor:
        """log p(y | outputs), summed over the examples: (..., K).

        Args:
            outputs: The network's outputs.
            y: The targets.
            axis: The examples' axis. The sum covers the axes after it too.
            sigma: The standard deviation, which only the Gaussian uses.
        """

    def predicted(self, outputs: Tensor) -> Tensor:
        """The predictions that an ensemble averages: probabilities for a classifier, and otherwise the outputs."""
        return outputs

    def metrics(self) -> dict[str, Loss]:
        """The functions by which `fit` scores the ensemble's mean prediction."""
        return {"accuracy": self.accuracy} if self.classifies else {}

    def by_class(self, predicted: Tensor) -> Tensor:
        """A classifier's predictions with a last axis that has the probability of each class."""
        return predicted

    def from_classes(self, probabilities: Tensor) -> Tensor:
        """The inverse of `by_class`."""
        return probabilities

    def labels(self, y: Tensor) -> Tensor:
        """A classifier's targets as one list of class indices."""
        return y.flatten().long()

    def accuracy(self, predicted: Tensor, y: Tensor) -> Tensor:
        """The share of the examples whose likeliest class is their label."""
        likeliest = self.by_class(predicted).argmax(-1).flatten()
        return in_double(likeliest == self.labels(y)).mean()


class UserLikelihood(Likelihood):
    """The likelihood that a user's function gives."""

    def __init__(self, function: LogLikelihood) -> None:
        self._function = function

    def log_likelihood(self, outputs: Tensor, y: Tensor, axis: int, sigma: Tensor) -> Tensor:
        return self._function(outputs, y).flatten(axis).sum(-1)


def _flat_targets(y: Tensor, axis: int, wanted: torch.Size, name: str) -> Tensor:
    """`y` flattened from the examples' `axis` on, if it has as many targets there as the shape `wanted`."""
    if y.shape[axis:].numel() != wanted.numel():
        raise ValueError(
            f"The {name} likelihood needs targets of shape {tuple(wanted)} for each task, "
            f"but y has {tuple(y.shape[axis:])}."
        )
    return y.flatten(axis)


def _check_labels(y: Tensor, lowest: int, classes: int, name: str) -> None:
    """Raise unless `y` holds whole numbers from `lowest` to `classes - 1`."""
    wrong = (y < lowest) | (y >= classes) | (y != y.long())
    if wrong.any():
        raise ValueError(
            f"The {name} likelihood needs labels from 0 to {classes - 1}, but y includes "
            f"{y[wrong][0].item():g}. Number the classes from 0."
        )


class Gaussian(Likelihood):
    """For regression: each target is normal, with its output as the mean and `sigma` as the standard deviation."""

    def log_likelihood(self, outputs: Tensor, y: Tensor, axis: int, sigma: Tensor) -> Tensor:
        y = _flat_targets(y, axis, outputs.shape[axis:], "gaussian")
        squared_error = (outputs.flatten(axis) - y.to(outputs.dtype)).square().sum(-1)
        exponent = squared_error / (-2 * sigma.square())
        log_normaliser = (sigma * math.sqrt(2 * math.pi)).log()
        return exponent - y.shape[-1] * log_normaliser


class Bernoulli(Likelihood):
    """For two classes: each output is the logit of the label 1. The other label is 0 or -1."""

    classifies = True

    def log_likelihood(self, outputs: Tensor, y: Tensor, axis: int, sigma: Tensor) -> Tensor:
        y = _flat_targets(y, axis, outputs.shape[axis:], "bernoulli")
        _check_labels(y, lowest=-1, classes=2, name="bernoulli")
        signs = torch.where(y > 0, 1, -1).to(outputs)
        return functional.logsigmoid(outputs.flatten(axis) * signs).sum(-1)

    def predicted(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def by_class(self, predicted: Tensor) -> Tensor:
        return torch.stack([1 - predicted, predicted], -1)

    def from_classes(self, probabilities: Tensor) -> Tensor:
        return probabilities[..., 1]

    def labels(self, y: Tensor) -> Tensor:
        return (y.flatten() > 0).long()


def _check_logits(outputs: Tensor) -> None:
    if outputs.shape[-1] < 2:
        raise ValueError(
            "The categorical likelihood needs a logit for each class, but the network gives one for each example. "
            "Put the examples on the first axis of x, or for one logit use likelihood='bernoulli'."
        )


class Categorical(Likelihood):
    """For any number of classes: the outputs are a logit for each, and the targets are class indices."""

    classifies = True

    def log_likelihood(self, outputs: Tensor, y: Tensor, axis: int, sigma: Tensor) -> Tensor:
        _check_logits(outputs)
        y = _flat_targets(y, axis, outputs.shape[axis:-1], "categorical")
        _check_labels(y, lowest=0, classes=outputs.shape[-1], name="categorical")
        log_probabilities = outputs.log_softmax(-1).flatten(axis, -2)
        labels = y.long().expand(log_probabilities.shape[:-1])
        return log_probabilities.gather(-1, labels[..., None]).sum((-2, -1))

    def predicted(self, outputs: Tensor) -> Tensor:
        _check_logits(outputs)
        return outputs.softmax(-1)


_NAMED: dict[str, type[Likelihood]] = {"gaussian": Gaussian, "bernoulli": Bernoulli, "categorical": Categorical}


def find_likelihood(likelihood: str | LogLikelihood) -> Likelihood:
    """The likelihood that a name or a user's function stands for."""
    if callable(likelihood):
        return UserLikelihood(likelihood)
    if likelihood not in _NAMED:
        raise ValueError(f"likelihood must be one of {tuple(_NAMED)} or a function, not {likelihood!r}.")
    return _NAMED[likelihood]()
