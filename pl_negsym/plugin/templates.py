"""PennyLane's templates as `Template`s, so that their gates are worked out once and not at each call."""

import functools
import math
from typing import cast

import numpy as np
import pennylane as qp
from pennylane.operation import Operator

from pl_negsym.circuit import Gate, gates
from pl_negsym.circuit.templates import Template
from pl_negsym.plugin.hardware_efficient import HardwareEfficient
from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.reader import KINDS, Reader, Step
from pl_negsym.plugin.star_circuit import StarCircuit

# Templates whose gates follow from the shapes of their parameters, and each take one entry of those as its angle.
# For each, the number of axes that every parameter has without a batch.
LAYERED_TEMPLATES: dict[type, tuple[int, ...]] = {
    qp.AngleEmbedding: (1,),
    qp.QAOAEmbedding: (1, 2),
    qp.BasicEntanglerLayers: (2,),
    qp.StronglyEntanglingLayers: (3,),
    qp.SimplifiedTwoDesign: (1, 3),
    qp.RandomLayers: (2,),
    qp.QFT: (),
}


class _TableReader(Reader):
    """Reads operations that are known to be in the gate table."""

    def add_other(self, op: Operator) -> None:
        raise AssertionError(f"{op.name} is not in the gate table")


def _is_plain(setting: object) -> bool:
    """Whether a template's setting is a number or a gate of the table. A function could do anything."""
    if isinstance(setting, tuple):
        return all(map(_is_plain, setting))
    return isinstance(setting, int | float) or (isinstance(setting, type) and setting in KINDS)


def _numbered_arrays(shapes: tuple[tuple[int, ...], ...]) -> list[np.ndarray]:
    """Arrays of these shapes, whose entries count 0, 1, 2, ... through all of them."""
    arrays = []
    start = 0
    for shape in shapes:
        end = start + math.prod(shape)
        arrays.append(np.arange(start, end, dtype=float).reshape(shape))
        start = end
    return arrays


@functools.lru_cache(maxsize=256)
def _layered_template(
    op_type: type[Operator], n_wires: int, shapes: tuple[tuple[int, ...], ...], settings: tuple[tuple[str, object], ...]
) -> Template:
    """One of `LAYERED_TEMPLATES`, decomposed with the parameters 0, 1, 2, ... Each gate's angle then tells its slot."""
    wires = qp.wires.Wires(range(n_wires))
    with unrecorded():
        operations = op_type.compute_decomposition(*_numbered_arrays(shapes), wires=wires, **dict(settings))
    table_gates = []
    for step in _TableReader().add_all(operations).steps:
        assert isinstance(step.kind, gates.PauliGate)
        numbers = cast(tuple[int, ...], step.wires)
        if not step.values:
            table_gates.append(Gate(step.kind, numbers))
        elif shapes:
            table_gates.append(Gate(step.kind, numbers, slot=int(step.values[0])))
        else:  # a template without parameters, such as the QFT, has fixed angles
            table_gates.append(Gate(step.kind.at(step.values[0]), numbers))
    return Template(n_wires, [math.prod(shape) for shape in shapes], table_gates)


@functools.lru_cache(maxsize=256)
def _basis_state_template(n_wires: int) -> Template:
    """X to the power of a bit on each wire. Its one array is the bits."""
    flips = [Gate(gates.X_POWER, (wire,), slot=wire) for wire in range(n_wires)]
    return Template(n_wires, [n_wires], flips)


@functools.lru_cache(maxsize=256)
def _iqp_template(n_wires: int, pairs: tuple[tuple[int, ...], ...], repeats: int) -> Template:
    """The gates of `qp.IQPEmbedding`. Its two arrays are the features, and their products in pairs."""
    layer = []
    for wire in range(n_wires):
        layer += [Gate(gates.H, (wire,)), Gate(gates.RZ, (wire,), slot=wire)]
    for slot, pair in enumerate(pairs, start=n_wires):
        layer.append(Gate(gates.rotation("ZZ"), pair, slot))
    return Template(n_wires, [n_wires, len(pairs)], layer * repeats)


def _read_iqp(op: Operator) -> Step:
    wires = op.wires.labels
    index_of = {wire: index for index, wire in enumerate(wires)}
    pairs = tuple((index_of[first], index_of[second]) for first, second in op.hyperparameters["pattern"])
    firsts, seconds = np.array(pairs, int).reshape(-1, 2).T
    (x,) = op.data
    products = x[..., firsts] * x[..., seconds]
    template = _iqp_template(len(wires), pairs, op.hyperparameters["n_repeats"])
    return Step(template, wires, (x, products), axes=(1, 1))


def _read_layered(op: Operator) -> Step:
    wires = op.wires.labels
    op_type: type = type(op)
    axes = LAYERED_TEMPLATES[op_type]
    # The shapes leave out any batch, which comes first.
    shapes = tuple(tuple(value.shape[value.ndim - n_axes :]) for value, n_axes in zip(op.data, axes, strict=True))
    settings = tuple((name, value) for name, value in op.hyperparameters.items() if name != "num_wires")
    return Step(_layered_template(op_type, len(wires), shapes, settings), wires, op.data, axes)


def read_template(op: Operator) -> Step | None:
    """A template as one step, or `None` if the operation is not among the templates that are kept whole."""
    op_type = type(op)
    if op_type in (StarCircuit, HardwareEfficient):
        return Step(op.template, op.wires.labels, op.data, op.ndim_params)
    if op_type in (qp.BasisState, qp.BasisEmbedding):
        return Step(_basis_state_template(len(op.wires)), op.wires.labels, op.data, axes=(1,))
    if op_type is qp.IQPEmbedding:
        return _read_iqp(op)
    if op_type in LAYERED_TEMPLATES and all(map(_is_plain, op.hyperparameters.values())):
        return _read_layered(op)
    return None
