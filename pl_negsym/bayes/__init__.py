"""Variational Bayes and meta-learning over binary weights, with a Born machine as the posterior."""

from pl_negsym.bayes.free_energy import FreeEnergy
from pl_negsym.bayes.meta import MetaLearner
from pl_negsym.bayes.network import BayesianNetwork, Prediction
from pl_negsym.nn.binary import BinaryMLP, BinaryNetwork

__all__ = ["BayesianNetwork", "BinaryMLP", "BinaryNetwork", "FreeEnergy", "MetaLearner", "Prediction"]
