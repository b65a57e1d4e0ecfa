"""Meta-learn a binary demodulator that adapts to a new fading channel from four pilot symbols.

A radio channel scales and rotates each of four symbols, and adds noise. Pilots are symbols that the receiver knows.
"""

import torch

from pl_negsym import BornMachine, MetaLearner, fit
from pl_negsym.bayes import BinaryMLP
from pl_negsym.data.qpsk import qpsk
from pl_negsym.nn.markov import MarkovChain

torch.manual_seed(0)
training_channels = qpsk(3200, seed=0)
pilots, pilot_symbols, received, symbols = qpsk(200, queries=50, seed=1)

# Three kinds of distribution over the network's 2 * 16 + 16 * 4 = 96 binary weights.
posteriors = {
    "Born": BornMachine(96, block=4),
    "mean-field": BornMachine(96, depth=0),
    "chain": MarkovChain(96, block=4),
}

for name, posterior in posteriors.items():
    network = BinaryMLP([2, 16, 4], likelihood="categorical")
    learner = MetaLearner(network, posterior, steps=3)
    fit(learner, training_channels, epochs=1, schedule="cosine", clip=1.0, progress=False)

    adapted = learner.adapt(pilots, pilot_symbols, batched=True)  # to all 200 new channels at once
    probabilities = adapted.predict(received).mean
    confidence, guess = probabilities.max(dim=-1)
    print(f"{name}: {(guess == symbols).float().mean():.1%} right, at {confidence.mean():.1%} confidence")
