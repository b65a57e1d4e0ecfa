"""A binary network with a distribution over its weights."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any, Unpack

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from pl_negsym.bayes.calibration import sharpened
from pl_negsym.bayes.ensemble import Members, Prediction, moments
from pl_negsym.bayes.free_energy import FreeEnergyOptions
from pl_negsym.bayes.model import BayesianModel
from pl_negsym.bayes.network_cost import bytes_per_sample, demand_on
from pl_negsym.checks import check_count
from pl_negsym.distributions import BitDistribution
from pl_negsym.distributions.base import EXACT_MAX_BITS, USUAL_SAMPLES
from pl_negsym.distributions.strings import all_strings, check_bits
from pl_negsym.nn.binary import BinaryNetwork, Features
from pl_negsym.nn.bit_model import Posterior
from pl_negsym.nn.packed import PackedNetwork
from pl_negsym.randomness import Seed, seeded
from pl_negsym.tensors import as_real_tensor, eager
from pl_negsym.training.modes import evaluation_mode
from pl_negsym.training.plan import Plan

# Training.
_ANGLE_RATE = 0.2  # the angles must settle sooner than the scales can shrink
_LOG_SIGMA_RATE = 0.1  # the targets may be of any size, and until sigma fits them the KL term has no say
_CALIBRATION_ROWS = 5000  # the most that `fit` calibrates on

# A prediction sums over all weight vectors up to the first width, whatever that costs. Up to the second it does if
# that takes at most so many numbers, which is about a second.
_ALWAYS_SUMMED_BITS = 12
_MOST_SUMMED_BITS = 16
_MOST_SUMMED_NUMBERS = 2**27
# Otherwise it samples. Past so many weights a network averages its own noise, and needs fewer samples.
_LARGE_NETWORK = 2048
_LARGE_NETWORK_SAMPLES = 32
_ROUGH_SAMPLES = 16  # for `rough_output`
_PIECE_BYTES = 2**25  # the ensemble runs in pieces of about this size, so that memory does not grow with it


def _equal_shares(bits: Tensor, count: int, q: BitDistribution) -> Members:
    """Some weight vectors of an ensemble of `count` samples."""
    return Members(bits, torch.full(bits.shape[:-1], 1 / count, dtype=q.dtype, device=q.device))


def _in_pieces(bits: Tensor, piece_size: int, q: BitDistribution) -> Iterator[Members]:
    """An ensemble of samples ([tasks,] K, n_weights) that is at hand as a whole."""
    count = bits.shape[-2]
    for start in range(0, count, piece_size):
        yield _equal_shares(bits[..., start : start + piece_size, :], count, q)


class BayesianNetwork(BayesianModel):
    """A posterior over a binary network's weights. `fit(model, (x, y))` minimises its free energy.

    Args:
        network: The `BinaryNetwork`. Its real parameters are trained too.
        born: The posterior's family. By default a `BornMachine` of depth 1, in blocks of 4 past 16 weights.
        n_examples: The size of the training set, of which a batch is a sample. Training needs it.
        beta: The weight of the KL term. By default 1, which is Bayes' rule. But a network that learns its scales gets
            n_examples / (10 n_weights) if that is less, since with more it would give up most of its weights.
        **options: `prior`, `estimator`, `samples` and the rest of `FreeEnergy`'s.

    Examples:
        >>> from pl_negsym import fit
        >>> from pl_negsym.bayes import BinaryMLP
        >>> x = torch.eye(3).repeat(10, 1)
        >>> model = BayesianNetwork(BinaryMLP([3, 1], scale=1.0), n_examples=30)
        >>> _ = fit(model, (x, x @ torch.tensor([1.0, -1.0, 1.0])), epochs=60, progress=False)
        >>> model.predict(torch.eye(3)).mean.round().flatten().tolist()
        [1.0, -1.0, 1.0]
    """

    def __init__(
        self,
        network: BinaryNetwork,
        born: Posterior | None = None,
        *,
        n_examples: int | None = None,
        beta: float | None = None,
        **options: Unpack[FreeEnergyOptions],
    ) -> None:
        super().__init__(network, born, beta, **options)
        self.n_examples = None if n_examples is None else check_count("n_examples", n_examples, 1)
        if beta is None and self.n_examples:
            self.energy.beta = self._default_beta(self.n_examples)

    def training_plan(self, rows: int | None) -> Plan:
        """The settings that `fit` takes by default."""
        # Where nothing but the circuit is learned, the ensemble is Bayes' own answer and stays as it is.
        calibrates = self._may_calibrate() and self.network.learns_scale
        rates = {self.born.weights: _ANGLE_RATE}
        if self.network.log_sigma is not None:
            rates[self.network.log_sigma] = _LOG_SIGMA_RATE
        return Plan(
            epochs=20,
            steps=2000,
            batch_size=128,
            scoring_size=1024,
            rates=rates,
            schedule="cosine",
            beta2=0.99,  # gradients fall by orders of magnitude while the scales settle
            calibration_rows=_CALIBRATION_ROWS if calibrates else 0,
        )

    def distribution(self) -> BitDistribution:
        """The posterior, as a torch Distribution over the weights' bits."""
        return self.energy.distribution()

    @eager
    def objective(self, x: Tensor, y: Tensor) -> Tensor:
        """The loss that `fit` minimises: the free energy divided by `n_examples`, as estimated from one batch.

        Args:
            x: A batch of examples ([tasks,] N, ...).
            y: Their targets ([tasks,] N, ...).
        """
        if self.n_examples is None:
            raise ValueError(
                "A batch does not tell how much the data weigh against the prior. "
                "Pass n_examples=len(x), the size of the whole training set, to BayesianNetwork."
            )
        q = self.distribution()
        has_tasks = bool(q.batch_shape)
        batch_size = x.shape[1] if has_tasks else x.shape[0]
        cost = self.cost(x, y, self.n_examples / max(1, batch_size), has_tasks=has_tasks)
        return self.energy.at(q, cost).mean() / self.n_examples

    def _ensemble(
        self, q: BitDistribution, features: Features, samples: int | None, bits: ArrayLike | None
    ) -> Iterator[Members]:
        """The weight vectors of a prediction, in pieces that are drawn as they are needed."""
        demand = demand_on(self.network, features)
        piece_size = max(1, _PIECE_BYTES // bytes_per_sample(features, demand))

        if bits is not None:
            given = check_bits(bits, q.n).to(q.device)
            given = given.reshape(-1, *q.batch_shape, q.n).movedim(0, -2)
            yield from _in_pieces(given, piece_size, q)
        elif samples is None and self._sums_exactly(q, demand.numbers):
            strings = all_strings(q.n, len(q.batch_shape), q.device)
            yield from map(Members, strings.split(piece_size, -2), q.probs().split(piece_size, -1))
        elif q.shots:  # one run of the circuit gives them all
            yield from _in_pieces(q.draw(samples or q.shots), piece_size, q)
        else:
            count = samples or self._default_samples(q)
            for start in range(0, count, piece_size):
                drawn = q.draw(min(piece_size, count - start))
                yield _equal_shares(drawn, count, q)

    def _sums_exactly(self, q: BitDistribution, numbers_per_string: int) -> bool:
        """Whether a prediction takes every weight vector, in place of samples."""
        if q.shots or q.n > EXACT_MAX_BITS:
            return False
        if self.energy.insists_on_exact or q.n <= _ALWAYS_SUMMED_BITS:
            return True
        return q.n <= _MOST_SUMMED_BITS and numbers_per_string * 2**q.n <= _MOST_SUMMED_NUMBERS

    def _default_samples(self, q: BitDistribution) -> int:
        enough = _LARGE_NETWORK_SAMPLES if q.n > _LARGE_NETWORK else USUAL_SAMPLES
        return max(self.energy.samples or 0, enough)

    @eager
    def predict(
        self, x: ArrayLike, samples: int | None = None, *, seed: Seed | None = None, bits: ArrayLike | None = None
    ) -> Prediction:
        """The ensemble's mean and spread on examples x ([tasks,] N, ...). If x requires a gradient, they have one.

        The network runs in evaluation mode, so predicting changes nothing.

        Args:
            x: The examples.
            samples: The size of the ensemble. By default it is every weight vector if they are few, else the shots
                if there are any, else 256 samples, or 32 past 2,048 weights.
            seed: Makes the ensemble the same in every call.
            bits: The ensemble itself (K, [tasks,] n_weights), such as `sample` gives.
        """
        x = as_real_tensor(x)
        if bits is not None and (samples is not None or seed is not None):
            raise ValueError("bits are the whole ensemble, so samples and seed would do nothing. Leave them out.")
        if samples is not None:
            samples = check_count("samples", samples, 1)
        with torch.no_grad():
            q = self.distribution()
        wants_gradient = x.requires_grad and torch.is_grad_enabled()
        randomness = nullcontext() if seed is None else seeded(seed)
        with torch.set_grad_enabled(wants_gradient), evaluation_mode(self.network), randomness:
            features = self.network.features(x, has_tasks=bool(q.batch_shape))
            ensemble = self._ensemble(q, features, samples, bits)
            prediction = moments(self.network, features, ensemble)
            if self.sharpness == 1:
                return prediction
            observations = self.network.observation_model
            calibrated = sharpened(observations.by_class(prediction.mean), self.sharpness)
            return prediction._replace(mean=observations.from_classes(calibrated))

    def forward(self, x: ArrayLike) -> Tensor:
        """The ensemble's mean on examples x, as `predict(x).mean`."""
        return self.predict(x).mean

    def rough_output(self, x: ArrayLike) -> Tensor:
        """The mean of a small ensemble, which is enough for `fit` to follow the accuracy from epoch to epoch."""
        return self.predict(x, _ROUGH_SAMPLES).mean

    def sample(self, k: int | Sequence[int] = 1) -> Tensor:
        """Draw weight vectors from the posterior, as bits (k, [tasks,] n_weights).

        Args:
            k: How many to draw, or their shape.
        """
        with torch.no_grad():
            return self.distribution().sample(k)

    def log_prob(self, bits: ArrayLike) -> Tensor:
        """The posterior's log-probabilities (...) of weight vectors. With `sample`, this lets it serve as a prior.

        Args:
            bits: The weight vectors (..., n_weights).
        """
        return self.distribution().log_prob(bits)

    @torch.no_grad()
    def likeliest(self) -> Tensor:
        """The likeliest bits found ([tasks,] n_weights). They are the mode wherever that is exact."""
        q = self.distribution()
        if q.shots:
            return q.likeliest()
        with seeded(0):  # a search from samples then finds the same bits every time
            return q.likeliest()

    def to_module(self, bits: ArrayLike | None = None) -> nn.Module:
        """The network with one weight vector, as a plain `nn.Module` in evaluation mode.

        Args:
            bits: The weights (n_weights,). By default, the likeliest found.
        """
        if bits is None:
            bits = self.likeliest()
        return self.network.to_module(bits)

    @torch.inference_mode(False)
    def pack(self, bits: ArrayLike | None = None) -> PackedNetwork:
        """The network with one weight vector, stored with each binary weight in one bit. `save` writes it so.

        Args:
            bits: The weights (n_weights,). By default, the likeliest found.
        """
        if bits is None:
            bits = self.likeliest()
        return PackedNetwork(copy.deepcopy(self.network), bits)

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {**super().architecture(), "n_examples": self.n_examples}
