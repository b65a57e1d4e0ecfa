"""Data sets: MNIST as bits, and families of tasks. Nothing here imports the rest of the package."""

from pl_negsym.data.mnist import Digits, grey_samples, load_mnist
from pl_negsym.data.patterns import Patterns, Split, accuracy_ceiling

__all__ = ["Digits", "Patterns", "Split", "accuracy_ceiling", "grey_samples", "load_mnist"]
