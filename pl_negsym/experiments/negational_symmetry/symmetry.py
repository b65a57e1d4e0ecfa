"""Tables 1 and 2, and Theorems 1 and 2: how a QNN's output f and its features g change under negation.

Theorem 1 says that f(x) = f(not x), and Theorem 2 that g(x) = -g(not x). The tables give such a relation for each
kind of layer and each Pauli that can be measured.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pl_negsym.experiments.negational_symmetry.common.datasets import PAPER_PIXELS, mnist
from pl_negsym.experiments.negational_symmetry.common.models import LAYERS, as_qnn
from pl_negsym.experiments.negational_symmetry.common.protocols import sound_runs
from pl_negsym.experiments.runner.context import Context
from pl_negsym.experiments.runner.result import Line, Result, Row
from pl_negsym.nn.qnn import QNN

_SEEDS = 5
_TOLERANCE = 1e-10  # in float64, a difference below this counts as rounding
_TABLE_BITS = 6  # few enough to try every bit string

# The output, for each sequence of layers and each Pauli on the readout qubit.
_TABLE_1 = {
    "XX": {"Z": "constant -1", "X": "zero", "Y": "zero"},
    "ZZ": {"Z": "even", "X": "zero", "Y": "odd"},
    "XX-ZZ": {"Z": "even", "X": "zero", "Y": "odd"},
    "ZZ-XX": {"Z": "even", "X": "zero", "Y": "odd"},
}
# The features of Q1, for each Pauli on the data qubits.
_TABLE_2 = {"Z": "odd", "X": "zero", "Y": "odd"}


def classify(values: Tensor, negated: Tensor) -> str:
    """Name the relation between a function's values on all bit strings and those on their negations."""
    # Each residual vanishes if its relation holds. A constant is even too, so the constants come first.
    residuals = {
        "zero": values,
        "constant -1": values + 1,
        "even": values - negated,
        "odd": values + negated,
    }
    for relation, residual in residuals.items():
        if residual.abs().max() < _TOLERANCE:
            return relation
    return "none"


def _random_qnns(context: Context, width: int, layers: str, readout: str = "Z") -> list[QNN]:
    """A QNN in float64 for each seed, with angles that are uniform on the whole circle."""
    qnns = []
    for seed in context.seeds(_SEEDS):
        torch.manual_seed(seed)
        qnn = QNN(width, 1, layers, readout=readout, backend=context.backend, dtype=torch.float64)
        nn.init.uniform_(qnn.weights, 0, 2 * math.pi)
        qnns.append(qnn)
    return qnns


def _table_1(result: Result, context: Context, strings: Tensor) -> list[Row]:
    rows = []
    lines: list[Line] = []
    for layers, published_relations in _TABLE_1.items():
        for pauli, published in published_relations.items():
            qnns = _random_qnns(context, _TABLE_BITS, layers, readout=pauli)
            relations = [classify(qnn(strings), qnn(~strings)) for qnn in qnns]
            row = result.add(layers, f"{pauli} readout", relations, published)
            rows.append(row)
            lines.append([layers, pauli, row, published])
    result.table(["Layers", "Readout", "Computed", "Table 1"], lines)
    return rows


def _table_2(result: Result, context: Context, strings: Tensor) -> list[Row]:
    layers = LAYERS["Q1"]
    rows = []
    lines: list[Line] = []
    for pauli, published in _TABLE_2.items():
        qnns = _random_qnns(context, _TABLE_BITS, layers)
        relations = [classify(qnn.features(strings, pauli), qnn.features(~strings, pauli)) for qnn in qnns]
        row = result.add(layers, f"{pauli} features", relations, published)
        rows.append(row)
        lines.append([pauli, row, published])
    result.table([f"Features of {layers}", "Computed", "Table 2"], lines)
    return rows


@torch.no_grad()
def _published_tables(result: Result, context: Context) -> list[Row]:
    """Add Tables 1 and 2. Returns a row for each of their cells."""
    one_bit = torch.tensor([False, True])
    strings = torch.cartesian_prod(*[one_bit] * _TABLE_BITS)
    result.text(
        f"Each cell is classified from the values on all {len(strings)} strings of {_TABLE_BITS} bits, for random "
        f"angles, to {_TOLERANCE:g}. *Even* means f(x) = f(not x), and *odd* f(x) = -f(not x)."
    )
    return _table_1(result, context, strings) + _table_2(result, context, strings)


@torch.no_grad()
def _theorems_table(result: Result, qnns_by_weights: dict[str, Sequence[QNN]], x: Tensor) -> float:
    """Add a table of how far each theorem is off on the images `x`. Returns the largest error of all."""
    lines: list[Line] = []
    errors = []
    for weights, qnns in qnns_by_weights.items():
        largest_outputs = [qnn(x).abs().max() for qnn in qnns]
        output_errors = [(qnn(x) - qnn(1 - x)).abs().max() for qnn in qnns]
        feature_errors = [(qnn.features(x) + qnn.features(1 - x)).abs().max() for qnn in qnns]
        largest_output = result.add("Q1", f"largest f, {weights}", largest_outputs)
        theorem_1 = result.add("Q1", f"theorem 1 error, {weights}", output_errors)
        theorem_2 = result.add("Q1", f"theorem 2 error, {weights}", feature_errors)
        lines.append([weights, largest_output, theorem_1, theorem_2])
        errors.extend([theorem_1.highest, theorem_2.highest])
    result.text("The theorems for Q1, as the largest absolute values over the 1968 test images, in float64:")
    result.table(["Weights", "f(x)", "f(x) - f(not x)", "g(x) + g(not x)"], lines)
    return max(errors)


def run(context: Context) -> Result:
    """Compute each cell of the two tables, and check both theorems on a random and a trained Q1."""
    result = Result("Tables 1 and 2, Theorems 1 and 2")
    data = mnist(context.data)
    random_qnns = _random_qnns(context, PAPER_PIXELS, LAYERS["Q1"])
    trained_qnns = [as_qnn(model).double() for model in sound_runs("Q1", context, _SEEDS, data.train)]

    cells = _published_tables(result, context)
    largest_error = _theorems_table(result, {"random": random_qnns, "trained": trained_qnns}, data.test.x)
    n_as_published = sum(str(cell) == cell.paper for cell in cells)
    result.summary = f"{n_as_published} of {len(cells)} cells as published; the theorems hold to {largest_error:.0e}"
    return result
