"""The size of the first gradient against the width, for the paper's initialisation and ours."""

import math

import torch
from torch import nn

from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result
from pl_negsym.nn.qnn import QNN

_WIDTHS = [4, 16, 36, 64, 100, 196, 400, 784]


def _gradient_size(context: Context, width: int, seed: int, uniform: bool) -> float:
    torch.manual_seed(seed)
    qnn = QNN(width, backend=context.backend, dtype=torch.float64)
    if uniform:
        nn.init.uniform_(qnn.weights, 0, 2 * math.pi)
    qnn(torch.rand(width) < 0.5).backward()
    assert qnn.weights.grad is not None
    return math.hypot(*qnn.weights.grad.flatten().tolist())  # squares of 1e-200 would underflow


def run(context: Context) -> Result:
    result, columns = Result("The barren plateau"), {}
    for name, uniform in (("uniform angles (the paper)", True), ("angles of scale 1/sqrt(N) (ours)", False)):
        sizes = {n: [_gradient_size(context, n, seed, uniform) for seed in context.seeds(20)] for n in _WIDTHS[::-1]}
        columns[name] = [result.add(name, f"gradient norm, {n} qubits", sizes[n]) for n in _WIDTHS]
    result.text("The norm of the gradient of Q1's output on a random bit string, before training, in float64.")
    result.table(["Data qubits", *columns], zip(_WIDTHS, *columns.values(), strict=True))
    ax = result.figure("plateau", "Gradient norm against width: median and range over the seeds")
    for name, rows in columns.items():
        ax.plot(_WIDTHS, [row.median for row in rows], marker="o", label=name)
        ax.fill_between(_WIDTHS, [min(row.values) for row in rows], [max(row.values) for row in rows], alpha=0.2)
    ax.axhline(torch.finfo(torch.float32).tiny, color="grey", linestyle=":", label="smallest normal float32")
    ax.set(xlabel="data qubits N", ylabel="gradient norm", yscale="log")
    ax.legend()
    result.summary = "at 784 qubits, " + " and ".join(f"{rows[-1].median:.1e} for {n}" for n, rows in columns.items())
    return result
