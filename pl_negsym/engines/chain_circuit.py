"""The hardware-efficient circuit's state, written down from its angles."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pl_negsym.engines.chain import require_table, squared, to_bits
from pl_negsym.engines.limits import require_memory

# -i times each Pauli matrix: a rotation by t is cos(t / 2) + sin(t / 2) * this.
_GENERATORS = {"RX": [[0, -1j], [-1j, 0]], "RY": [[0, -1], [1, 0]], "RZ": [[-1j, 0], [0, 1j]]}
_ENTANGLERS = ("CNOT", "CZ")
_STATE_VECTOR_MAX_QUBITS = 26


@dataclass(frozen=True)
class ChainCircuit:
    """Rotation layers with a staircase of entanglers on wires (0, 1), (1, 2), ... between each two.

    Angles have shape (..., depth + 1, n, len(rotations)).

    >>> angles = torch.tensor([[[torch.pi / 2], [0.0]], [[0.0], [0.0]]])
    >>> ChainCircuit().dense_probs(angles)  # a Bell pair
    tensor([0.5000, 0.0000, 0.0000, 0.5000])
    """

    rotations: Sequence[str] = ("RY",)
    entangler: str = "CNOT"

    def __post_init__(self) -> None:
        names = (self.rotations,) if isinstance(self.rotations, str) else tuple(self.rotations)
        if not names or any(name not in _GENERATORS for name in names):
            raise ValueError(
                f"rotations must be one or more of 'RX', 'RY' and 'RZ', such as ('RY', 'RZ'), but it is "
                f"{self.rotations!r}. For other gates, write your own ansatz."
            )
        if self.entangler not in _ENTANGLERS:
            raise ValueError(
                f"entangler must be 'CNOT' or 'CZ', but it is {self.entangler!r}. "
                "For other gates, write your own ansatz."
            )
        object.__setattr__(self, "rotations", names)

    def _dtype(self, real: torch.dtype) -> torch.dtype:
        return real if set(self.rotations) == {"RY"} else torch.promote_types(real, torch.complex64)

    def _unitaries(self, angles: Tensor) -> Tensor:
        """Each wire's rotations multiplied out: (..., len(rotations)) -> (2, 2, ...)."""
        shape = (2, 2) + (1,) * (angles.ndim - 1)
        identity = torch.eye(2, dtype=self._dtype(angles.dtype), device=angles.device).view(shape)
        gates = [
            half.cos() * identity
            + half.sin() * torch.tensor(_GENERATORS[name], dtype=identity.dtype, device=angles.device).view(shape)
            for name, half in zip(self.rotations, (angles / 2).unbind(-1), strict=True)
        ]
        product = gates[0]
        for gate in gates[1:]:
            product = (gate[:, :, None] * product).sum(1)
        return product

    def require_sites(self, shape: Sequence[int], dtype: torch.dtype) -> None:
        """Refuse angles of this shape unless their sites, with scratch and gradients, fit in memory."""
        *lead, layers, n, _ = shape
        require_memory(
            16 * math.prod(lead) * (n + layers) * self._dtype(dtype).itemsize << 2 * (layers - 1),
            f"depth={layers - 1} on {n:,} qubits has bond dimension 2**{layers - 1}, and",
            "Lower the depth: each layer takes four times the memory.",
        )

    def sites(self, angles: Tensor) -> Tensor:
        """The state as right-canonical sites (..., n, D, 2, D), with D = 2**depth.

        Taken in staircase order, site k applies one entangler of each layer l, whose control is qubit
        k + depth - l. With those qubits' values a_l as the left bond, a_0 = 0, and E = X or Z,

            A_k[a, s, b] = prod_l (E^{a_l} R_{l-1})[b_l, a_{l-1}] * R_depth[s, a_depth]

        Idle qubits pad both ends, and the sites left of qubit 0 are contracted into it.
        """
        self.require_sites(angles.shape, angles.dtype)
        *lead, layers, n, _ = angles.shape
        depth, bond = layers - 1, 1 << layers - 1
        rotations = self._unitaries(angles.reshape(-1, *angles.shape[-3:]))
        if depth == 0:
            return rotations[:, 0, :, 0].permute(1, 2, 0).reshape(*lead, n, 1, 2, 1)
        if self.entangler == "CNOT":
            entangled = rotations.flip(0)
        else:
            entangled = rotations * rotations.new_tensor([1, -1]).view(2, 1, 1, 1, 1)
        gates = torch.stack([rotations, entangled])
        idle = torch.eye(2, dtype=gates.dtype, device=gates.device).view(2, 2, 1, 1, 1)
        gates = torch.cat([gates, idle.expand(*gates.shape[:-1], layers)], -1)
        # Rereading rows one shorter moves layer l right by l places. Axes: in, control, out, layer, site.
        gates = gates.flatten(-2)[..., :-layers].unflatten(-1, (layers, n + depth))
        first, *middle, last = gates.permute(2, 0, 1, 4, 3, 5).flatten(-2).unbind(3)
        count = first.shape[-1]
        product = first[0]
        for gate in middle:
            size = product.shape[0]
            product = product.reshape(size // 2, 2, 1, size, 1, count) * gate[:, :, None]
            product = product.reshape(2 * size, 2 * size, count)
        product = product.reshape(bond // 2, 2, 1, bond, count) * last[:, 0, :, None]
        sites = product.reshape(bond, 2, bond, -1, n + depth).permute(3, 4, 0, 1, 2).contiguous()
        padding, head, rest = sites.split([depth, 1, n - 1], 1)
        edge, *others = padding[:, :, :, 0].unbind(1)
        edge = edge[:, :1]
        for matrix in (*others, head.flatten(1, 2).flatten(2)):
            edge = torch.bmm(edge, matrix)
        head = torch.nn.functional.pad(edge, (0, 0, 0, bond - 1)).view(-1, 1, bond, 2, bond)
        return torch.cat([head, rest], 1).view(*lead, n, bond, 2, bond)

    @staticmethod
    def prefers_dense(n: int, depth: int) -> bool:
        """Whether the circuit is so deep for its width that a state vector is the smaller object."""
        return depth > 2 and n <= min(2 * depth + 2, _STATE_VECTOR_MAX_QUBITS)

    def dense_probs(self, angles: Tensor) -> Tensor:
        """The probabilities (..., 2**n) from a state vector, at a cost linear in the depth."""
        *lead, layers, n, _ = angles.shape
        batch = math.prod(lead)
        kept = layers if torch.is_grad_enabled() and angles.requires_grad else 1
        require_table(n, batch * kept, self._dtype(angles.dtype))
        gates = self._unitaries(angles.reshape(batch, *angles.shape[-3:])).permute(3, 2, 4, 0, 1)
        groups = [_kron(group).unbind(0) for group in gates.split(4, 2)]
        index = torch.arange(1 << n, device=angles.device)
        if self.entangler == "CNOT":  # The staircase turns bits into their running parities.
            source = index ^ index >> 1
        else:
            sign = 1 - 2 * (to_bits(index & index >> 1, n).sum(-1) & 1)
        state = (index == 0).to(gates.dtype).expand(batch, -1)
        for layer in range(layers):
            if layer:
                state = state.index_select(1, source) if self.entangler == "CNOT" else state * sign
            for group in groups:  # Each product moves its qubits from the front to the back.
                gate = group[layer]
                state = torch.bmm(state.reshape(batch, gate.shape[-1], -1).mT, gate.mT).flatten(1)
        return squared(state).view(*lead, -1)


def _kron(gates: Tensor) -> Tensor:
    """(..., m, 2, 2) -> (..., 2**m, 2**m)."""
    product, *others = gates.unbind(-3)
    for gate in others:
        product = (product[..., :, None, :, None] * gate[..., None, :, None, :]).flatten(-4, -3).flatten(-2)
    return product
