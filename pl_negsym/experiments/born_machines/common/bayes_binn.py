"""BayesBiNN (Meng, Bachmann and Khan, arXiv 2002.10778): a classical way to train Bayesian binary networks."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from pl_negsym.bayes import BayesianNetwork, BinaryNetwork
from pl_negsym.nn.markov import MarkovChain
from pl_negsym.training.plan import cosine

_GUARD = 1e-10  # the authors add this above and below the fraction in `_update`, where both would round to 0


class Settings(NamedTuple):
    """BayesBiNN's own hyperparameters.

    Attributes:
        rate: The learning rate of the natural parameters.
        temperature: How softly the sampled weights are relaxed from +-1. On validation rows, a temperature this near
            zero did better than 0.1 or 1.
        initial_size: The natural parameters start at this size, with random signs.
        wants_batch_norm: Whether the network should get a batch norm. The authors put one after each layer, and on
            some data the method learns badly without.
    """

    rate: float
    temperature: float = 1e-10
    initial_size: float = 10.0
    wants_batch_norm: bool = False


class BayesBiNN(nn.Module):
    """A posterior of independent +-1 weights under a uniform prior, trained by the Bayesian learning rule.

    Each weight has a *natural parameter*, and its mean is tanh(natural). `fit` trains the network's real parameters.
    Its backward pass also takes the learning rule's step:

        w = tanh((natural + noise) / temperature)
        natural <- natural - rate * (natural + n_examples * (1 - w**2) / (temperature * (1 - mean**2)) * dloss/dw)

    Args:
        network: The network whose binary weights are learned. It must also have a real parameter.
        n_examples: The size of the training set.
        steps: The length of the run, over which the rate falls along a cosine.
        settings: The hyperparameters.
    """

    natural: Tensor

    def __init__(self, network: BinaryNetwork, n_examples: int, steps: int, settings: Settings) -> None:
        super().__init__()
        self.network = network
        self.n_examples = n_examples
        self.steps = steps
        self.settings = settings
        self._steps_done = 0
        signs = torch.randn(network.n_weights).sign()
        self.register_buffer("natural", settings.initial_size * signs)

    def _update(self, relaxed: Tensor, gradient: Tensor) -> None:
        """Take one step of the learning rule, from the sampled weights and the loss's gradient at them."""
        variance = 1 - self.natural.tanh().square()
        slope = (1 - relaxed.square() + _GUARD) / (self.settings.temperature * (variance + _GUARD))
        rate = self.settings.rate * cosine(self._steps_done / self.steps)
        self.natural -= rate * (self.natural + self.n_examples * slope * gradient)
        self._steps_done += 1

    def objective(self, x: Tensor, y: Tensor) -> Tensor:
        """The mean log-loss of one sampled network on a batch. Its backward pass updates the natural parameters."""
        logistic_noise = torch.rand_like(self.natural).logit() / 2
        relaxed = ((self.natural + logistic_noise) / self.settings.temperature).tanh()
        # `fit` computes only the gradients that lead to a parameter, so tie the weights to one.
        any_parameter = next(self.parameters())
        weights = relaxed + 0 * any_parameter.sum()
        weights.register_hook(lambda gradient: self._update(relaxed, gradient))
        bits = (1 - weights[None]) / 2  # an ensemble of one network
        return -self.network.log_likelihood(bits, x, y)[0] / len(x)

    def posterior(self) -> BayesianNetwork:
        """The learned distribution as a `BayesianNetwork`, to predict with."""
        independent = MarkovChain(self.network.n_weights, order=0)
        independent.weights.data = -self.natural[:, None]  # the bit 1 is the weight -1
        return BayesianNetwork(self.network, independent)
