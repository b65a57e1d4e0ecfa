"""A network's negative log-likelihood on some examples, as a cost of its bits."""

import functools
import weakref
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pl_negsym.bayes.demand import Demand, NumberCounter
from pl_negsym.engines.limits import by_rows
from pl_negsym.engines.shortcuts import can_branch
from pl_negsym.nn.binary import BinaryNetwork, Features, check_examples
from pl_negsym.randomness import seeded
from pl_negsym.training.modes import evaluation_mode

_TRIAL_EXAMPLES = 16  # a trial pass takes only so many, and its count of work is scaled up to the rest
_BATCH_NORM_SAMPLES = 4  # its statistics then hold three quarters of the variance between samples
_NUMBERS_PER_WEIGHT = 4  # to draw it, and to turn it from a bit into a weight
_COUNTED_PER_WEIGHT = 2  # of those, the ones that a trial counts: making the weights takes two results of their size


class _Trial(NamedTuple):
    """What a trial pass through a network has shown; see `Demand`."""

    numbers_per_example: int
    is_smooth: bool | None


# A network is tried once for each shape of an example, with and without targets.
_TrialKey = tuple[tuple[int, ...], bool]
_trials: weakref.WeakKeyDictionary[BinaryNetwork, dict[_TrialKey, _Trial]] = weakref.WeakKeyDictionary()


def _is_smooth(network: BinaryNetwork, value_of: Callable[[Tensor], Tensor], bits: Tensor, value: Tensor) -> bool:
    """Whether each binary parameter that changes `value`, which is `value_of(bits)`, also gets a gradient from it."""
    gradient = torch.zeros_like(bits)
    if value.requires_grad:
        (gradient,) = torch.autograd.grad(value, bits, materialize_grads=True)
    start = 0
    for shape in network.shapes.values():
        span = slice(start, start + shape.numel())
        start = span.stop
        if gradient[:, span].any():
            continue
        flipped = bits.detach().clone()
        flipped[:, span] = 1 - flipped[:, span]
        if value_of(flipped) != value:
            return False
    return True


@torch.inference_mode(False)
def _run_trial(network: BinaryNetwork, features: Features, y: Tensor | None) -> _Trial:
    """Run the network on random bits and a few examples of the first task. Nothing in it changes."""

    def first_few(rows: Tensor) -> Tensor:
        if features.has_tasks:
            rows = rows[0]
        return rows[:_TRIAL_EXAMPLES].detach().clone()

    examples = Features(first_few(features.values), features.n_layers, has_tasks=False)

    def value_of(bits: Tensor) -> Tensor:
        outputs = network.outputs(bits, examples)
        if y is None:
            return outputs.sum()
        return network.log_likelihood_from_outputs(outputs, first_few(y), has_tasks=False).sum()

    with evaluation_mode(network), seeded(0), torch.enable_grad():
        bits = torch.randint(2, (1, network.n_weights)).to(network.like).requires_grad_()
        with NumberCounter(lambda result: result.requires_grad) as counter:
            value = value_of(bits)
        is_smooth = y is not None and _is_smooth(network, value_of, bits, value)
    activations = max(0, counter.total - _COUNTED_PER_WEIGHT * network.n_weights)
    n_examples = max(1, len(examples.values))
    return _Trial(1 + activations // n_examples, is_smooth)


def demand_on(network: BinaryNetwork, features: Features, y: Tensor | None = None) -> Demand:
    """The work that one weight vector takes on one task's examples: for their likelihood, or without y to predict."""
    example_axis = 1 if features.has_tasks else 0
    n_examples, *example_shape = features.values.shape[example_axis:]
    trials = _trials.setdefault(network, {})
    key = (tuple(example_shape), y is not None)
    if key not in trials and can_branch():
        trials[key] = _run_trial(network, features, y)
    trial = trials.get(key)
    if trial is None:  # under `torch.func`, none can be run
        trial = _Trial(numbers_per_example=network.n_weights, is_smooth=None)

    numbers = n_examples * trial.numbers_per_example + _NUMBERS_PER_WEIGHT * network.n_weights
    fewest_samples = _BATCH_NORM_SAMPLES if network.pools_samples(features) else 1
    return Demand(numbers, trial.is_smooth, fewest_samples)


def bytes_per_sample(features: Features, demand: Demand) -> int:
    """Roughly the memory that running one weight vector for each task takes."""
    n_tasks = len(features.values) if features.has_tasks else 1
    return n_tasks * demand.numbers * torch.float32.itemsize


class NetworkCost:
    """The cost -factor * log p(y | x, bits), which maps bits ([tasks,] K, n_weights) to values ([tasks,] K).

    The leading layers that no bit affects are run only once, when this is made.

    Args:
        network: The binary network.
        x: The examples ([tasks,] N, ...).
        y: Their targets ([tasks,] N, ...).
        factor: The weight of these examples, such as the size of the training set over that of the batch.
        has_tasks: Whether x and y have the axis of tasks.
    """

    def __init__(self, network: BinaryNetwork, x: Tensor, y: Tensor, factor: float, has_tasks: bool) -> None:
        check_examples(x, y, has_tasks)
        self.network = network
        self.features = network.features(x, has_tasks)
        self._y = y
        self._factor = factor

    @functools.cached_property
    def demand(self) -> Demand:
        """What this cost asks of an estimator."""
        return demand_on(self.network, self.features, self._y)

    def _log_likelihoods(self, samples: Tensor) -> Tensor:
        """For bits (K, [tasks,] n_weights), with the samples' axis first so that it can be cut into pieces."""
        outputs = self.network.outputs(samples.movedim(0, -2), self.features)
        return self.network.log_likelihood_from_outputs(outputs, self._y, self.features.has_tasks).movedim(-1, 0)

    def __call__(self, bits: Tensor) -> Tensor:
        samples = bits.movedim(-2, 0)
        fewest_samples = self.demand.fewest_samples
        if len(samples) <= fewest_samples:
            values = self._log_likelihoods(samples)
        else:
            # Where samples must stay together, their bytes are understated, which makes the pieces longer.
            sample_bytes = bytes_per_sample(self.features, self.demand) // fewest_samples
            values = by_rows(self._log_likelihoods, samples, sample_bytes)
        return -self._factor * values.movedim(0, -1)
