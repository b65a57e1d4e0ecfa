"""The estimators of the free energy that need only shots, and so run on hardware."""

import copy
from typing import Self

import torch
from torch import Tensor

from pl_negsym.bayes.estimators import ValuesOnly, values_at_real_bits
from pl_negsym.bayes.prior import Prior
from pl_negsym.checks import check_count
from pl_negsym.distributions import BitDistribution, Cost
from pl_negsym.distributions.blocks import BACKGROUNDS
from pl_negsym.distributions.costs import SumOverBlocks
from pl_negsym.distributions.gradients import first_order_only
from pl_negsym.distributions.strings import padded_blocks
from pl_negsym.nn.discriminator import Discriminator
from pl_negsym.training import fit


class Adversarial(ValuesOnly):
    """Nikoloska and Simeone's estimator, which works from shots alone.

    A classifier learns to tell samples of q from samples of the prior, so that its logit estimates log(q / prior).
    The gradient comes from the parameter-shift rule.

    Args:
        discriminator: That classifier.
        samples: Samples of q, and of the prior, to train it on before each estimate.
        steps: Its steps of training on those.
        lr: Its learning rate.
    """

    name = "discriminator"
    from_shots = True

    def __init__(self, discriminator: Discriminator, samples: int, steps: int, lr: float) -> None:
        self.discriminator = discriminator
        self.samples = check_count("samples", samples, 2)
        self.steps = steps
        self.lr = lr

    def for_tasks(self, count: int | None) -> Self:
        twin = copy.copy(self)
        twin.discriminator = self.discriminator.for_tasks(count)
        return twin

    @torch.inference_mode(False)
    def follow(self, q: BitDistribution, prior: Prior) -> None:
        discriminator = self.discriminator
        from_q = q.draw(self.samples)
        from_prior = prior.sample_like(from_q)
        device = discriminator.first.device
        loss = discriminator.loss_on(from_q.to(device), from_prior.to(device))
        try:
            fit(
                discriminator.requires_grad_(True),
                None,
                objective=lambda _discriminator: loss(),
                epochs=self.steps,
                lr=self.lr,
                progress=False,
                distributed=False,
            )
        finally:
            discriminator.requires_grad_(False).zero_grad()

    def expectation(self, q: BitDistribution, cost: Cost) -> Tensor:
        assert q.shots
        return q.sampled_mean(cost, q.shots)

    def free_energy(self, q: BitDistribution, cost: Cost, beta: float, prior: Prior) -> Tensor:
        self.follow(q, prior)

        def energies(bits: Tensor) -> Tensor:
            return q.evaluate(cost, bits) + beta * self.discriminator(bits)

        # A frozen discriminator gives the right gradient, but its Hessian lacks the Fisher matrix.
        return first_order_only(self.expectation(q, energies))


class Linearised(Adversarial):
    """The paper's route for a large network, whose cost is replaced by its tangent plane.

    `Adversarial` runs the network anew for the shots of each shifted circuit, so its time grows with the square of the
    number of weights. Here the network runs on a few samples only. With g its mean gradient there, the shots then go
    through the linear cost g . s. As with `StraightThrough`, the cost's gradient is exact for a linear cost, and cannot
    teach correlations. The KL term is that of `Adversarial`.
    """

    name = "linearised"

    def for_many_steps(self, q: BitDistribution, cost: Cost) -> Cost:
        return cost  # its gradient is needed even where the outer loop needs none

    def expectation(self, q: BitDistribution, cost: Cost) -> Tensor:
        return self._estimate(q, cost, beta=0)

    def free_energy(self, q: BitDistribution, cost: Cost, beta: float, prior: Prior) -> Tensor:
        self.follow(q, prior)
        return self._estimate(q, cost, beta)

    def _estimate(self, q: BitDistribution, cost: Cost, beta: float) -> Tensor:
        # As many samples as the paper's route averages over, for the blocks that it is not shifting.
        samples = q.draw(BACKGROUNDS).to(q.dtype).requires_grad_(torch.is_grad_enabled())
        value = values_at_real_bits(q, cost, samples, self.name).mean(-1)
        slopes = torch.zeros_like(samples)
        if samples.requires_grad:  # the graph is kept for the network's real parameters
            (slopes,) = torch.autograd.grad(value.sum(), samples, retain_graph=True)
        slope = slopes.sum(-2, keepdim=True)  # `value` is already a mean
        centre = samples.detach().mean(-2, keepdim=True)
        block = (self.discriminator.block or q.n) if beta else q.block

        def terms(bits: Tensor) -> Tensor:
            rises = padded_blocks(slope * (bits - centre), block).sum(-1)
            if not beta:
                return rises
            return rises + beta * self.discriminator.logits_by_block(bits)

        return first_order_only(value + super().expectation(q, SumOverBlocks(block, terms)))
