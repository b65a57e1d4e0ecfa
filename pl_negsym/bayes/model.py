"""What a Bayesian network and a meta-learner share."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Self, Unpack

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from pl_negsym.bayes.calibration import best_power
from pl_negsym.bayes.free_energy import FreeEnergy, FreeEnergyOptions
from pl_negsym.bayes.network_cost import NetworkCost
from pl_negsym.bayes.prior import Prior, PriorLike
from pl_negsym.nn.binary import BinaryNetwork
from pl_negsym.nn.bit_model import Posterior
from pl_negsym.nn.born import BornMachine
from pl_negsym.tensors import as_real_tensor
from pl_negsym.training.losses import Loss

_ONE_CHAIN_MAX_BITS = 16  # the default posterior has blocks past this, where exact sums end
_DEFAULT_BLOCK = 4  # its tables cost 4 numbers a weight. Those of a block of 8 cost 32
# With fewer examples than this for each weight, Bayes' rule leaves most weights as noise. The learned scales then
# shrink to silence it, at worst to a constant prediction.
_EXAMPLES_PER_WEIGHT = 10


def _default_posterior(network: BinaryNetwork, prior: PriorLike | None) -> BornMachine:
    """A Born machine of depth 1. If the prior has blocks it takes the same, so that the KL term is exact."""
    block = _DEFAULT_BLOCK if network.n_weights > _ONE_CHAIN_MAX_BITS else None
    prior_distribution = Prior(prior, network.n_weights).distribution()
    if prior_distribution is not None and prior_distribution.block > 1:
        block = prior_distribution.block
    return BornMachine(network.n_weights, block=block, device=network.like.device, dtype=network.like.dtype)


class BayesianModel(nn.Module):
    """A binary network, and a free energy over its weights. The arguments are as for `BayesianNetwork`.

    Attributes:
        network: The binary network.
        energy: The `FreeEnergy`, which holds the posterior and the prior.
        sharpness: The power to which a classifier's mean probabilities are raised. Calibration sets it.
    """

    sharpness: Tensor

    def __init__(
        self, network: BinaryNetwork, born: Posterior | None, beta: float | None, **options: Unpack[FreeEnergyOptions]
    ) -> None:
        super().__init__()
        if not isinstance(network, BinaryNetwork):
            raise TypeError(f"network must be a BinaryNetwork, not {type(network).__name__}. Wrap your module in one.")
        self.network = network
        self.register_buffer("sharpness", network.like.new_ones(()))
        if born is None:
            born = _default_posterior(network, options.get("prior"))
        self._has_beta = beta is not None
        self.energy = FreeEnergy(born, beta=1.0 if beta is None else beta, **options)
        if self.energy.n_bits != network.n_weights:
            raise ValueError(
                f"The network has {network.n_weights} binary weights but born has {self.energy.n_bits} bits. "
                "Use BornMachine(network.n_weights)."
            )

    @property
    def born(self) -> Any:
        """The posterior's module, as it was given: a `BornMachine`, or any other `Posterior` with all its methods."""
        return self.energy.born

    @property
    def usual_metrics(self) -> dict[str, Loss]:
        """What `fit` scores on validation data beside the loss: the ensemble's accuracy, for a classifier."""
        return self.network.observation_model.metrics()

    def cost(self, x: ArrayLike, y: ArrayLike, factor: float = 1.0, *, has_tasks: bool = False) -> NetworkCost:
        """The function -factor * log p(y | x, bits) of the network's bits; see `NetworkCost`."""
        return NetworkCost(self.network, as_real_tensor(x), as_real_tensor(y, "y"), factor, has_tasks)

    @torch.no_grad()
    def calibrate_on(self, batches: Iterable[Sequence[ArrayLike]]) -> None:
        """`calibrate`, for data that come in batches."""
        observations = self.network.observation_model
        if not observations.classifies:
            raise ValueError("Only a classifier can be calibrated: the likelihood must be bernoulli or categorical.")
        power = self.sharpness.item()  # which stays if the data are refused
        probabilities = []
        labels = []
        try:
            self.sharpness.fill_(1.0)  # to get the ensemble's own probabilities
            for *inputs, y in batches:
                predicted = observations.by_class(self(*inputs))
                probabilities.append(predicted.flatten(0, -2))
                labels.append(observations.labels(as_real_tensor(y, "y")))
            power = best_power(torch.cat(probabilities), torch.cat(labels))
        finally:
            self.sharpness.fill_(power)

    def calibrate(self, *data: ArrayLike) -> None:
        """Make a classifier's confidence match its accuracy on examples that it was not trained on.

        This sets `sharpness`, and changes no predicted class.

        Args:
            *data: The model's inputs, and then the labels.
        """
        self.calibrate_on([data])

    def _default_beta(self, n_examples: int) -> float:
        """1, which is Bayes' rule, or less where few examples would let the learned scales collapse."""
        if not self.network.learns_scale:
            return 1.0
        return min(1.0, n_examples / (_EXAMPLES_PER_WEIGHT * self.network.n_weights))

    def _may_calibrate(self) -> bool:
        """Whether `fit` may calibrate the model. With shots, that would send circuits that nobody asked for."""
        return self.network.observation_model.classifies and not getattr(self.born, "shots", None)

    def become_as_in_version_1(self) -> None:
        """Take the default of files in format version 1, where beta was 1 unless it was given."""
        if not self._has_beta:
            self.energy.beta = 1.0

    def adapt_state(self, state: dict[str, Tensor], prefix: str) -> None:
        """Fit a saved state to this model. Format version 1 had no `sharpness`."""
        weights = state.get(f"{prefix}energy.born.weights")
        if weights is not None:
            state.setdefault(f"{prefix}sharpness", weights.new_ones(()))

    def with_backend(self, backend: object, **options: object) -> Self:
        """A model that shares these weights, and runs its Born machine elsewhere.

        Args:
            backend: Where to run it, as for `BornMachine`.
            **options: Others of `QuantumModule.with_backend`'s arguments, such as `shots` and `noise`.
        """
        if not hasattr(self.born, "with_backend"):
            raise TypeError(f"A {type(self.born).__name__} has no backend.")
        # `deepcopy` takes whatever its memo holds for an object, in place of copying it.
        memo: dict[int, object] = {id(tensor): tensor for tensor in (*self.parameters(), *self.buffers())}
        memo[id(self.born)] = self.born.with_backend(backend, **options)
        model = copy.deepcopy(self, memo)
        _ = model.energy.estimator  # refuses one that does not fit there, and makes any discriminator
        return model

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {"network": self.network, **self.energy.architecture()}
