"""Fit a 200-qubit Born machine to bit strings by maximum likelihood, beside a mean-field circuit."""

import torch

from pl_negsym import BornMachine, fit

torch.manual_seed(0)
# Each bit repeats the one before it nine times in ten, which costs 0.325 nats a bit at best.
flips = torch.rand(1200, 200) < 0.1
bits = flips.cumsum(dim=1) % 2
train, test = bits[:1000], bits[1000:]

for depth in (0, 1):  # at depth 0, which is called mean-field, the bits are independent
    born = BornMachine(200, depth)
    fit(born, train, progress=False)
    nats_per_bit = -born.log_prob(test).mean().item() / 200
    sample = "".join(map(str, born.sample(1)[0, :50].tolist()))
    print(f"depth {depth}: {nats_per_bit:.3f} nats a bit; a sample starts {sample}")
