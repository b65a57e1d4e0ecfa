"""Make a small convolutional network Bayesian and binary, then save it at one bit for each weight."""

from tempfile import TemporaryDirectory

import torch
from sklearn.datasets import load_digits
from torch import nn

from pl_negsym import fit, load, save
from pl_negsym.bayes import BayesianNetwork, BinaryNetwork

torch.manual_seed(0)
x, y = map(torch.as_tensor, load_digits(return_X_y=True))
x = x.view(-1, 1, 8, 8).float() / 16
train, validation, test = ((x[rows], y[rows]) for rows in torch.randperm(len(x)).split([1200, 200, 397]))

cnn = nn.Sequential(
    nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(144, 10)
)
network = BinaryNetwork(cnn, [nn.Conv2d, nn.Linear], likelihood="categorical")
model = BayesianNetwork(network, n_examples=1200)
fit(model, train, validation=validation, epochs=20, schedule="cosine", progress=False)

confidence, guess = model.predict(test[0]).mean.max(1)
print(f"The ensemble is {(guess == test[1]).float().mean():.1%} right, at {confidence.mean():.1%} confidence.")

with TemporaryDirectory() as folder:
    save(model.pack(), f"{folder}/cnn.safetensors")
    plain = load(f"{folder}/cnn.safetensors", into=model.pack()).to_module()
right = plain(test[0]).argmax(1) == test[1]
print(f"Its likeliest network, with {network.n_weights} binary weights, is {right.float().mean():.1%} right.")
