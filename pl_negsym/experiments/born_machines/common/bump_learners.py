"""The paper's setting: the network is fixed, and only the posterior over its binary weights is learned.

The network is a sum of eight Gaussian bumps with weights of +-2. Meta-learning stands beside the paper's two baselines,
joint learning and learning each task from scratch.
"""

import torch
from torch import Tensor

from pl_negsym.bayes import BinaryMLP, MetaLearner
from pl_negsym.data.sinusoids import X_RANGE
from pl_negsym.experiments.born_machines.common.families import Family
from pl_negsym.experiments.born_machines.common.meta_training import (
    Budget,
    Learner,
    best_on_validation,
    scale_steps,
    train_jointly,
)

_BUMPS = 8
_WEIGHT_SIZE = 2.0
_RATE = 0.05
_USUAL_BETA = 0.1  # the weight of the KL term


def bumps(x: Tensor, count: int = _BUMPS) -> Tensor:
    """Fixed hidden units: Gaussian bumps of width 1, evenly spaced over x's range. Maps (..., 1) to (..., count)."""
    centres = torch.linspace(*X_RANGE, count)
    return (-(x - centres).square() / 2).exp()


def _untrained(family: Family, budget: Budget, *, order: int = 2, beta: float = _USUAL_BETA) -> Learner[MetaLearner]:
    torch.manual_seed(budget.seed)
    network = BinaryMLP([_BUMPS, 1], scale=_WEIGHT_SIZE)
    model = MetaLearner(
        network,
        family(_BUMPS),
        order=order,
        learn_step_sizes=order == 2,  # to first order their gradient is biased
        beta=beta,
        # These serve a circuit with shots, whose KL term a discriminator must estimate.
        samples=64,
        discriminator_steps=3,
        discriminator_lr=0.1,
    )
    return Learner(model, encode=bumps)


def meta_learned(family: Family, budget: Budget, order: int = 2) -> Learner[MetaLearner]:
    """Meta-learn the posterior's starting point, to first or second `order`, and tune the KL weight and the steps."""
    betas = [_USUAL_BETA]
    if order == 2:  # to first order, the usual beta did as well or better in validation
        betas.append(1.0)
    candidates = []
    for beta in betas:
        learner = _untrained(family, budget, order=order, beta=beta)
        candidates.append(learner.meta_train(budget, lr=_RATE))
    best = best_on_validation(candidates, budget)
    return best.tuned(budget, scale_steps, [0.7, 1.0, 1.4])


def _set_beta(model: MetaLearner, beta: float) -> None:
    model.energy.beta = beta


def _tune_adaptation(learner: Learner[MetaLearner], budget: Budget) -> Learner[MetaLearner]:
    """Without an outer loop to fit them, the inner loop's settings get a wider search."""
    learner = learner.tuned(budget, scale_steps, [0.25, 0.5, 0.7, 1.0, 1.4, 2.0])
    return learner.tuned(budget, _set_beta, [0.1, 1.0, 3.0, 10.0])


def from_scratch(family: Family, budget: Budget) -> Learner[MetaLearner]:
    """Learn nothing across tasks: each one starts from the uniform distribution."""
    return _tune_adaptation(_untrained(family, budget), budget)


def joint(family: Family, budget: Budget) -> Learner[MetaLearner]:
    """Fit one posterior to the pooled tasks, and adapt from there.

    The KL weight is tuned. Without that term the posterior collapses to one bit string, from which nothing adapts.
    """
    candidates = []
    for beta in (0.1, 1.0, 10.0):
        learner = _untrained(family, budget, beta=beta)
        train_jointly(learner, budget, beta, lr=_RATE)
        candidates.append(_tune_adaptation(learner, budget))
    return best_on_validation(candidates, budget)
