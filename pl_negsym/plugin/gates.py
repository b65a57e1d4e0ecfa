"""A tape's operations as one- and two-qubit gates, and their matrices, many at a time."""

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pennylane as qp
import torch
from torch import Tensor

from pl_negsym.engines.paths import HADAMARD, PAULIS
from pl_negsym.plugin.queuing import unrecorded

Item = TypeVar("Item")

# Each takes its Pauli's eigenvectors for +1 and -1 to |0> and |1>.
TURNS = {"X": HADAMARD, "Y": HADAMARD @ torch.diag(HADAMARD.new_tensor([1, -1j])), "Z": PAULIS["I"]}

_CONDITIONALS = {
    (side, basis): torch.einsum(pattern, turn, turn.conj(), PAULIS["I"], PAULIS["I"]).reshape(16, 8)
    for side, pattern in enumerate(["sa,sb,ik,jl->aibjskl", "sa,sb,ik,jl->iajbskl"])
    for basis, turn in TURNS.items()
}

_BASES: dict[str, tuple[str | None, ...]] = {
    **dict.fromkeys(["PauliX", "RX", "SX"], ("X",)),
    **dict.fromkeys(["PauliY", "RY"], ("Y",)),
    **dict.fromkeys(["PauliZ", "RZ", "PhaseShift", "U1", "S", "T"], ("Z",)),
    **{f"Ising{p}{p}": (p, p) for p in "XYZ"},
    **dict.fromkeys(["CNOT", "CRX"], ("Z", "X")),
    **dict.fromkeys(["CY", "CRY"], ("Z", "Y")),
    **dict.fromkeys(["CZ", "CRZ", "ControlledPhaseShift"], ("Z", "Z")),
}
# Gates whose matrix follows from their class and their angles alone.
_FIXED = {"PauliX", "PauliY", "PauliZ", "Hadamard", "S", "T", "SX", "CNOT", "CY", "CZ", "CH", "SWAP", "ISWAP"}
_ROTATIONS = (set(_BASES) - _FIXED) | {"IsingXY", "SingleExcitation"}  # each is exp(i angle G)
_ANGLED = _ROTATIONS | {"Rot", "U2", "U3", "CRot"}
_SIMPLE_CHANNELS = {"DepolarizingChannel", "BitFlip", "PhaseFlip", "AmplitudeDamping", "PhaseDamping"}


class Unsupported(Exception):
    """The circuit is not of the shape that an engine needs. The text names the gate."""

    @classmethod
    def gate(cls, op: Any, reason: str) -> "Unsupported":
        wires = ", ".join(map(repr, op.wires[:6])) + ", ..." * (len(op.wires) > 6)
        return cls(f"{op.name} on wires [{wires}] {reason}")


def is_channel(op: Any) -> bool:
    return isinstance(op, qp.operation.Channel)


def elementary(operations: Iterable[Any]) -> Iterator[Any]:
    """The operations as unitaries on one or two wires and channels on one."""
    for op in operations:
        if op.name in _ANGLED or op.name in _FIXED:
            yield op
        elif isinstance(op, qp.GlobalPhase | qp.Identity):
            continue
        elif is_channel(op) and len(op.wires) == 1:
            yield op
        elif op.has_matrix and isinstance(op, qp.operation.Operation) and len(op.wires) in (1, 2):
            if isinstance(op, qp.Projector):
                raise Unsupported.gate(op, "is not unitary")
            yield op
        elif op.has_decomposition and not isinstance(op, qp.StatePrep | qp.QubitUnitary):
            with unrecorded():
                parts = op.decomposition()
            if op.has_matrix and not isinstance(op, qp.ops.Prod) and any(len(p.wires) > 1 for p in parts):
                raise Unsupported.gate(op, "entangles more than two wires")
            yield from elementary(parts)
        else:
            raise Unsupported.gate(op, "is not made of one- and two-qubit gates")


def bases(op: Any) -> tuple[str | None, ...]:
    """For each wire, the Pauli in whose basis the gate is diagonal there, or `None`."""
    if op.name in _BASES:
        return _BASES[op.name]
    if isinstance(op, qp.ops.Adjoint | qp.ops.Pow):
        return bases(op.base)
    if isinstance(op, qp.ops.Controlled) and len(op.control_wires) == 1:
        return ("Z", *bases(op.base))
    if isinstance(op, qp.PauliRot):
        return tuple(op.hyperparameters["pauli_word"].replace("I", "Z"))
    return ("Z" if op.name == "MultiRZ" else None,) * len(op.wires)


