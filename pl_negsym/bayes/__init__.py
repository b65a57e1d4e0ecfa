"""Variational Bayes and meta-learning over binary weights, with a Born machine as the posterior."""

from pl_negsym.bayes.ensemble import Prediction
from pl_negsym.bayes.estimators import Estimator, Exact, ScoreFunction, StraightThrough, Trapezoid
from pl_negsym.bayes.free_energy import FreeEnergy
from pl_negsym.bayes.meta import MetaLearner
from pl_negsym.bayes.network import BayesianNetwork
from pl_negsym.nn.binary import BinaryNetwork
from pl_negsym.nn.binary_mlp import BinaryMLP, Sign
from pl_negsym.nn.bit_model import Posterior
from pl_negsym.nn.packed import PackedNetwork

__all__ = [
    "BayesianNetwork",
    "BinaryMLP",
    "BinaryNetwork",
    "Estimator",
    "Exact",
    "FreeEnergy",
    "MetaLearner",
    "PackedNetwork",
    "Posterior",
    "Prediction",
    "ScoreFunction",
    "Sign",
    "StraightThrough",
    "Trapezoid",
]
