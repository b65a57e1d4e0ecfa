"""Data sets: MNIST and Omniglot as bits, and families of tasks. Nothing here imports a model."""

from pl_negsym.data.mnist import Digits, grey_samples, load_mnist
from pl_negsym.data.omniglot import Characters, load_omniglot, omniglot_alphabets, omniglot_runs
from pl_negsym.data.patterns import Patterns, Split, accuracy_ceiling
from pl_negsym.data.tasks import Episodes, Tasks

__all__ = [
    "Characters",
    "Digits",
    "Episodes",
    "Patterns",
    "Split",
    "Tasks",
    "accuracy_ceiling",
    "grey_samples",
    "load_mnist",
    "load_omniglot",
    "omniglot_alphabets",
    "omniglot_runs",
]
