"""A QNN on a state vector, for deep and narrow circuits whose paths outnumber their amplitudes.

Every layer is diagonal in its own basis, so it costs one phase for each amplitude and one Hadamard transform.
"""

import functools
import math

import torch
from torch import Tensor

from pl_negsym.engines.limits import by_rows
from pl_negsym.engines.paths import HADAMARD, PAULIS
from pl_negsym.engines.plan import Plan

_BLOCK = 4  # qubits that one matrix product transforms


def row_bytes(plan: Plan, n_outputs: int, n_features: int) -> int:
    """The memory that one row's backward pass needs."""
    return (4 * len(plan.layers) + 10) * n_outputs * 2 ** (n_features + 2) * plan.dtype.itemsize


def _tensor_product(vectors: Tensor) -> Tensor:
    """(..., qubits, 2) -> (..., 2**qubits)."""
    if vectors.shape[-2] == 1:
        return vectors.squeeze(-2)
    first, second = map(_tensor_product, vectors.tensor_split(2, -2))
    return (first[..., :, None] * second[..., None, :]).flatten(-2)


def _hadamards(state: Tensor, blocks: list[Tensor]) -> Tensor:
    """Each product transforms one block of qubits where it lies, so nothing is transposed."""
    last, *others = blocks
    parts, after = torch.view_as_real(state).reshape(-1, last.shape[0]).mm(last), last.shape[0]
    for block in others:
        parts = parts.view(-1, block.shape[0], after)
        parts, after = block.expand(parts.shape[0], -1, -1).bmm(parts), after * block.shape[0]
    return torch.view_as_complex(parts.view(*state.shape, 2))


def _pauli(state: Tensor, qubit: int, matrix: Tensor) -> Tensor:
    """The expectation (rows, outputs) of a matrix (outputs, 2, 2) on one qubit."""
    zero, one = state.unflatten(-1, (2**qubit, 2, -1)).unbind(-2)
    entries = [(zero, zero, matrix[:, 0, 0]), (one, one, matrix[:, 1, 1]), (zero, one, 2 * matrix[:, 0, 1])]
    return torch.stack([(bra.conj() * ket).sum((-2, -1)) * entry for bra, ket, entry in entries]).sum(0).real


def run(plan: Plan, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    """The readout (rows, outputs) or, if the plan measures them, the features (rows, outputs, qubits)."""
    n_outputs, _, n_features = weights.shape
    hadamard = HADAMARD.real.to(weights)
    singles = [hadamard] * (n_features + 1) + [PAULIS["I"].real.to(weights)]  # the last axis is re and im
    blocks = [functools.reduce(torch.kron, singles[max(k - _BLOCK, 0) : k]) for k in range(len(singles), 0, -_BLOCK)]
    angles = (plan.merge @ weights)[..., None] * weights.new_tensor([-0.5, 0.5])
    phases = _tensor_product(torch.complex(angles.cos(), angles.sin()))
    diagonals = torch.cat([phases, phases.conj()], -1).unbind(1)
    closing = (HADAMARD @ PAULIS[plan.circuit.readout] @ HADAMARD).to(phases)[None]
    if bias is not None:
        turn = torch.exp(0.5j * bias[:, None] * bias.new_tensor([-1, 1]))
        closing = turn.conj()[:, :, None] * closing * turn[:, None, :]

    def piece(x: Tensor) -> Tensor:
        half = torch.cat([torch.full_like(x[:, :1], -0.5), x], 1) * (math.pi / 2)  # the readout starts in |->
        qubits = torch.stack([half.cos(), half.sin()], -1)
        state = _tensor_product(qubits @ hadamard if plan.layers[0] == "XX" else qubits)[:, None] * diagonals[0]
        for diagonal in diagonals[1:]:
            state = _hadamards(state, blocks) * diagonal
        if plan.layers[-1] == "XX":
            state = _hadamards(state, blocks)
        if plan.circuit.feature == "I":
            return _pauli(state, 0, closing)
        matrix = PAULIS[plan.circuit.feature].to(state)[None]
        return torch.stack([_pauli(state, k + 1, matrix) for k in range(n_features)], -1)

    return by_rows(piece, x.to(weights.dtype), row_bytes(plan, n_outputs, n_features)) * plan.contrast
