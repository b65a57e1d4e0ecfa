"""The one training harness. It knows no model."""

from pl_negsym.training.harness import evaluate, fit
from pl_negsym.training.history import History
from pl_negsym.training.losses import Logistic, accuracy, cross_entropy, hinge, mse

__all__ = ["History", "Logistic", "accuracy", "cross_entropy", "evaluate", "fit", "hinge", "mse"]
