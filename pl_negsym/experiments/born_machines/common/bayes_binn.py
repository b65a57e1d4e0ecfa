"""BayesBiNN (Meng, Bachmann and Khan, arXiv 2002.10778): a classical way to train Bayesian binary networks."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pl_negsym.bayes import BayesianNetwork, BinaryNetwork
from pl_negsym.nn.markov import MarkovChain
from pl_negsym.training.plan import cosine

_GUARD = 1e-10  # the authors add this above and below the fraction in `_update`, where both would round to 0


class Settings(NamedTuple):
    """The rate, the relaxation's temperature, and the size of the natural parameters at the start.

    On validation rows, a temperature this near zero did better than 0.1 or 1. Its authors put a batch norm after
    each layer, and on some data it learns badly without one.
    """

    rate: float
    temperature: float = 1e-10
    start: float = 10.0
    wants_batch_norm: bool = False


class BayesBiNN(nn.Module):
    """Independent +-1 weights with means tanh(natural), under a uniform prior.

    `fit` trains the network's real parameters. Its backward pass also takes the Bayesian learning rule's step:

        w = tanh((natural + noise) / temperature)
        natural <- natural - rate * (natural + n_examples * (1 - w**2) / (temperature * (1 - mean**2)) * dloss/dw)

    The rate falls along a cosine over `steps` steps.
    """

    natural: Tensor

    def __init__(self, network: BinaryNetwork, n_examples: int, steps: int, settings: Settings) -> None:
        super().__init__()
        self.network = network
        self.n_examples = n_examples
        self.steps = steps
        self.settings = settings
        self._steps_done = 0
        self.register_buffer("natural", settings.start * torch.randn(network.n_weights).sign())

    def _update(self, relaxed: Tensor, gradient: Tensor) -> None:
        spread = 1 - self.natural.tanh().square()
        slope = (1 - relaxed.square() + _GUARD) / (self.settings.temperature * (spread + _GUARD))
        rate = self.settings.rate * cosine(self._steps_done / self.steps)
        self.natural -= rate * (self.natural + self.n_examples * slope * gradient)
        self._steps_done += 1

    def objective(self, x: Tensor, y: Tensor) -> Tensor:
        noise = torch.rand_like(self.natural).logit() / 2
        relaxed = ((self.natural + noise) / self.settings.temperature).tanh()
        # `fit` computes only the gradients that lead to a parameter, so tie the weights to one.
        weights = relaxed + 0 * next(self.parameters()).sum()
        weights.register_hook(lambda gradient: self._update(relaxed, gradient))
        return -self.network.log_likelihood((1 - weights[None]) / 2, x, y)[0] / len(x)

    def posterior(self) -> BayesianNetwork:
        """The same distribution, to predict with."""
        independent = MarkovChain(self.network.n_weights, order=0)
        independent.weights.data = -self.natural[:, None]  # the bit 1 is the weight -1
        return BayesianNetwork(self.network, independent)
