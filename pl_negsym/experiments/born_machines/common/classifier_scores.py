"""How well a classifier's confidence matches its accuracy."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

BINS = 15


class Reliability(NamedTuple):
    """For each occupied bin of predicted probability: its share of the rows, mean prediction, and frequency."""

    share: Tensor
    predicted: Tensor
    seen: Tensor

    @property
    def error(self) -> Tensor:
        """The expected calibration error."""
        return (self.share * (self.predicted - self.seen).abs()).sum()


def reliability(probability: Tensor, happened: Tensor, bins: int = BINS) -> Reliability:
    """From the probability (rows,) given to some event, and whether it happened."""
    bin_of = (probability * bins).long().clamp_max(bins - 1)
    counts = bin_of.bincount(minlength=bins)
    predicted = bin_of.bincount(probability, bins)
    seen = bin_of.bincount(happened.to(probability), bins)
    used = counts > 0
    return Reliability(counts[used] / len(probability), predicted[used] / counts[used], seen[used] / counts[used])


def top_class_reliability(probabilities: Tensor, labels: Tensor) -> Reliability:
    confidence, guess = probabilities.flatten(0, -2).max(1)
    return reliability(confidence, guess == labels.flatten())


def class_scores(probabilities: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """From probabilities (..., classes) and class indices (...)."""
    rows, labels = probabilities.flatten(0, -2), labels.flatten()
    return {
        "accuracy": (rows.argmax(1) == labels).double().mean(),
        "log-loss": functional.nll_loss(rows.clamp_min(torch.finfo(rows.dtype).tiny).log(), labels),
        "calibration error": top_class_reliability(rows, labels).error,
    }
