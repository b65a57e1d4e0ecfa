"""The barren plateau: from the paper's initial angles the gradient vanishes as the QNN widens. From ours it stays."""

import math

import torch
from torch import nn

from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result, Row
from pl_negsym.nn.qnn import QNN

_WIDTHS = [4, 16, 36, 64, 100, 196, 400, 784]
_SEEDS = 20
_UNIFORM_ANGLES = "uniform angles (the paper)"
_SMALL_ANGLES = "angles of scale 1/sqrt(N) (ours)"


def _gradient_norm(context: Context, initialisation: str, width: int, seed: int) -> float:
    """The norm of the gradient of an untrained Q1's output, on one random bit string."""
    torch.manual_seed(seed)
    qnn = QNN(width, backend=context.backend, dtype=torch.float64)
    if initialisation == _UNIFORM_ANGLES:
        nn.init.uniform_(qnn.weights, 0, 2 * math.pi)
    bits = torch.rand(width) < 0.5
    qnn(bits).backward()
    assert qnn.weights.grad is not None
    # Torch's norm would square entries of 1e-200, which underflows.
    return math.hypot(*qnn.weights.grad.flatten().tolist())


def _record_norms(result: Result, context: Context, initialisation: str) -> list[Row]:
    """A row for each of the widths."""
    norms = {}
    for width in reversed(_WIDTHS):  # the widest first, so that a backend that cannot hold it refuses at once
        norms[width] = [_gradient_norm(context, initialisation, width, seed) for seed in context.seeds(_SEEDS)]
    return [result.add(initialisation, f"gradient norm, {width} qubits", norms[width]) for width in _WIDTHS]


def _plot(result: Result, norms: dict[str, list[Row]]) -> None:
    ax = result.figure("plateau", "Gradient norm against width: median and range over the seeds")
    for initialisation, rows in norms.items():
        ax.plot(_WIDTHS, [row.median for row in rows], marker="o", label=initialisation)
        ax.fill_between(_WIDTHS, [row.lowest for row in rows], [row.highest for row in rows], alpha=0.2)
    ax.axhline(torch.finfo(torch.float32).tiny, color="grey", linestyle=":", label="smallest normal float32")
    ax.set(xlabel="data qubits N", ylabel="gradient norm", yscale="log")
    ax.legend()


def run(context: Context) -> Result:
    """Measure the first gradient at each width, for both initialisations."""
    result = Result("The barren plateau")
    uniform = _record_norms(result, context, _UNIFORM_ANGLES)
    small = _record_norms(result, context, _SMALL_ANGLES)
    result.text("The norm of the gradient of Q1's output on a random bit string, before training, in float64.")
    result.table(["Data qubits", _UNIFORM_ANGLES, _SMALL_ANGLES], zip(_WIDTHS, uniform, small, strict=True))
    _plot(result, {_UNIFORM_ANGLES: uniform, _SMALL_ANGLES: small})
    result.summary = (
        f"at {_WIDTHS[-1]} qubits, {uniform[-1].median:.1e} for {_UNIFORM_ANGLES} "
        f"and {small[-1].median:.1e} for {_SMALL_ANGLES}"
    )
    return result
