"""The variational free energy of a distribution over bits, by three estimators."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn

from pl_negsym.checks import check_count
from pl_negsym.distributions.base import (
    BitDistribution,
    Cost,
    first_order_only,
    score_mean,
)
from pl_negsym.nn.born import BornMachine
from pl_negsym.nn.discriminator import Discriminator
from pl_negsym.nn.markov import MarkovChain
from pl_negsym.randomness import current_generator, seeded
from pl_negsym.tensors import eager
from pl_negsym.training import fit

_ESTIMATORS = ("auto", "exact", "score", "discriminator")
_AUTO_EXACT_BITS = 16
_TINY = 1e-30  # keeps p log p and its derivatives finite at p = 0


class FreeEnergy(nn.Module):
    """F = E_q[cost] + beta * KL(q || prior), where q is the Born machine's distribution.

    With cost = -log p(data | bits) and beta = 1, the q that minimises F is the posterior.

    Args:
        born: A `BornMachine`, or a `MarkovChain`.
        beta: The weight of the KL term.
        prior: Uniform, or anything with `sample(shape)` and `log_prob(bits)`, such as an earlier posterior.
            A module is copied and frozen.
        estimator: `"exact"` sums over all strings. `"score"` uses samples and their exact `log_prob`.
            `"discriminator"` uses samples alone, and has first derivatives only. `"auto"` takes the last
            with shots, the second past 16 bits on our own device, and else the first.
        samples: Samples for each score-function estimate, and for the discriminator's training. Parameter
            shift uses the Born machine's shots.
        discriminator: The classifier that estimates log(q / prior).
        discriminator_steps: Its steps of training before each estimate.
        discriminator_lr: Its learning rate.

    Examples:
        >>> energy = FreeEnergy(BornMachine(2))
        >>> def objective(energy):
        ...     return energy(lambda bits: 3.0 * (bits[..., 0] != bits[..., 1]))
        >>> history = fit(energy, None, objective=objective, epochs=150, lr=0.05, progress=False)
        >>> round(history["loss"][-1], 2), round(-math.log((1 + math.exp(-3)) / 2), 2)
        (0.64, 0.64)
    """

    def __init__(
        self,
        born: BornMachine | MarkovChain,
        *,
        beta: float = 1.0,
        prior: Any = None,
        estimator: str = "auto",
        samples: int = 256,
        discriminator: Discriminator | None = None,
        discriminator_steps: int = 5,
        discriminator_lr: float = 0.02,
    ) -> None:
        super().__init__()
        if not isinstance(born, BornMachine | MarkovChain):
            raise TypeError(f"born must be a BornMachine or a MarkovChain, not {type(born).__name__}.")
        if not 0 <= beta < math.inf:
            raise ValueError(f"beta must be finite and at least 0, but it is {beta}.")
        if estimator not in _ESTIMATORS:
            raise ValueError(f"estimator must be one of {_ESTIMATORS}, not {estimator!r}.")
        self.born, self.beta, self._wanted = born, float(beta), estimator
        self.n_bits = born.n_qubits if isinstance(born, BornMachine) else born.n_bits
        self.samples = check_count("samples", samples, 2)
        self.discriminator_steps = check_count("discriminator_steps", discriminator_steps, 1)
        self.discriminator_lr = discriminator_lr
        like = born.weights
        discriminator = discriminator or Discriminator(self.n_bits, device=like.device, dtype=like.dtype)
        self.discriminator = discriminator.requires_grad_(False)  # it has an objective of its own
        self.prior: Any = copy.deepcopy(prior).requires_grad_(False) if isinstance(prior, nn.Module) else prior
        if prior is not None:
            self._check_prior()
        _ = self.estimator

    def _check_prior(self) -> None:
        if not hasattr(self.prior, "sample") or not hasattr(self.prior, "log_prob"):
            raise TypeError(f"prior needs the methods sample and log_prob, which {type(self.prior).__name__} lacks.")
        with seeded(0):
            shape = tuple(self.prior.sample((2,)).shape[1:])
        if shape != (self.n_bits,):
            raise ValueError(f"prior must be over strings of {self.n_bits} bits, but a sample of it has shape {shape}.")

    @property
    def estimator(self) -> str:
        """The estimator in use on the Born machine's backend."""
        shots, wanted = self.born.shots, self._wanted
        if shots and wanted in ("exact", "score"):
            raise ValueError(f"estimator={wanted!r} needs exact probabilities, which shots hide. Use 'discriminator'.")
        if wanted == "discriminator" and not shots:
            raise ValueError("estimator='discriminator' works from shots. Give the BornMachine shots=, such as 1024.")
        if wanted != "auto":
            return wanted
        if shots:
            return "discriminator"
        return "score" if self.n_bits > _AUTO_EXACT_BITS and self.born.scales else "exact"

    @property
    def is_learning(self) -> bool:
        """Whether a call may train the discriminator. One that only scores works on a copy."""
        return self.training and torch.is_grad_enabled()

    def _log_prior(self, bits: Tensor) -> Tensor:
        like = self.born.weights
        if self.prior is None:
            return like.new_full(bits.shape[:-1], -self.n_bits * math.log(2))
        with torch.no_grad():
            values = self.prior.log_prob(bits.to(like.dtype)).to(like)
        return values.sum(-1) if values.shape == bits.shape else values  # as from torch's Bernoulli

    @torch.inference_mode(False)
    def train_discriminator(self, q: BitDistribution, discriminator: Discriminator) -> None:
        """Take the discriminator's steps on fresh samples of q and of the prior."""
        from_q = q.draw(self.samples)
        if self.prior is None:
            from_prior = torch.empty_like(from_q).random_(2, generator=current_generator(from_q.device))
        else:
            from_prior = self.prior.sample((from_q.shape[:-1].numel(),)).reshape(from_q.shape)
        pair = [bits.to(discriminator.first) for bits in (from_q, from_prior)]
        try:
            fit(
                discriminator.requires_grad_(True),
                None,
                objective=lambda model: model.objective(*pair),
                epochs=self.discriminator_steps,
                lr=self.discriminator_lr,
                progress=False,
                distributed=False,
            )
        finally:
            discriminator.requires_grad_(False).zero_grad()

    def expected(self, q: BitDistribution, cost: Cost) -> Tensor:
        """E_q[cost] for each task, by this estimator."""
        if self.estimator == "exact":
            return q.exact_mean(q.tabulate(cost))
        return q.sampled_mean(cost, q.shots or self.samples)

    def of(self, q: BitDistribution, cost: Cost, discriminator: Discriminator) -> Tensor:
        """F for each of q's tasks. The discriminator, with q's tasks, is trained only by its own estimator."""
        estimator, beta = self.estimator, self.beta
        if not beta:
            return self.expected(q, cost)
        if estimator == "exact":
            probs = q.probs()
            log_prior = -self.n_bits * math.log(2) if self.prior is None else q.tabulate(self._log_prior)
            return (probs * (q.tabulate(cost) + beta * ((probs.clamp_min(0) + _TINY).log() - log_prior))).sum(-1)
        if estimator == "score":
            bits = q.draw(self.samples)
            log_q = q.score(bits)
            values = q.evaluate(cost, bits) + beta * (log_q - q.evaluate(self._log_prior, bits))
            # The last term is 0, as are its derivatives on average; it cancels the noise of d(log q).
            return score_mean(log_q, values) - beta * (log_q - log_q.detach()).expm1().mean(-1)
        self.train_discriminator(q, discriminator)
        # A frozen discriminator gives the right gradient, but its Hessian lacks the Fisher matrix.
        return first_order_only(self.expected(q, lambda bits: q.evaluate(cost, bits) + beta * discriminator(bits)))

    @eager
    def forward(self, cost: Cost) -> Tensor:
        """F at the Born machine's weights. `cost` maps integer bits (K, n) to (K,), or is a table (2**n,)."""
        q, discriminator = self.born.distribution(), self.discriminator
        if self.estimator == "discriminator" and q.batch_shape:
            discriminator = discriminator.for_tasks(q.batch_shape[0])
        elif self.estimator == "discriminator" and not self.is_learning:
            discriminator = discriminator.for_tasks(None)
        return self.of(q, cost, discriminator)

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        names = ["born", "beta", "prior", "samples", "discriminator", "discriminator_steps", "discriminator_lr"]
        return {"estimator": self._wanted, **{name: getattr(self, name) for name in names}}