def batch_size(ops: Iterable[Any]) -> int | None:
    """What `tape.batch_size` gives, without its 50 microseconds a gate."""
    sizes: set[tuple[int, ...]] = set()
    for op in ops:
        if op.name in _ANGLED:
            sizes.update(getattr(angle, "shape", ()) for angle in op.data)
        elif op.name not in _FIXED and op.batch_size is not None:
            sizes.add((op.batch_size,))
    sizes.discard(())
    if len(sizes) > 1 or any(len(size) > 1 for size in sizes):
        raise ValueError(f"Batched gates must share one length, but their shapes are {sorted(map(tuple, sizes))}.")
    if (0,) in sizes:
        raise ValueError("A gate has an empty batch. Pass at least one row.")
    return sizes.pop()[0] if sizes else None


def kind(op: Any) -> Hashable:
    """Equal for gates whose matrices can be computed together."""
    if op.name in _ANGLED:
        return op.name, *(getattr(angle, "shape", ()) for angle in op.data)
    if op.name in _SIMPLE_CHANNELS and isinstance(op.data[0], float):
        return op.name, op.data[0]
    return op.name if op.name in _FIXED else id(op)


def as_tensor(value: Any) -> Tensor:
    return value if isinstance(value, Tensor) else torch.from_numpy(np.array(value))


def in_double(value: Any) -> Any:
    """A parameter of any interface in double precision, with its gradient."""
    wider = {"float32": "float64", "complex64": "complex128"}.get(qp.math.get_dtype_name(value))
    return value if wider is None else qp.math.cast(value, wider)


def stack(values: Sequence[Any]) -> Tensor:
    """Tensors, arrays or numbers of one shape as one CPU tensor."""
    if not any(isinstance(value, Tensor) for value in values):
        return as_tensor(values)
    tensors = [as_tensor(value) for value in values]
    return torch.stack(tensors if len({t.device for t in tensors}) == 1 else [t.cpu() for t in tensors]).cpu()


@functools.cache
def _fixed_matrix(gate: Any) -> Any:
    return np.array(gate.compute_matrix(), complex)


@functools.cache
def _spectrum(gate: Any, n_wires: int) -> tuple[Any, Any]:
    """The eigenvalues of a rotation's generator, and their projectors as rows."""
    with unrecorded():
        generator = qp.matrix(gate(0.0, range(n_wires)).generator(), range(n_wires))
    values, vectors = np.linalg.eigh(generator.astype(complex))
    return values, np.einsum("ak,bk->kab", vectors, vectors.conj()).reshape(len(values), -1)


def matrices(ops: Sequence[Any], rows: Tensor) -> Tensor:
    """For gates of one `kind`: complex128 (gates or 1, rows or 1, size, size), on the device of `rows`.

    `rows` picks from the batch. A channel gives its Kraus operators along the second axis instead.
    """
    op, size = ops[0], 2 ** len(ops[0].wires)
    gate: Any = type(op)
    if op.name in _ANGLED:
        angles = [stack(column).double().reshape(len(ops), -1) for column in zip(*(o.data for o in ops), strict=True)]
        angles = [a[:, rows.cpu()] if a.shape[1] > len(rows) else a for a in angles]
        if op.name in _ROTATIONS:
            exponents, projectors = map(torch.from_numpy, _spectrum(gate, len(op.wires)))
            phases = angles[0][..., None] * exponents
            result = torch.complex(phases.cos(), phases.sin()) @ projectors
        else:
            result = gate.compute_matrix(*(angle.flatten() for angle in torch.broadcast_tensors(*angles)))
        result = result.reshape(len(ops), -1, size, size)
    elif is_channel(op):
        if op.batch_size:
            raise Unsupported.gate(op, "has a batch of strengths")
        result = stack(op.kraus_matrices())[None]
    else:
        result = as_tensor(_fixed_matrix(gate) if op.name in _FIXED else op.matrix()).reshape(1, -1, size, size)
        result = result[:, rows.to(result.device)] if result.shape[1] > len(rows) else result
    return result.to(rows.device, torch.complex128)


def conditional(matrix: Tensor, side: int, basis: str) -> Tensor:
    """Two-qubit gates (..., 4, 4) that are diagonal in `basis` on wire `side`, as the gates (..., 2, 2, 2)
    that the other wire gets for each eigenvector."""
    return (matrix.flatten(-2) @ _CONDITIONALS[side, basis].to(matrix)).unflatten(-1, (2, 2, 2))


def by_kind(items: Sequence[Item], key: Callable[[Item], Hashable], build: Callable[[list[Item]], Tensor]) -> Tensor:
    """`build` for each group of items with one key, joined in the items' order as (items, ...)."""
    groups = defaultdict(list)
    for index, item in enumerate(items):
        groups[key(item)].append(index)
    parts = [build([items[index] for index in group]) for group in groups.values()]
    if len(parts) == 1 and len(parts[0]) == len(items):
        return parts[0]
    shape = [max(sizes) for sizes in zip(*(part.shape[1:] for part in parts), strict=True)]
    parts = [part.expand(len(group), *shape) for part, group in zip(parts, groups.values(), strict=True)]
    order = torch.tensor([index for group in groups.values() for index in group], device=parts[0].device)
    return torch.cat(parts)[order.argsort()]
