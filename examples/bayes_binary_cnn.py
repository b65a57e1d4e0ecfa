"""Make a small convolutional network Bayesian and binary, then save it at one bit for each weight."""

from tempfile import TemporaryDirectory

import torch
from sklearn.datasets import load_digits
from torch import nn

from pl_negsym import fit, load, save
from pl_negsym.bayes import BayesianNetwork, BinaryNetwork

torch.manual_seed(0)
digits = load_digits()
x = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1) / 16  # (images, 1, 8, 8), in [0, 1]
y = torch.tensor(digits.target)
train_rows, validation_rows, test_rows = torch.randperm(len(x)).split([1200, 200, 397])
train = (x[train_rows], y[train_rows])
validation = (x[validation_rows], y[validation_rows])
x_test, y_test = x[test_rows], y[test_rows]

cnn = nn.Sequential(
    nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(144, 10)
)
# The convolution and the linear layer become binary, and the batch norm stays real.
network = BinaryNetwork(cnn, [nn.Conv2d, nn.Linear], likelihood="categorical")
model = BayesianNetwork(network, n_examples=len(train_rows))
fit(model, train, validation=validation, epochs=20, schedule="cosine", progress=False)

# A prediction averages an ensemble of networks, drawn from the posterior.
probabilities = model.predict(x_test).mean
confidence, guess = probabilities.max(dim=1)
print(f"The ensemble is {(guess == y_test).float().mean():.1%} right, at {confidence.mean():.1%} confidence.")

# Packing keeps only the likeliest network.
with TemporaryDirectory() as folder:
    save(model.pack(), f"{folder}/cnn.safetensors")
    plain = load(f"{folder}/cnn.safetensors", into=model.pack()).to_module()
right = plain(x_test).argmax(1) == y_test
print(f"Its likeliest network, with {network.n_weights} binary weights, is {right.float().mean():.1%} right.")
