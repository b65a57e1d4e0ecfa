"""Make one layer of your own network binary and Bayesian, and see where it is unsure."""

import torch
from torch import nn

from pl_negsym import fit
from pl_negsym.bayes import BayesianNetwork, BinaryNetwork
from pl_negsym.data import load_mnist

torch.manual_seed(0)
train, test = load_mnist((3, 6))
module = nn.Sequential(nn.Linear(784, 32), nn.Tanh(), nn.Linear(32, 1))
network = BinaryNetwork(module, ["2"], likelihood="bernoulli")  # "2" is the last layer's name in the Sequential
model = BayesianNetwork(network, n_examples=len(train.y))
fit(model, train, epochs=3, schedule="cosine", progress=False)

# The probability of a 3: its mean and its spread over networks drawn from the posterior.
mean, std = model.predict(test.x)
right = (mean[:, 0] > 0.5) == (test.y > 0)
print(f"{network.n_weights} binary weights; accuracy {right.float().mean():.4f}")
print(f"the ensemble's spread: {std[right].mean():.3f} where it is right, {std[~right].mean():.3f} where it is wrong")
