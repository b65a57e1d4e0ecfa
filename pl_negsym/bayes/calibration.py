"""Temperature scaling: one power on the ensemble's class probabilities, so that its confidence is its accuracy."""

import math

import torch
from torch import Tensor

_POWERS = torch.logspace(-1, 1, 101, dtype=torch.float64)  # those that are tried, from 0.1 to 10
# The power's logarithm has a normal prior with this standard deviation. Without one, a few examples that are all right
# would call for certainty.
_LOG_POWER_SPREAD = math.log(2)


def _log_sharpened(probabilities: Tensor, power: Tensor) -> Tensor:
    tiny = torch.finfo(probabilities.dtype).tiny
    log_probabilities = probabilities.clamp_min(tiny).log()
    return (log_probabilities * power).log_softmax(-1)


def sharpened(probabilities: Tensor, power: Tensor) -> Tensor:
    """Probabilities (..., classes) raised to `power`, and made to add up to 1 again."""
    return _log_sharpened(probabilities, power).exp()


def best_power(probabilities: Tensor, labels: Tensor) -> float:
    """The likeliest power, given probabilities (rows, classes) and labels (rows,) of examples not trained on."""
    probabilities = probabilities.cpu().double()
    labels = labels.cpu().long()[:, None]
    log_likelihoods = [_log_sharpened(probabilities, power).gather(1, labels).sum() for power in _POWERS]
    log_priors = -(_POWERS.log() / _LOG_POWER_SPREAD).square() / 2
    log_posteriors = torch.stack(log_likelihoods) + log_priors
    return _POWERS[log_posteriors.argmax()].item()
