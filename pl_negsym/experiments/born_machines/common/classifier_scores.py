"""Scores of a classifier that gives probabilities: how often it is right, and how well it knows that.

A classifier is *calibrated* if, of all the events to which it gives a probability p, a share p happens.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

BINS = 15  # of equal width, into which predicted probabilities are sorted


class Reliability(NamedTuple):
    """The points of a reliability diagram. Each tensor has an entry for each bin that holds any prediction.

    Attributes:
        share: The share of all predictions that fall into the bin.
        predicted: Their mean probability.
        observed: How often their events happened.
    """

    share: Tensor
    predicted: Tensor
    observed: Tensor

    @property
    def error(self) -> Tensor:
        """The expected calibration error: the mean gap between predicted probability and observed frequency."""
        gaps = (self.predicted - self.observed).abs()
        return (self.share * gaps).sum()


def reliability(probability: Tensor, happened: Tensor, bins: int = BINS) -> Reliability:
    """Sort predictions into bins, and find how often the predicted event happened in each.

    Args:
        probability: The probability (rows,) that was given to some event.
        happened: Whether it happened (rows,).
        bins: The number of bins.
    """
    bin_index = (probability * bins).long().clamp_max(bins - 1)
    counts = bin_index.bincount(minlength=bins)
    probability_sums = bin_index.bincount(weights=probability, minlength=bins)
    event_counts = bin_index.bincount(weights=happened.to(probability), minlength=bins)
    is_used = counts > 0
    return Reliability(
        share=counts[is_used] / len(probability),
        predicted=probability_sums[is_used] / counts[is_used],
        observed=event_counts[is_used] / counts[is_used],
    )


def top_class_reliability(probabilities: Tensor, labels: Tensor) -> Reliability:
    """The reliability of the claim that the likeliest class is right. The arguments are those of `class_scores`."""
    confidence, likeliest = probabilities.flatten(0, -2).max(1)
    return reliability(confidence, likeliest == labels.flatten())


def class_scores(probabilities: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """The accuracy, the log-loss and the calibration error of probabilities (..., classes) for class indices (...)."""
    probabilities = probabilities.flatten(0, -2)
    labels = labels.flatten()
    smallest = torch.finfo(probabilities.dtype).tiny  # keeps the logarithm finite
    log_probabilities = probabilities.clamp_min(smallest).log()
    return {
        "accuracy": (probabilities.argmax(1) == labels).double().mean(),
        "log-loss": functional.nll_loss(log_probabilities, labels),
        "calibration error": top_class_reliability(probabilities, labels).error,
    }
