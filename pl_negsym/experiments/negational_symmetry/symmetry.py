"""Tables 1 and 2, and Theorems 1 and 2."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from pl_negsym.experiments.negational_symmetry.common.protocols import mnist, sound_runs
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Result
from pl_negsym.nn.qnn import QNN

_TOLERANCE = 1e-10
_WIDTH = 6
_TABLE_1 = {
    "XX": {"Z": "constant -1", "X": "zero", "Y": "zero"},
    **{layers: {"Z": "even", "X": "zero", "Y": "odd"} for layers in ("ZZ", "XX-ZZ", "ZZ-XX")},
}
_TABLE_2 = {"Z": "odd", "X": "zero", "Y": "odd"}


def classify(values: Tensor, negated: Tensor) -> str:
    """How a function's values on all bit strings relate to those on their negations."""
    relations = {"zero": values, "constant -1": values + 1, "even": values - negated, "odd": values + negated}
    return next((name for name, rest in relations.items() if rest.abs().max() < _TOLERANCE), "none")


def _random(context: Context, seed: int, width: int, layers: str, **options: Any) -> QNN:
    torch.manual_seed(seed)
    qnn = QNN(width, 1, layers, backend=context.backend, dtype=torch.float64, **options)
    nn.init.uniform_(qnn.weights, 0, 2 * math.pi)
    return qnn


def _tables(result: Result, context: Context) -> list[bool]:
    x = torch.cartesian_prod(*[torch.tensor([False, True])] * _WIDTH)
    readouts, features = [], []
    for layers, published in _TABLE_1.items():
        for pauli, paper in published.items():
            qnns = [_random(context, seed, _WIDTH, layers, readout=pauli) for seed in context.seeds(5)]
            row = result.add(layers, f"{pauli} readout", (classify(qnn(x), qnn(~x)) for qnn in qnns), paper)
            readouts.append([layers, pauli, row, paper])
    for pauli, paper in _TABLE_2.items():
        qnns = [_random(context, seed, _WIDTH, "XX-ZZ") for seed in context.seeds(5)]
        found = (classify(qnn.features(x, pauli), qnn.features(~x, pauli)) for qnn in qnns)
        features.append([pauli, result.add("XX-ZZ", f"{pauli} features", found, paper), paper])
    result.text(
        f"Each cell is classified from the values on all {len(x)} strings of {_WIDTH} bits, for random angles, to "
        f"{_TOLERANCE:g}. *Even* means f(x) = f(not x), and *odd* f(x) = -f(not x)."
    )
    result.table(["Layers", "Readout", "Computed", "Table 1"], readouts)
    result.table(["Features of XX-ZZ", "Computed", "Table 2"], features)
    return [str(line[-2]) == line[-1] for line in readouts + features]


def run(context: Context) -> Result:
    result, data = Result("Tables 1 and 2, Theorems 1 and 2"), mnist(context.data)
    kinds: dict[str, list[Any]] = {"random": [_random(context, seed, 16, "XX-ZZ") for seed in context.seeds(5)]}
    kinds["trained"] = [qnn.double() for qnn in sound_runs("Q1", context, 5, data.train)]
    x, lines = data.test.x, []
    with torch.no_grad():
        agreed = _tables(result, context)
        for kind, qnns in kinds.items():
            measures = {
                "largest f": [qnn(x) for qnn in qnns],
                "theorem 1 error": [qnn(x) - qnn(1 - x) for qnn in qnns],
                "theorem 2 error": [qnn.features(x) + qnn.features(1 - x) for qnn in qnns],
            }
            rows = [result.add("Q1", f"{name}, {kind}", (v.abs().max() for v in own)) for name, own in measures.items()]
            lines.append([kind, *rows])
    result.text("The theorems for Q1, as the largest absolute values over the 1968 test images, in float64:")
    result.table(["Weights", "f(x)", "f(x) - f(not x)", "g(x) + g(not x)"], lines)
    worst = max(value for row in result.rows if "error" in row.metric for value in row.values)
    result.summary = f"{sum(agreed)} of {len(agreed)} cells as published; the theorems hold to {worst:.0e}"
    return result
