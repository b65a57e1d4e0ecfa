"""A network's negative log-likelihood on some examples, as a cost of its bits."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pl_negsym.bayes.demand import Demand, NumberCounter
from pl_negsym.engines.limits import by_rows, can_branch
from pl_negsym.nn.binary import BinaryNetwork, Features, check_examples
from pl_negsym.randomness import seeded
from pl_negsym.training.modes import evaluation_mode

_TRIAL_ROWS = 16
_BATCH_NORM_SAMPLES = 4  # its statistics then hold three quarters of the variance between samples
_NUMBERS_A_WEIGHT = 4  # to draw it, and to turn it from a bit into a weight


class _Trial(NamedTuple):
    """What one pass through a network has shown."""

    numbers_an_example: int
    is_smooth: bool | None


# By the shape of an example, and whether the pass went on through the likelihood.
_trials: weakref.WeakKeyDictionary[BinaryNetwork, dict[Any, _Trial]] = weakref.WeakKeyDictionary()


def _is_smooth(network: BinaryNetwork, value_of: Callable[[Tensor], Tensor], bits: Tensor, value: Tensor) -> bool:
    """Whether each binary parameter that changes the value also gets a gradient from it."""
    gradient = torch.zeros_like(bits)
    if value.requires_grad:
        (gradient,) = torch.autograd.grad(value, bits, materialize_grads=True)
    start = 0
    for shape in network.shapes.values():
        own = slice(start, start + shape.numel())
        start = own.stop
        if not gradient[:, own].any():
            other = bits.detach().clone()
            other[:, own] = 1 - other[:, own]
            if value_of(other) != value:
                return False
    return True


@torch.inference_mode(False)
def _try(network: BinaryNetwork, features: Features, y: Tensor | None) -> _Trial:
    """Run the network on random bits and a few examples of the first task. Nothing in it changes."""

    def few(rows: Tensor) -> Tensor:
        return (rows[0] if features.has_tasks else rows)[:_TRIAL_ROWS].detach().clone()

    examples = Features(few(features.values), features.n_layers, has_tasks=False)

    def value_of(bits: Tensor) -> Tensor:
        outputs = network.outputs(bits, examples)
        return (outputs if y is None else network.log_likelihood_of(outputs, few(y), has_tasks=False)).sum()

    with evaluation_mode(network), seeded(0), torch.enable_grad():
        bits = torch.randint(2, (1, network.n_weights)).to(network.like).requires_grad_()
        with NumberCounter(lambda result: result.requires_grad) as counter:
            value = value_of(bits)
        is_smooth = y is not None and _is_smooth(network, value_of, bits, value)
    activations = max(0, counter.total - 2 * network.n_weights)  # making the weights takes two results of their size
    return _Trial(1 + activations // max(1, len(examples.values)), is_smooth)


def demand_on(network: BinaryNetwork, features: Features, y: Tensor | None = None) -> Demand:
    """What one weight vector asks for on one task's examples."""
    rows, *shape = features.values.shape[features.has_tasks :]
    trials = _trials.setdefault(network, {})
    key = (*shape, y is None)
    if key not in trials and can_branch():
        trials[key] = _try(network, features, y)
    trial = trials.get(key, _Trial(network.n_weights, is_smooth=None))  # under `torch.func`, none can be made
    numbers = rows * trial.numbers_an_example + _NUMBERS_A_WEIGHT * network.n_weights
    return Demand(numbers, trial.is_smooth, _BATCH_NORM_SAMPLES if network.pools_samples(features) else 1)


def bytes_a_sample(features: Features, demand: Demand) -> int:
    """For all tasks."""
    tasks = len(features.values) if features.has_tasks else 1
    return tasks * demand.numbers * torch.float32.itemsize


class NetworkCost:
    """-factor * log p(y | x, bits) for bits ([T,] K, n_weights). Layers that no bit affects are run once, at once."""

    def __init__(self, network: BinaryNetwork, x: Tensor, y: Tensor, factor: float, has_tasks: bool) -> None:
        check_examples(x, y, has_tasks)
        self.network = network
        self.features = network.features(x, has_tasks)
        self._y = y
        self._factor = factor

    @functools.cached_property
    def demand(self) -> Demand:
        return demand_on(self.network, self.features, self._y)

    def __call__(self, bits: Tensor) -> Tensor:
        def piece(some: Tensor) -> Tensor:
            outputs = self.network.outputs(some.movedim(0, -2), self.features)
            return self.network.log_likelihood_of(outputs, self._y, self.features.has_tasks).movedim(-1, 0)

        samples = bits.movedim(-2, 0)
        if len(samples) <= self.demand.fewest_samples:
            values = piece(samples)
        else:
            values = by_rows(piece, samples, bytes_a_sample(self.features, self.demand) // self.demand.fewest_samples)
        return -self._factor * values.movedim(0, -1)
