"""How a network's outputs become the probability of its targets."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from pl_negsym.engines.precision import in_double
from pl_negsym.training.losses import Loss

LogLikelihood = Callable[[Tensor, Tensor], Tensor]


class Likelihood:
    """A user's own function, and the base of ours.

    Outputs are (..., K, N, outputs) for K weight vectors and N examples, and targets are (..., 1, N, ...).
    """

    classifies = False

    def __init__(self, function: LogLikelihood | None = None) -> None:
        self._function = function

    def summed(self, outputs: Tensor, y: Tensor, axis: int, sigma: Tensor) -> Tensor:
        """Log-likelihoods (..., K), summed over the examples' `axis` and those after it."""
        assert self._function is not None
        return self._function(outputs, y).flatten(axis).sum(-1)

    def predicted(self, outputs: Tensor) -> Tensor:
        """What an ensemble averages."""
        return outputs

    def metrics(self) -> dict[str, Loss]:
        """What `fit` scores the ensemble's mean by."""
        return {"accuracy": self.accuracy} if self.classifies else {}

    def by_class(self, predicted: Tensor) -> Tensor:
        """A classifier's predictions with a last axis for the classes."""
        return predicted

    def from_classes(self, probabilities: Tensor) -> Tensor:
        """The inverse of `by_class`."""
        return probabilities

    def labels(self, y: Tensor) -> Tensor:
        """A classifier's targets as one list of class indices."""
        return y.flatten().long()

    def accuracy(self, predicted: Tensor, y: Tensor) -> Tensor:
        return in_double(self.by_class(predicted).argmax(-1).flatten() == self.labels(y)).mean()


def _flat_targets(y: Tensor, axis: int, wanted: torch.Size, name: str) -> Tensor:
    if y.shape[axis:].numel() != wanted.numel():
        raise ValueError(
            f"The {name} likelihood needs targets of shape {tuple(wanted)} for each task, "
            f"but y has {tuple(y.shape[axis:])}."
        )
    return y.flatten(axis)


def _check_labels(y: Tensor, lowest: int, classes: int, name: str) -> None:
    wrong = (y < lowest) | (y >= classes) | (y != y.long())
    if wrong.any():
        raise ValueError(
            f"The {name} likelihood needs labels from 0 to {classes - 1}, but y includes "
            f"{y[wrong][0].item():g}. Number the classes from 0."
        )


class Gaussian(Likelihood):
    def summed(self, outputs: Tensor, y: Tensor, axis: int, sigma: Tensor) -> Tensor:
        y = _flat_targets(y, axis, outputs.shape[axis:], "gaussian")
        squares = (outputs.flatten(axis) - y.to(outputs.dtype)).square().sum(-1)
        return squares / (-2 * sigma.square()) - y.shape[-1] * (sigma * math.sqrt(2 * math.pi)).log()


class Bernoulli(Likelihood):
    classifies = True

    def summed(self, outputs: Tensor, y: Tensor, axis: int, sigma: Tensor) -> Tensor:
        y = _flat_targets(y, axis, outputs.shape[axis:], "bernoulli")
        _check_labels(y, -1, 2, "bernoulli")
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
    classifies = True

    def summed(self, outputs: Tensor, y: Tensor, axis: int, sigma: Tensor) -> Tensor:
        _check_logits(outputs)
        y = _flat_targets(y, axis, outputs.shape[axis:-1], "categorical")
        _check_labels(y, 0, outputs.shape[-1], "categorical")
        logs = outputs.log_softmax(-1).flatten(axis, -2)
        return logs.gather(-1, y.long().expand(logs.shape[:-1])[..., None]).sum((-2, -1))

    def predicted(self, outputs: Tensor) -> Tensor:
        _check_logits(outputs)
        return outputs.softmax(-1)


_NAMED = {"gaussian": Gaussian, "bernoulli": Bernoulli, "categorical": Categorical}


def find_likelihood(likelihood: str | LogLikelihood) -> Likelihood:
    if callable(likelihood):
        return Likelihood(likelihood)
    if likelihood not in _NAMED:
        raise ValueError(f"likelihood must be one of {tuple(_NAMED)} or a function, not {likelihood!r}.")
    return _NAMED[likelihood]()
