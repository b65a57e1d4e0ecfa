"""The steps of `QNN.pruned`: how many inputs each stage keeps, which ones, and how the rest are retrained.

They work on tensors and on plain torch modules, and know nothing of how a QNN runs.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from pl_negsym.training import fit
from pl_negsym.training.batches import Batches, Data
from pl_negsym.training.losses import Loss, mse

_KEPT_IN_STAGE = 0.7  # the share of the inputs. Dropping them all at once leaves too little to retrain from
_RANKING_ROWS = 1024  # the inputs are ranked on a random sample of this many rows
_NEARLY_CONSTANT = 0.1  # an input whose spin has a smaller spread than this can stand in for a bias

# The defaults for retraining. The last stage is the longest, since only its result is kept.
_BATCH_SIZE = 128
_STAGE_STEPS = 200
_LAST_STAGE_STEPS = 1500


def stage_widths(present: int, wanted: int) -> Iterator[int]:
    """The number of inputs that are left after each stage, on the way from `present` down to `wanted`."""
    while present > wanted:
        present = max(wanted, int(present * _KEPT_IN_STAGE))
        yield present


def influences(outputs: Tensor, shifted_outputs: Tensor) -> Tensor:
    """How much of the outputs depends on the state of each data qubit, as a root mean square over rows and outputs.

    The mean of the outputs with a qubit turned a quarter turn each way is what they are when it is fully mixed.

    Args:
        outputs: The QNN's outputs (rows, outputs).
        shifted_outputs: The same with each data qubit in turn turned up, and down: (2, rows, outputs, 1, qubits).
    """
    with_qubit_mixed = shifted_outputs.mean(0).squeeze(2)
    changes = outputs[..., None] - with_qubit_mixed
    return changes.square().mean((0, 1)).sqrt()


def choose_qubits(
    width: int, x: Tensor, qubit_influences: Tensor, weights: Tensor, layers: Sequence[str]
) -> tuple[list[int], Tensor]:
    """Choose the data qubits whose inputs move the outputs most.

    An input that never changes moves nothing, but it adds a fixed phase, which is the only bias that keeps the
    symmetry. So the steadiest input stays, and takes over the mean phase of those that go.

    Args:
        width: The number of qubits to keep.
        x: The qubits' inputs (rows, qubits).
        qubit_influences: What `influences` gives on those rows.
        weights: The QNN's angles (outputs, layers, qubits).
        layers: The name of each layer.

    Returns:
        The indices of the kept qubits in rising order, and their angles (outputs, layers, width).
    """
    spins = (math.pi * x).cos()  # each qubit's <Z> after the encoding: +1 for the bit 0, and -1 for 1
    spreads = spins.std(0, correction=0)
    means = spins.mean(0)
    scores = qubit_influences * spreads

    steadiest = int((means.abs() - spreads).argmax())
    has_bias_input = width > 1 and spreads[steadiest] < _NEARLY_CONSTANT < means[steadiest].abs()
    if has_bias_input:
        scores[steadiest] = math.inf
    kept = scores.topk(width).indices.sort().values

    weights = weights.clone()
    if has_bias_input:
        zz_layers = [layer for layer, name in enumerate(layers) if name == "ZZ"]
        means_of_dropped = means.index_fill(0, kept, 0)
        dropped_phase = weights[:, zz_layers] @ means_of_dropped
        weights[:, zz_layers, steadiest] += dropped_phase / means[steadiest]
    return kept.tolist(), weights[..., kept]


class Retraining:
    """Trains the narrower model of each stage, on a loss or else to imitate the model that is being pruned.

    Args:
        teacher: The model that is being pruned.
        data: Training data, as for `fit`.
        loss: As for `fit`. With `None`, the loss is the squared distance to the teacher's outputs.
        options: Further arguments of `fit`.

    Attributes:
        ranking_rows: A random sample of the rows of `data`, on which to rank the inputs.
    """

    def __init__(self, teacher: nn.Module, data: Data, loss: str | Loss | None, options: Mapping[str, Any]) -> None:
        self._teacher = teacher
        self._data = data
        self._loss = loss
        self._options = options
        usual_batch_size = "auto" if isinstance(data, DataLoader) else _BATCH_SIZE
        self._batch_size = options.get("batch_size", usual_batch_size)

        weights = next(teacher.parameters())
        batches = Batches(data, self._batch_size, weights, None)
        self._steps_in_epoch = len(batches)
        self.ranking_rows = _random_rows(batches, _RANKING_ROWS).to(weights)

    def train(self, student: nn.Module, *, is_last_stage: bool) -> None:
        """Train one stage's model in place."""
        steps = _LAST_STAGE_STEPS if is_last_stage else _STAGE_STEPS
        options: dict[str, Any] = {
            "epochs": math.ceil(steps / self._steps_in_epoch),
            "batch_size": self._batch_size,
            "schedule": "cosine",
            "progress": False,
            **self._options,
        }
        objective = self._imitation_loss if self._loss is None else None
        fit(student, self._data, self._loss, objective=objective, **options)

    def _imitation_loss(self, student: nn.Module, x: Tensor, *_labels: Tensor) -> Tensor:
        with torch.no_grad():
            target = self._teacher(x)
        return mse(student(x), target)


def _random_rows(batches: Batches, most_rows: int) -> Tensor:
    """The inputs of the first rows of a shuffled epoch."""
    pieces = []
    n_rows = 0
    for x, *_ in batches.epoch(shuffle=True):
        pieces.append(x)
        n_rows += len(x)
        if n_rows >= most_rows:
            break
    return torch.cat(pieces)[:most_rows]
