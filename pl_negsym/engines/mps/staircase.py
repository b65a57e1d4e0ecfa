"""The sites of the Born machine's template, written down from its angles. They come out right-canonical."""

import numpy as np
import torch
from torch import Tensor

from pl_negsym.circuit import Parameters
from pl_negsym.circuit.gates import LETTERS
from pl_negsym.circuit.templates import ROTATIONS, StaircaseTemplate
from pl_negsym.engines.constants import Constant


class Staircase:
    """It has the attributes of `Line`."""

    is_canonical = True

    def __init__(self, template: StaircaseTemplate, batched: bool) -> None:
        self._template = template
        self._batched = batched
        self.wires = range(template.n_qubits)
        self.bond = 2**template.depth
        self.is_real = all(ROTATIONS[name].is_real for name in template.rotations)
        self.calls = 20 + 6 * template.depth + 6 * len(template.rotations)
        # A rotation by t about P is cos(t / 2) I + sin(t / 2) (-i P).
        parts = [[LETTERS["I"], -1j * LETTERS[ROTATIONS[name].terms[0][0]]] for name in template.rotations]
        self._parts = [Constant(np.real(pair) if self.is_real else pair) for pair in parts]

    def _unitaries(self, angles: Tensor) -> Tensor:
        """Each wire's rotations multiplied out: (rows, layers, n, rotations) -> (2, 2, rows, layers, n)."""
        product = None
        for parts, half in zip(self._parts, (angles / 2).unbind(-1), strict=True):
            identity, generator = parts.like(angles)[..., None, None, None]
            gate = half.cos() * identity + half.sin() * generator
            product = gate if product is None else (gate[:, :, None] * product).sum(1)
        assert product is not None
        return product

    def sites(self, parameters: Parameters) -> Tensor:
        """(rows or 1, n, D, 2, D), with D = 2**depth.

        Taken in staircase order, site k applies one entangler of each layer l, whose control is qubit
        k + depth - l. With those qubits' values a_l as the left bond, a_0 = 0, and E = X or Z,

            A_k[a, s, b] = prod_l (E^{a_l} R_{l-1})[b_l, a_{l-1}] * R_depth[s, a_depth]

        Idle qubits pad both ends, and the sites left of qubit 0 are contracted into it.
        """
        layers, n, _ = self._template.shape
        depth, bond = layers - 1, self.bond
        angles = parameters.batched if self._batched else parameters.shared
        rotations = self._unitaries(angles.reshape(-1, *self._template.shape))
        if depth == 0:
            return rotations[:, 0, :, 0].permute(1, 2, 0).reshape(-1, n, 1, 2, 1)
        if self._template.entangler == "CNOT":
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
        return torch.cat([head, rest], 1)
