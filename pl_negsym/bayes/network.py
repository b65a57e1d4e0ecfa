"""A binary network with a distribution over its weights."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from pl_negsym.bayes.free_energy import FreeEnergy
from pl_negsym.checks import check_count
from pl_negsym.distributions.base import Cost
from pl_negsym.engines import tables
from pl_negsym.nn.binary import BinaryNetwork
from pl_negsym.nn.born import BornMachine
from pl_negsym.nn.markov import MarkovChain
from pl_negsym.tensors import as_real_tensor, eager
from pl_negsym.training.modes import evaluation_mode


class Prediction(NamedTuple):
    """The ensemble's mean and standard deviation, each ([tasks,] N, outputs).

    They are of the outputs for regression, without the likelihood's noise, and of probabilities for classes.
    """

    mean: Tensor
    std: Tensor


class BayesianModel(nn.Module):
    """What a posterior and a meta-learner share: a binary network, and a free energy over its weights."""

    def __init__(self, network: BinaryNetwork, born: BornMachine | MarkovChain | None, **options: Any) -> None:
        super().__init__()
        if not isinstance(network, BinaryNetwork):
            raise TypeError(f"network must be a BinaryNetwork, not {type(network).__name__}. Wrap your module in one.")
        if born is None:
            born = BornMachine(network.n_weights, device=network.like.device, dtype=network.like.dtype)
        self.network, self.energy = network, FreeEnergy(born, **options)
        if self.energy.n_bits != network.n_weights:
            raise ValueError(
                f"The network has {network.n_weights} binary weights but born has {self.energy.n_bits} bits. "
                "Use BornMachine(network.n_weights)."
            )

    @property
    def born(self) -> BornMachine | MarkovChain:
        """The distribution's module."""
        return self.energy.born

    def cost(self, x: Any, y: Any, factor: float = 1.0) -> Cost:
        """The function -factor * log p(y | x, bits)."""
        x, y = as_real_tensor(x), as_real_tensor(y, "y")
        return lambda bits: -factor * self.network.log_likelihood(bits, x, y)

    def with_backend(self, backend: Any, **options: Any) -> Self:
        """A model that shares these weights, and runs elsewhere; see `QuantumModule.with_backend`."""
        if not isinstance(self.born, BornMachine):
            raise TypeError("A MarkovChain has no backend.")
        shared: dict[int, Any] = {id(parameter): parameter for parameter in self.parameters()}
        return copy.deepcopy(self, {**shared, id(self.born): self.born.with_backend(backend, **options)})

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {"network": self.network, **self.energy.architecture()}


class BayesianNetwork(BayesianModel):
    """A posterior over a binary network's weights. `fit(model, (x, y))` minimises its free energy.

    Args:
        network: The `BinaryNetwork`. Its real parameters are trained too.
        born: The posterior's family; by default `BornMachine(network.n_weights)`.
        n_examples: The size of the training set, of which a batch is a sample. Training needs it.
        **options: `beta`, `prior`, `estimator`, `samples` and the rest of `FreeEnergy`'s.

    Examples:
        >>> from pl_negsym import fit
        >>> from pl_negsym.bayes import BinaryMLP
        >>> x = torch.eye(3).repeat(10, 1)
        >>> model = BayesianNetwork(BinaryMLP([3, 1], scale=1.0), n_examples=30)
        >>> _ = fit(model, (x, x @ torch.tensor([1.0, -1.0, 1.0])), epochs=60, lr=0.1, progress=False)
        >>> model.predict(torch.eye(3)).mean.round().flatten().tolist()
        [1.0, -1.0, 1.0]
    """

    def __init__(
        self,
        network: BinaryNetwork,
        born: BornMachine | MarkovChain | None = None,
        *,
        n_examples: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(network, born, **options)
        self.n_examples = None if n_examples is None else check_count("n_examples", n_examples, 1)

    @eager
    def objective(self, x: Tensor, y: Tensor) -> Tensor:
        """The free energy for each example."""
        if self.n_examples is None:
            raise ValueError(
                "A batch does not tell how much the data weigh against the prior. "
                "Pass n_examples=len(x), the size of the whole training set, to BayesianNetwork."
            )
        rows = max(1, x.shape[self.born.weights.ndim - len(self.born.weight_shape)])
        return self.energy(self.cost(x, y, self.n_examples / rows)).mean() / self.n_examples

    @eager
    @torch.no_grad()
    def predict(self, x: Any, samples: int | None = None) -> Prediction:
        """The ensemble on examples x ([tasks,] N, ...): all of it where sums are exact, else `samples` of it.

        The network runs in evaluation mode, so predicting changes nothing.
        """
        x, q = as_real_tensor(x), self.born.distribution()
        if samples is None and self.energy.estimator == "exact":
            shares = q.probs()
            bits = tables.to_bits(torch.arange(shares.shape[-1], device=q.device), q.n)[(None,) * len(q.batch_shape)]
        else:
            bits = q.draw(check_count("samples", q.shots or self.energy.samples if samples is None else samples, 1))
            shares = torch.full(bits.shape[:-1], 1 / bits.shape[-2], dtype=q.dtype, device=q.device)
        axis, step = bits.ndim - 2, self.network.samples_at_once(x, bits.ndim - 2)
        centre, first, second = None, torch.zeros(()), torch.zeros(())
        for some, share in zip(bits.split(step, -2), shares[..., None, :].split(step, -1), strict=True):
            with evaluation_mode(self.network):
                values = self.network.predicted(self.network(some, x))
            shape, values = values.shape[:axis] + values.shape[axis + 1 :], values.flatten(axis + 1)
            centre = values[..., :1, :] if centre is None else centre  # so that the variance does not cancel
            values = values - centre
            first, second = first + share.to(values) @ values, second + share.to(values) @ values.square_()
        assert centre is not None
        return Prediction((centre + first).view(shape), (second - first * first).clamp_min(0).sqrt().view(shape))

    def forward(self, x: Any) -> Tensor:
        """The ensemble's mean, without a gradient."""
        return self.predict(x).mean

    def sample(self, k: int | Sequence[int] = 1) -> Tensor:
        """Weights as bits (k, [tasks,] n_weights)."""
        return self.born.sample(k)

    def log_prob(self, bits: Any) -> Tensor:
        """(..., n_weights) -> (...). With `sample`, this lets the posterior serve as a later prior."""
        return self.born.log_prob(bits)

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {**super().architecture(), "n_examples": self.n_examples}
