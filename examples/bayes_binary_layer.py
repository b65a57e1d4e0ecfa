"""Make one layer of your own network binary and Bayesian, and see where it is unsure."""

import torch
from torch import nn

from pl_negsym import fit
from pl_negsym.bayes import BayesianNetwork, BinaryNetwork
from pl_negsym.data import load_mnist

torch.manual_seed(0)
train, test = load_mnist((3, 6))
module = nn.Sequential(nn.Linear(784, 32), nn.Tanh(), nn.Linear(32, 1))
model = BayesianNetwork(BinaryNetwork(module, ["2"], likelihood="bernoulli"), n_examples=len(train.y))
fit(model, train, epochs=3, schedule="cosine", progress=False)

mean, std = model.predict(test.x)
right = (mean[:, 0] > 0.5) == (test.y > 0)
print(f"{model.network.n_weights} binary weights; accuracy {right.float().mean():.4f}")
print(f"the ensemble's spread: {std[right].mean():.3f} where it is right, {std[~right].mean():.3f} where it is wrong")
