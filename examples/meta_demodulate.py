"""Meta-learn a binary demodulator that adapts to a new fading channel from four pilot symbols."""

import torch

from pl_negsym import BornMachine, MetaLearner, fit
from pl_negsym.bayes import BinaryMLP
from pl_negsym.data.qpsk import qpsk
from pl_negsym.nn.markov import MarkovChain

torch.manual_seed(0)
channels = qpsk(3200, seed=0)
pilots, pilot_symbols, received, symbols = qpsk(200, queries=50, seed=1)
posteriors = {"Born": BornMachine(96, block=4), "mean-field": BornMachine(96, 0), "chain": MarkovChain(96, block=4)}

for name, posterior in posteriors.items():
    learner = MetaLearner(BinaryMLP([2, 16, 4], likelihood="categorical"), posterior, steps=3)
    fit(learner, channels, epochs=1, schedule="cosine", clip=1.0, progress=False)
    confidence, guess = learner.adapt(pilots, pilot_symbols, batched=True).predict(received).mean.max(-1)
    print(f"{name}: {(guess == symbols).float().mean():.1%} right, at {confidence.mean():.1%} confidence")
