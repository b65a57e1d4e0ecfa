"""Meta-learn a Born machine over 8 binary weights, then adapt it to new curves from five points each."""

import torch

from pl_negsym import BornMachine, MetaLearner, fit
from pl_negsym.bayes import BinaryMLP
from pl_negsym.data.sinusoids import sinusoids


def bumps(x):
    """Encode x by eight fixed Gaussian bumps, so that only the circuit is learned."""
    centres = torch.linspace(-5, 5, 8)
    return torch.exp(-((x - centres) ** 2) / 2)


def tasks(count, seed):
    """Sine curves, each with five points to adapt to and ten queries to be scored on."""
    x, y, x_query, y_query = sinusoids(count, seed=seed)
    return bumps(x), y, bumps(x_query), y_query


def error_after_adapting(learner, x, y, x_query, y_query):
    return (learner(x, y, x_query) - y_query).square().mean()


torch.manual_seed(0)
learner = MetaLearner(BinaryMLP([8, 1], scale=2.0), BornMachine(8, depth=2))
x, y, x_query, y_query = tasks(200, seed=1)
print(f"5-shot MSE before meta-learning: {error_after_adapting(learner, x, y, x_query, y_query):.2f}")
fit(learner, tasks(1600, seed=0), epochs=1, batch_size=16, lr=0.07, schedule="cosine", clip=1.0, progress=False)
print(f"5-shot MSE after: {error_after_adapting(learner, x, y, x_query, y_query):.2f}")

adapted = learner.adapt(x[0], y[0])
mean, std = adapted.predict(x_query[0, :1])
print(f"one prediction: {mean.item():.2f} +- {std.item():.2f}; the truth: {y_query[0, 0].item():.2f}")
