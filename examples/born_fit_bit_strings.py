"""Fit a 200-qubit Born machine to bit strings by maximum likelihood, beside a mean-field circuit."""

import torch

from pl_negsym import BornMachine, fit

torch.manual_seed(0)
# Each bit repeats the one before it nine times in ten, which costs 0.325 nats a bit at best.
bits = (torch.rand(1200, 200) < 0.1).cumsum(1) % 2
train, test = bits[:1000], bits[1000:]

for depth in (0, 1):
    born = BornMachine(200, depth)
    fit(born, train, progress=False)
    sample = "".join(map(str, born.sample(1)[0, :50].tolist()))
    print(f"depth {depth}: {-born.log_prob(test).mean().item() / 200:.3f} nats a bit; a sample starts {sample}")
