"""A binary network with a distribution over its weights."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, Self

import torch
from torch import Tensor, nn

from pl_negsym.bayes.calibration import best_power, sharpened
from pl_negsym.bayes.ensemble import Members, Prediction, moments
from pl_negsym.bayes.free_energy import FreeEnergy
from pl_negsym.bayes.network_cost import NetworkCost, bytes_a_sample, demand_on
from pl_negsym.bayes.prior import Prior
from pl_negsym.checks import check_count
from pl_negsym.distributions import BitDistribution
from pl_negsym.distributions.base import EXACT_MAX_BITS, USUAL_SAMPLES
from pl_negsym.distributions.strings import check_bits
from pl_negsym.engines import tables
from pl_negsym.nn.binary import BinaryNetwork, Features
from pl_negsym.nn.bit_model import Posterior
from pl_negsym.nn.born import BornMachine
from pl_negsym.nn.packed import PackedNetwork
from pl_negsym.randomness import Seed, seeded
from pl_negsym.tensors import as_real_tensor, eager
from pl_negsym.training.losses import Loss
from pl_negsym.training.modes import evaluation_mode
from pl_negsym.training.plan import Plan

_ONE_CHAIN_MAX_BITS = 16  # the default posterior has blocks past this, where exact sums end
_USUAL_BLOCK = 4  # its tables cost 4 numbers a weight. Those of a block of 8 cost 32
_WHOLE_ENSEMBLE_BITS = 12  # up to this, a prediction sums over all weight vectors, whatever that costs
_WHOLE_ENSEMBLE_NUMBERS = 2**27  # up to 16 bits it still does, within this many numbers: about a second
_LARGE_NETWORK, _LARGE_ENSEMBLE = 2048, 32  # so many weights average their own noise, and need fewer samples
# With fewer examples than this for each weight, Bayes' rule leaves most weights as noise. The learned scales then
# shrink to silence it, at worst to a constant prediction.
_EXAMPLES_A_WEIGHT = 10
_ANGLE_RATE = 0.2  # the angles must settle sooner than the scales can shrink
_LOG_SIGMA_RATE = 0.1  # the targets may be of any size, and until sigma fits them the KL term has no say
_CALIBRATION_ROWS = 5000
_ROUGH_ENSEMBLE = 16
_PIECE_BYTES = 2**25


def _usual_posterior(network: BinaryNetwork, prior: Any) -> BornMachine:
    """A Born machine of depth 1. If the prior has blocks it takes the same, so that the KL term is exact."""
    block = _USUAL_BLOCK if network.n_weights > _ONE_CHAIN_MAX_BITS else None
    known = Prior(prior, network.n_weights).distribution()
    if known is not None and known.block > 1:
        block = known.block
    return BornMachine(network.n_weights, block=block, device=network.like.device, dtype=network.like.dtype)


class BayesianModel(nn.Module):
    """What a posterior and a meta-learner share: a binary network, and a free energy over its weights.

    Attributes:
        sharpness: The power to which a classifier's mean probabilities are raised. Calibration sets it.
    """

    sharpness: Tensor

    def __init__(self, network: BinaryNetwork, born: Posterior | None, beta: float | None, **options: Any) -> None:
        super().__init__()
        if not isinstance(network, BinaryNetwork):
            raise TypeError(f"network must be a BinaryNetwork, not {type(network).__name__}. Wrap your module in one.")
        self.network = network
        self.register_buffer("sharpness", network.like.new_ones(()))
        if born is None:
            born = _usual_posterior(network, options.get("prior"))
        self._has_beta = beta is not None
        self.energy = FreeEnergy(born, beta=1.0 if beta is None else beta, **options)
        if self.energy.n_bits != network.n_weights:
            raise ValueError(
                f"The network has {network.n_weights} binary weights but born has {self.energy.n_bits} bits. "
                "Use BornMachine(network.n_weights)."
            )

    @property
    def born(self) -> Any:
        """The distribution's module."""
        return self.energy.born

    @property
    def usual_metrics(self) -> dict[str, Loss]:
        """What `fit` scores on validation data beside the loss: the ensemble's accuracy, for a classifier."""
        return self.network.observations.metrics()

    def cost(self, x: Any, y: Any, factor: float = 1.0, *, has_tasks: bool = False) -> NetworkCost:
        """The function -factor * log p(y | x, bits)."""
        return NetworkCost(self.network, as_real_tensor(x), as_real_tensor(y, "y"), factor, has_tasks)

    @torch.no_grad()
    def calibrate_on(self, batches: Iterable[Sequence[Any]]) -> None:
        """`calibrate`, for data that come in batches."""
        observations = self.network.observations
        if not observations.classifies:
            raise ValueError("Only a classifier can be calibrated: the likelihood must be bernoulli or categorical.")
        power = self.sharpness.item()  # which stays if the data are refused
        probabilities, labels = [], []
        try:
            self.sharpness.fill_(1.0)
            for *inputs, y in batches:
                predicted = observations.by_class(self(*inputs))
                probabilities.append(predicted.flatten(0, -2))
                labels.append(observations.labels(as_real_tensor(y, "y")))
            power = best_power(torch.cat(probabilities), torch.cat(labels))
        finally:
            self.sharpness.fill_(power)

    def calibrate(self, *data: Any) -> None:
        """Make a classifier's confidence match its accuracy on examples that it was not trained on.

        `data` are the model's inputs and then the labels. This sets `sharpness`, and changes no predicted class.
        """
        self.calibrate_on([data])

    def _usual_beta(self, n_examples: int) -> float:
        if not self.network.learns_scale:
            return 1.0
        return min(1.0, n_examples / (_EXAMPLES_A_WEIGHT * self.network.n_weights))

    def _may_calibrate(self) -> bool:
        """With shots, `fit` would send circuits that nobody asked for."""
        return self.network.observations.classifies and not getattr(self.born, "shots", None)

    def become_as_in_version_1(self) -> None:
        if not self._has_beta:
            self.energy.beta = 1.0

    def adapt_state(self, state: dict[str, Tensor], prefix: str) -> None:
        """Format version 1 had no calibration."""
        if (weights := state.get(f"{prefix}energy.born.weights")) is not None:
            state.setdefault(f"{prefix}sharpness", weights.new_ones(()))

    def with_backend(self, backend: Any, **options: Any) -> Self:
        """A model that shares these weights, and runs elsewhere; see `QuantumModule.with_backend`."""
        if not hasattr(self.born, "with_backend"):
            raise TypeError(f"A {type(self.born).__name__} has no backend.")
        shared: dict[int, Any] = {id(tensor): tensor for tensor in (*self.parameters(), *self.buffers())}
        twin = copy.deepcopy(self, {**shared, id(self.born): self.born.with_backend(backend, **options)})
        _ = twin.energy.estimator  # refuses one that does not fit there, and makes any discriminator
        return twin

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {"network": self.network, **self.energy.architecture()}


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
        **options: Any,
    ) -> None:
        super().__init__(network, born, beta, **options)
        self.n_examples = None if n_examples is None else check_count("n_examples", n_examples, 1)
        if beta is None and self.n_examples:
            self.energy.beta = self._usual_beta(self.n_examples)

    def training_plan(self, rows: int | None) -> Plan:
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
        """The torch Distribution of the weights' bits."""
        return self.energy.distribution()

    @eager
    def objective(self, x: Tensor, y: Tensor) -> Tensor:
        """The free energy for each example."""
        if self.n_examples is None:
            raise ValueError(
                "A batch does not tell how much the data weigh against the prior. "
                "Pass n_examples=len(x), the size of the whole training set, to BayesianNetwork."
            )
        q = self.distribution()
        has_tasks = bool(q.batch_shape)
        cost = self.cost(x, y, self.n_examples / max(1, x.shape[has_tasks]), has_tasks=has_tasks)
        return self.energy.at(q, cost).mean() / self.n_examples

    def _ensemble(self, q: BitDistribution, features: Features, samples: int | None, bits: Any) -> Iterator[Members]:
        """The weight vectors of a prediction, in pieces that are drawn as they are needed."""
        demand = demand_on(self.network, features)
        step = max(1, _PIECE_BYTES // bytes_a_sample(features, demand))
        if bits is not None:
            bits = check_bits(bits, q.n).to(q.device).reshape(-1, *q.batch_shape, q.n).movedim(0, -2)
        elif samples is None and self._sums_exactly(q, demand.numbers):
            strings = tables.to_bits(torch.arange(1 << q.n, device=q.device), q.n)
            strings = strings.view(*[1] * len(q.batch_shape), -1, q.n)
            yield from map(Members, strings.split(step, -2), q.probs().split(step, -1))
            return
        elif q.shots:  # one run of the circuit gives them all
            bits = q.draw(samples or q.shots)
        count = bits.shape[-2] if bits is not None else samples or self._usual_samples(q)
        for start in range(0, count, step):
            some = q.draw(min(step, count - start)) if bits is None else bits[..., start : start + step, :]
            yield Members(some, torch.full(some.shape[:-1], 1 / count, dtype=q.dtype, device=q.device))

    def _sums_exactly(self, q: BitDistribution, numbers: int) -> bool:
        if q.shots or q.n > EXACT_MAX_BITS:
            return False
        is_cheap = q.n <= _ONE_CHAIN_MAX_BITS and numbers << q.n <= _WHOLE_ENSEMBLE_NUMBERS
        return self.energy.insists_on_exact or q.n <= _WHOLE_ENSEMBLE_BITS or is_cheap

    def _usual_samples(self, q: BitDistribution) -> int:
        return max(self.energy.samples or 0, _LARGE_ENSEMBLE if q.n > _LARGE_NETWORK else USUAL_SAMPLES)

    @eager
    def predict(self, x: Any, samples: int | None = None, *, seed: Seed | None = None, bits: Any = None) -> Prediction:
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
            prediction = moments(self.network, features, self._ensemble(q, features, samples, bits))
            if self.sharpness == 1:
                return prediction
            observations = self.network.observations
            calibrated = sharpened(observations.by_class(prediction.mean), self.sharpness)
            return prediction._replace(mean=observations.from_classes(calibrated))

    def forward(self, x: Any) -> Tensor:
        """The ensemble's mean."""
        return self.predict(x).mean

    def rough_output(self, x: Any) -> Tensor:
        """The mean of a small ensemble, which is enough for `fit` to follow the accuracy from epoch to epoch."""
        return self.predict(x, _ROUGH_ENSEMBLE).mean

    def sample(self, k: int | Sequence[int] = 1) -> Tensor:
        """Weights as bits (k, [tasks,] n_weights)."""
        with torch.no_grad():
            return self.distribution().sample(k)

    def log_prob(self, bits: Any) -> Tensor:
        """(..., n_weights) -> (...). With `sample`, this lets the posterior serve as a later prior."""
        return self.distribution().log_prob(bits)

    @torch.no_grad()
    def likeliest(self) -> Tensor:
        """The likeliest bits found ([tasks,] n_weights). They are the mode wherever that is exact."""
        q = self.distribution()
        with nullcontext() if q.shots else seeded(0):
            return q.likeliest()

    def to_module(self, bits: Any = None) -> nn.Module:
        """A plain `nn.Module` with the likeliest weights found, or with these bits, in evaluation mode."""
        return self.network.to_module(self.likeliest() if bits is None else bits)

    @torch.inference_mode(False)
    def pack(self, bits: Any = None) -> PackedNetwork:
        """What `to_module` gives, with each binary weight in one bit. `save` writes it so."""
        return PackedNetwork(copy.deepcopy(self.network), self.likeliest() if bits is None else bits)

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {**super().architecture(), "n_examples": self.n_examples}
