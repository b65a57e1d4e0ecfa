"""Predictions of many weight vectors together."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from pl_negsym.nn.binary import BinaryNetwork, Features
from pl_negsym.tensors import check_values


class Prediction(NamedTuple):
    """The ensemble's mean and standard deviation, each ([tasks,] N, outputs).

    They are of the outputs for regression, without the likelihood's noise, and of probabilities for classes.
    """

    mean: Tensor
    std: Tensor


class Members(NamedTuple):
    """Some of an ensemble's weight vectors ([tasks,] K, n_weights), and the share ([tasks,] K) of each."""

    bits: Tensor
    shares: Tensor


def _check_finite(means: Tensor) -> None:
    if not means.isfinite().all():
        raise ValueError("The network's output is not finite. Look for NaN or infinity in x.")


def _root(variance: Tensor) -> Tensor:
    """A square root whose gradient at 0 is 0."""
    is_positive = variance > 0
    return torch.where(is_positive, variance, 1).sqrt() * is_positive


def moments(network: BinaryNetwork, features: Features, ensemble: Iterable[Members]) -> Prediction:
    """From an ensemble that comes in pieces, whose shares add up to 1."""
    axis = int(features.has_tasks)
    centre = None
    first = second = torch.zeros(())
    for bits, shares in ensemble:
        values = network.predicted(network.outputs(bits, features))
        shape = values.shape[:axis] + values.shape[axis + 1 :]
        values = values.flatten(axis + 1)
        if centre is None:  # moments about one member, so that the variance does not cancel
            centre = values[..., :1, :].detach()
        values = values - centre
        shares = shares[..., None, :].to(values)
        first = first + shares @ values
        second = second + shares @ values.square()
    assert centre is not None
    check_values(first, _check_finite)
    return Prediction((centre + first).view(shape), _root(second - first.square()).view(shape))
