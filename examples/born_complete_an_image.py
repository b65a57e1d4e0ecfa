"""Fit a 784-qubit Born machine to MNIST's 3s and 6s, then draw the right half of an image given its left half."""

import torch

from pl_negsym import BornMachine, fit
from pl_negsym.data import load_mnist
from pl_negsym.nn.markov import MarkovChain

torch.manual_seed(0)
train, test = load_mnist((3, 6))
known = torch.arange(784) % 28 < 14
images = test.x[:200]

# The bits run along the rows, so each row's right half follows from its left half.
for name, model in (("mean-field", BornMachine(784, 0)), ("chain", MarkovChain(784)), ("Born", BornMachine(784))):
    fit(model, train.x, progress=False)
    with torch.no_grad():
        surprise = model.log_prob(images, known=known) - model.log_prob(images)
    print(f"{name}: the hidden half costs {surprise.mean():.1f} nats")

completed = model.sample(2, given=images[0], known=known)
for rows in torch.cat([images[:1], completed]).view(3, 28, 28).unbind(1)[3:-3]:
    print(" | ".join("".join(".#"[int(bit)] for bit in row) for row in rows))
print("The true image, and two completions by the Born machine.")
