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

from pl_negsym.engines.noise import Noise
from pl_negsym.randomness import current_generator

PAULIS = {
    name: torch.tensor(matrix, dtype=torch.complex128, device="cpu")
    for name, matrix in {
        "I": [[1, 0], [0, 1]],
        "X": [[0, 1], [1, 0]],
        "Y": [[0, -1j], [1j, 0]],
        "Z": [[1, 0], [0, -1]],
    }.items()
}
HADAMARD = (PAULIS["X"] + PAULIS["Z"]) / math.sqrt(2)
COVECTORS = {name: matrix.T.flatten() for name, matrix in PAULIS.items()}

_ROUNDING = 1e-14  # an entry of a constant below this is a zero that floating point has missed


def sandwich(left: Tensor, right: Tensor) -> Tensor:
    """The map rho -> left rho right^dagger: (..., 2, n) twice -> (..., 4, n * n)."""
    outer = left[..., :, None, :, None] * right.conj()[..., None, :, None, :]
    return outer.flatten(-2).flatten(-3, -2)


def channel(kraus: Tensor) -> Tensor:
    """The map of Kraus operators (..., count, 2, 2)."""
    return sandwich(kraus, kraus).sum(-3)


def noise_map(noise: Noise) -> Tensor:
    """The map (4, 4) of a `Noise`'s channels."""
    total = torch.eye(4, dtype=torch.complex128, device="cpu")
    for names, p in (("XYZ", noise.depolarizing), ("X", noise.bit_flip), ("Z", noise.dephasing)):
        errors = channel(torch.stack([PAULIS[name] for name in names])) / len(names)
        total = (1 - p) * total + p * errors @ total
    stay, decay = math.sqrt(1 - noise.amplitude_damping), math.sqrt(noise.amplitude_damping)
    return channel(total.new_tensor([[[1, 0], [0, stay]], [[0, decay], [0, 0]]])) @ total


def live_digits(vectors: Tensor) -> list[int]:
    """The digits at which any of these constant vectors (..., 4) is not zero."""
    return (vectors.abs().reshape(-1, 4).amax(0) > _ROUNDING).nonzero().flatten().tolist() or [0]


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


def leaf_maps(gates: Tensor, digits: list[int]) -> Tensor:
    """The maps (..., digits, 4, 4) of a layer's gates (..., 2, 2, 2), U_0 and U_1."""
    pair = gates.unbind(-3)
    return torch.stack([sandwich(pair[digit // 2], pair[digit % 2]) for digit in digits], -3)


def pull_back(covectors: Tensor, maps: Sequence[Tensor]) -> Tensor:
    """Carry observables (..., count, 4) back through the layers' maps, to (..., count, terms, 4)."""
    count = covectors.shape[-2]
    for layer in reversed(maps):
        wide = covectors @ layer.transpose(-3, -2).flatten(-2)
        covectors = wide.reshape(*wide.shape[:-2], -1, 4)
    return covectors.unflatten(-2, (count, -1))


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
    factors = factors.detach().to(torch.complex128)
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
    return bits.permute(1, 2, 0)
