"""Any star circuit as a sum over paths.

In each layer the hub has a value s, 0 or 1, in that layer's basis, and every other qubit gets a gate U_s.
A density matrix has one such value p for its ket and one q for its bra: the layer's *digit*, 2p + q. Once
every layer's digit is fixed (a *term*), each qubit evolves on its own, by linear maps. So

    <O_1 ... O_n> = Re sum over terms of  product over qubits k of  tr(O_k maps_k(rho_k))

The hub is one more qubit, whose map keeps the entry (p, q) of its state and drops the rest.

A 2x2 matrix is a row-major vector of 4, a map is a 4x4 matrix on those, and an observable is a covector.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pl_negsym.circuit import gates
from pl_negsym.engines.precision import in_double
from pl_negsym.engines.transfer import kraus_map, sandwich
from pl_negsym.randomness import current_generator

PAULIS = {letter: torch.from_numpy(matrix) for letter, matrix in gates.LETTERS.items()}
COVECTORS = {letter: matrix.T.flatten() for letter, matrix in PAULIS.items()}
IDENTITY_MAP = sandwich(PAULIS["I"], PAULIS["I"])


def _turn_map(basis: str) -> Tensor:
    total = IDENTITY_MAP
    for gate in gates.TURNS[basis]:
        total = kraus_map(torch.from_numpy(gate.matrix)[None]) @ total
    return total


TURN_MAPS = {basis: _turn_map(basis) for basis in "XYZ"}  # each takes its basis to that of the digits


def noise_map(channels: Sequence[gates.Channel]) -> Tensor:
    """The map (4, 4) of one-qubit channels in turn."""
    total = IDENTITY_MAP
    for channel in channels:
        total = kraus_map(torch.from_numpy(channel.kraus)) @ total
    return total


def live_digits(vectors: Tensor) -> list[int]:
    """The digits at which any of these constant vectors (..., 4) is not zero."""
    return (vectors.abs().reshape(-1, 4).amax(0) > gates.ROUNDING).nonzero().flatten().tolist() or [0]


def choose_digits(n_layers: int, first: Sequence[int], last: Sequence[int], *, hermitian: bool) -> list[list[int]]:
    """Each layer's digits, given those that the hub's state and its observables leave alive.

    Swapping kets and bras conjugates a term of a Hermitian observable, so its last digit need never be 2.
    """
    digits = [list(first)] + [[0, 1, 2, 3]] * (n_layers - 1)
    digits[-1] = [d for d in digits[-1] if d in last and not (hermitian and d == 2)] or [0]
    return digits


def hub_maps(after: Sequence[Tensor], digits: Sequence[list[int]], *, hermitian: bool) -> list[Tensor]:
    """For each layer, (..., digits, 4, 4): keep one entry, then apply the layer's map `after` (..., 4, 4)."""
    maps = []
    for index, (matrix, kept) in enumerate(zip(after, digits, strict=True), 1):
        keep = torch.eye(4, dtype=matrix.dtype, device=matrix.device)
        if hermitian and index == len(digits):
            keep[1, 1] = 2  # it stands for its conjugate too
        maps.append(matrix[..., None, :, :] * keep[kept].unsqueeze(1))
    return maps


def leaf_maps(unitaries: Tensor, digits: list[int]) -> Tensor:
    """The maps (..., digits, 4, 4) of a layer's gates (..., 2, 2, 2), U_0 and U_1."""
    pair = unitaries.unbind(-3)
    return torch.stack([sandwich(pair[digit // 2], pair[digit % 2]) for digit in digits], -3)


def pull_back(covectors: Tensor, maps: Sequence[Tensor]) -> Tensor:
    """Carry observables (..., count, 4) back through the layers' maps, to (..., count, terms, 4)."""
    count = covectors.shape[-2]
    for layer in reversed(maps):
        wide = covectors @ layer.transpose(-3, -2).flatten(-2)
        covectors = wide.reshape(*wide.shape[:-2], -1, 4)
    return covectors.unflatten(-2, (count, -1))


def factors(covectors: Tensor, maps: Sequence[Tensor], states: Tensor) -> Tensor:
    """The factors (wires, rows or 1, count, terms) of observables (count, 4) in states (wires, rows or 1, 4).

    Each layer's maps are (wires, rows or 1, digits, 4, 4).
    """
    pulled = pull_back(covectors, maps)
    flat = pulled.flatten(2, 3).mT
    values = states @ flat.squeeze(1) if flat.shape[1] == 1 else (states[:, :, None] @ flat).squeeze(2)
    return values.unflatten(2, pulled.shape[2:4])


def joint(outcomes: Tensor) -> Tensor:
    """The sum (rows, choices**wires) for each choice among the wires' factors (wires, rows, choices, terms)."""
    halves = []
    for half in outcomes.tensor_split([math.ceil(len(outcomes) / 2)]):
        product = torch.ones_like(outcomes[0, :, :1])
        for own in half:
            product = (product[:, :, None] * own[:, None]).flatten(1, 2)
        halves.append(product)
    return (halves[0] @ halves[1].mT).real.flatten(1)


def meet(covectors: Tensor, maps: Sequence[Tensor], states: Tensor) -> Tensor:
    """The factors (..., count, terms, states) of observables (count, 4) in states (states, 4).

    Each side crosses half of the layers, so only the last product is as large as the result. The terms come in
    another order than `pull_back`'s.
    """
    half = len(maps) // 2
    pulled = pull_back(covectors, maps[half:])
    pushed = pull_back(states, [layer.mT for layer in reversed(maps[:half])]).transpose(-3, -2)
    factors = pulled.flatten(-3, -2) @ pushed.flatten(-3, -2).mT
    return factors.reshape(*factors.shape[:-2], len(covectors), -1, len(states))


def sample(factors: Tensor, shots: int) -> Tensor:
    """Joint outcomes (rows, shots, qubits), given the factors (qubits, rows, 2, terms) of both outcomes."""
    device = factors.device
    factors = in_double(factors.detach())
    n_qubits, rows, _, terms = factors.shape
    traces = factors.sum(2)
    later = torch.cat([traces[1:].flip(0).cumprod(0).flip(0), torch.ones_like(traces[:1])])
    marginals = (factors * later[:, :, None]).mT
    earlier = factors.new_ones(rows, shots, terms)
    bits = torch.empty(n_qubits, rows, shots, dtype=torch.bool, device=factors.device)
    for k in range(n_qubits):
        zero, one = (earlier @ marginals[k]).real.clamp(min=0).unbind(-1)
        uniforms = torch.empty_like(one).uniform_(generator=current_generator(one.device))
        bits[k] = uniforms * (zero + one) < one
        earlier *= torch.where(bits[k, :, :, None], factors[k, :, None, 1], factors[k, :, None, 0])
        earlier *= torch.where(bits[k], one, zero).reciprocal()[..., None]
    return bits.permute(1, 2, 0).to(device)
