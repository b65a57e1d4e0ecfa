"""The first paper's models, by their names in it."""

from typing import TypedDict, Unpack

import torch
from torch import nn

from pl_negsym.engines.noise import Noise
from pl_negsym.experiments.negational_symmetry.common.datasets import PAPER_PIXELS
from pl_negsym.experiments.runner.context import Context
from pl_negsym.nn.baselines import baseline
from pl_negsym.nn.qnn import QNN

# The layers of each QNN. For Q4 and Q5 the paper misprints them; see the errata in docs/results.md.
LAYERS = {"Q1": "XX-ZZ", "Q2": "XX-ZZ-XX", "Q3": "XX-ZZ-XX-ZZ", "Q4": "ZZ-XX", "Q5": "ZZ-XX-ZZ"}


class QNNOptions(TypedDict, total=False):
    """The arguments of `QNN` that some experiment changes."""

    bias: bool
    readout: str
    noise: Noise


def build(
    name: str, context: Context, seed: int, width: int = PAPER_PIXELS, **options: Unpack[QNNOptions]
) -> nn.Module:
    """Make an untrained model.

    Args:
        name: One of Q1 to Q5, or of the classical models in `pl_negsym.nn.baselines`.
        context: Gives a QNN its backend.
        seed: Decides the initial weights.
        width: The number of input bits.
        **options: For a QNN only.
    """
    torch.manual_seed(seed)
    if name in LAYERS:
        return QNN(width, 1, LAYERS[name], backend=context.backend, **options)
    return baseline(name, width)


def as_qnn(model: nn.Module) -> QNN:
    """Tell the type checker that a model which was built by one of the names Q1 to Q5 is a `QNN`."""
    assert isinstance(model, QNN)
    return model


def count_parameters(model: nn.Module) -> int:
    """The number of weights and biases."""
    return sum(parameter.numel() for parameter in model.parameters())
