"""PennyLane's templates as `Template`s, so that their gates are worked out once and not at each call."""

import functools
import itertools
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import pennylane as qp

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
    def add_other(self, op: Any) -> None:
        raise AssertionError(f"{op.name} is not in the gate table")


def _is_plain(setting: Any) -> bool:
    """Whether a template's setting is a number or a gate of the table. A function could do anything."""
    if isinstance(setting, tuple):
        return all(map(_is_plain, setting))
    return isinstance(setting, int | float) or (isinstance(setting, type) and setting in KINDS)


@functools.lru_cache(maxsize=256)
def _probed(operation: Any, n_wires: int, shapes: tuple[tuple[int, ...], ...], settings: tuple[Any, ...]) -> Template:
    """Decompose a template whose parameters are 0, 1, 2, ... Each gate's angle then tells its slot."""
    sizes = [math.prod(shape) for shape in shapes]
    starts = itertools.accumulate(sizes, initial=0)
    probes = [
        np.arange(start, start + size, 1.0).reshape(shape)
        for start, size, shape in zip(starts, sizes, shapes, strict=False)
    ]
    with unrecorded():
        parts = operation.compute_decomposition(*probes, wires=qp.wires.Wires(range(n_wires)), **dict(settings))
    own_gates = []
    for kind, wires, values, _ in _TableReader().add_all(parts).steps:
        if not shapes and values:  # its angles are its own
            kind, values = kind.at(values[0]), ()  # type: ignore[union-attr]
        own_gates.append(Gate(kind, wires, int(values[0]) if values else None))  # type: ignore[arg-type]
    return Template(n_wires, sizes, own_gates)


@functools.lru_cache(maxsize=256)
def _bits(n_wires: int) -> Template:
    return Template(n_wires, [n_wires], [Gate(gates.X_POWER, (wire,), wire) for wire in range(n_wires)])


@functools.lru_cache(maxsize=256)
def _iqp(n_wires: int, pairs: tuple[tuple[int, ...], ...], repeats: int) -> Template:
    """Its arrays are the features, and their products in pairs."""
    layer = [gate for wire in range(n_wires) for gate in (Gate(gates.H, (wire,)), Gate(gates.RZ, (wire,), wire))]
    layer += [Gate(gates.rotation("ZZ"), pair, slot) for slot, pair in enumerate(pairs, n_wires)]
    return Template(n_wires, [n_wires, len(pairs)], layer * repeats)


def read_template(op: Any) -> Step | None:
    """An operation as one step, or `None` if it is no such template."""
    operation: Any = type(op)
    wires: tuple[Hashable, ...] = op.wires.labels
    if operation in (StarCircuit, HardwareEfficient):
        return Step(op.template, wires, op.data, op.ndim_params)
    if operation in (qp.BasisState, qp.BasisEmbedding):
        return Step(_bits(len(wires)), wires, op.data, (1,))
    if operation is qp.IQPEmbedding:
        place_of = {wire: place for place, wire in enumerate(wires)}
        pairs = tuple((place_of[first], place_of[second]) for first, second in op.hyperparameters["pattern"])
        firsts, seconds = np.array(pairs, int).reshape(-1, 2).T
        (x,) = op.data
        template = _iqp(len(wires), pairs, op.hyperparameters["n_repeats"])
        return Step(template, wires, (x, x[..., firsts] * x[..., seconds]), (1, 1))
    if operation in LAYERED_TEMPLATES and all(map(_is_plain, op.hyperparameters.values())):
        axes = LAYERED_TEMPLATES[operation]
        shapes = tuple(tuple(value.shape[value.ndim - own :]) for value, own in zip(op.data, axes, strict=True))
        settings = tuple((name, value) for name, value in op.hyperparameters.items() if name != "num_wires")
        return Step(_probed(operation, len(wires), shapes, settings), wires, op.data, axes)
    return None
