"""Infer the sprinkler network's posterior as hardware would: shots, a discriminator and parameter shift.

The grass is wet. Three bits tell whether it is cloudy, whether the sprinkler is on, and whether it rains.
"""

import torch

from pl_negsym import BornMachine, fit
from pl_negsym.bayes import FreeEnergy
from pl_negsym.data.sprinkler import sprinkler_log_joint

torch.manual_seed(0)
cost = -sprinkler_log_joint(smoothing=1e-3)  # -log P(bits, wet grass), for each of the 8 strings
born = BornMachine(3, depth=2, shots=1024)  # add backend="lightning.qubit", or a hardware device

# The free energy is least when the Born machine's distribution is the posterior.
energy = FreeEnergy(born, samples=1024)
fit(energy, None, objective=lambda energy: energy(cost), epochs=150, lr=0.1, schedule="cosine", progress=False)

cloudy, sprinkler, rain = born.sample(10_000).float().mean(dim=0)
print(f"Given wet grass, P(sprinkler) = {sprinkler:.2f} and P(rain) = {rain:.2f}. Exactly, 0.43 and 0.71.")
