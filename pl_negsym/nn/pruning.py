"""Dropping a QNN's inputs in stages, and retraining it after each."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader

from pl_negsym.training import fit
from pl_negsym.training.batches import Batches
from pl_negsym.training.losses import Loss, mse

if TYPE_CHECKING:
    from pl_negsym.nn.qnn import QNN

_KEPT_IN_STAGE = 0.7  # of the inputs. Dropping them all at once leaves too little to retrain from
_RANKING_ROWS = 1024
_BATCH = 128
_STAGE_STEPS = 200
_LAST_STAGE_STEPS = 1500
_NEARLY_CONSTANT = 0.1  # an input whose spin has a smaller spread than this can stand in for a bias


def _widths(present: int, wanted: int) -> Iterator[int]:
    while present > wanted:
        present = max(wanted, int(present * _KEPT_IN_STAGE))
        yield present


def _influences(qnn: "QNN", x: Tensor) -> Tensor:
    """How much of the outputs depends on the state of each data qubit, as a root mean square over the rows.

    The mean of the outputs with a qubit turned a quarter turn each way is what they are when it is fully mixed.
    """
    rows, bits = qnn._rows(x, qnn.weights)
    without_each = qnn._engine_for(rows, bits).shifted(rows, qnn.weights, qnn.bias, inputs=True).mean(0).squeeze(2)
    return (qnn(x)[..., None] - without_each).square().mean((0, 1)).sqrt()


@torch.no_grad()
def _narrowed(qnn: "QNN", width: int, x: Tensor) -> "QNN":
    """A QNN on the inputs that move the outputs most.

    An input that never changes moves nothing, but it adds a fixed phase, which is the only bias that keeps the
    symmetry. So the steadiest input stays, and takes over the mean phase of those that go.
    """
    spins = (math.pi * qnn.columns_in_use(x)).cos()
    spreads, means = spins.std(0, correction=0), spins.mean(0)
    merits = _influences(qnn, x) * spreads
    steadiest = int((means.abs() - spreads).argmax())
    has_bias_input = width > 1 and spreads[steadiest] < _NEARLY_CONSTANT < means[steadiest].abs()
    if has_bias_input:
        merits[steadiest] = math.inf
    kept = merits.topk(width).indices.sort().values

    weights = qnn.weights.clone()
    if has_bias_input:
        mean_of_dropped = means.index_fill(0, kept, 0)
        phase_layers = [layer for layer, name in enumerate(qnn.layers.split("-")) if name == "ZZ"]
        weights[:, phase_layers, steadiest] += weights[:, phase_layers] @ mean_of_dropped / means[steadiest]
    columns = qnn.inputs or range(qnn.in_features)
    return qnn._copy_with([columns[place] for place in kept.tolist()], weights[..., kept])


def _some_rows(batches: Batches) -> Tensor:
    pieces = []
    for x, *_ in batches.epoch(shuffle=True):
        pieces.append(x)
        if sum(map(len, pieces)) >= _RANKING_ROWS:
            break
    return torch.cat(pieces)[:_RANKING_ROWS]


def prune(qnn: "QNN", n_inputs: int, data: Any, loss: str | Loss | None, options: dict[str, Any]) -> "QNN":
    """See `QNN.pruned`. `qnn` runs exactly and without noise."""
    batch_size = options.get("batch_size", "auto" if isinstance(data, DataLoader) else _BATCH)
    batches = Batches(data, batch_size, qnn.weights, None)
    x = _some_rows(batches).to(qnn.weights)

    def imitation(model: nn.Module, x: Tensor, *_labels: Tensor) -> Tensor:
        with torch.no_grad():
            target = qnn(x)
        return mse(model(x), target)

    small = qnn
    for width in _widths(qnn.weights.shape[-1], n_inputs):
        small = _narrowed(small, width, x)
        steps = _LAST_STAGE_STEPS if width == n_inputs else _STAGE_STEPS
        usual: dict[str, Any] = {"epochs": math.ceil(steps / len(batches)), "batch_size": batch_size}
        usual |= {"schedule": "cosine", "progress": False}
        fit(small, data, loss, objective=imitation if loss is None else None, **usual | options)
    return small
