"""Predictions of many weight vectors together."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from pl_negsym.nn.binary import BinaryNetwork, Features
from pl_negsym.tensors import check_values


class Prediction(NamedTuple):
    """What an ensemble of networks, with weights from the posterior, predicts for N examples.

    For regression these are moments of the outputs, without the likelihood's noise. For a classifier they are moments
    of the probabilities.

    Attributes:
        mean: The mean over the ensemble, ([tasks,] N, outputs).
        std: The standard deviation over the ensemble, in the same shape.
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


def _safe_sqrt(variance: Tensor) -> Tensor:
    """A square root whose gradient at 0 is 0."""
    is_positive = variance > 0
    return torch.where(is_positive, variance, 1).sqrt() * is_positive


def moments(network: BinaryNetwork, features: Features, ensemble: Iterable[Members]) -> Prediction:
    """The mean and standard deviation of a network's predictions, over an ensemble that comes in pieces.

    The shares of all the pieces add up to 1.
    """
    member_axis = 1 if features.has_tasks else 0
    centre = None
    first_moment = torch.zeros(())
    second_moment = torch.zeros(())
    for bits, shares in ensemble:
        values = network.predicted(network.outputs(bits, features))
        shape = values.shape[:member_axis] + values.shape[member_axis + 1 :]
        values = values.flatten(member_axis + 1)
        if centre is None:  # moments about one member, so that the variance is not a difference of large numbers
            centre = values[..., :1, :].detach()
        offsets = values - centre
        shares = shares[..., None, :].to(offsets)
        first_moment = first_moment + shares @ offsets
        second_moment = second_moment + shares @ offsets.square()
    assert centre is not None
    check_values(first_moment, _check_finite)
    mean = (centre + first_moment).view(shape)
    variance = second_moment - first_moment.square()
    return Prediction(mean, _safe_sqrt(variance).view(shape))
