"""Fit a 784-qubit Born machine to MNIST's 3s and 6s, then draw the right half of an image given its left half."""

import torch

from pl_negsym import BornMachine, fit
from pl_negsym.data import load_mnist
from pl_negsym.nn.markov import MarkovChain

torch.manual_seed(0)
train, test = load_mnist((3, 6))
known = torch.arange(784) % 28 < 14  # True on the left half
images = test.x[:200]

# At depth 0 the bits are independent. In the other two models each depends on its neighbours along the rows.
models = {"mean-field": BornMachine(784, depth=0), "chain": MarkovChain(784), "Born": BornMachine(784)}
for name, model in models.items():
    fit(model, train.x, progress=False)
    with torch.no_grad():
        # -log P(right half | left half) = log P(left half) - log P(whole image)
        surprise = model.log_prob(images, known=known) - model.log_prob(images)
    print(f"{name}: the hidden half costs {surprise.mean():.1f} nats")


def as_text(bits):
    return "".join("#" if bit else "." for bit in bits)


completed = models["Born"].sample(2, given=images[0], known=known)
pictures = torch.cat([images[:1], completed]).view(3, 28, 28)
for row in range(3, 25):  # without the margins
    print(" | ".join(as_text(picture[row]) for picture in pictures))
print("The true image, and two completions by the Born machine.")
