"""The sites of the Born machine's template, written down from its angles. They come out right-canonical.

The circuit (`StaircaseTemplate`) is a layer of rotations R_0 and then, for l = 1 ... depth, a staircase of entanglers
on the qubits (0, 1), (1, 2), ... followed by the rotations R_l. Its gates can be reordered along diagonals. Diagonal k
applies one entangler of each layer l, whose control is qubit k + depth - l, and then qubit k is finished.

That diagonal is site k. Its bonds hold the values of the `depth` qubits that are under way: a_1 ... a_depth on the
left, and b_1 ... b_depth on the right. With a_0 = 0 for the fresh qubit, and E = X for CNOT or Z for CZ,

    A_k[a, s, b] = prod over l of (E^{a_l} R_{l-1})[b_l, a_{l-1}]  *  R_depth[s, a_depth]

A site is thus a unitary applied to one fresh qubit, which is what makes it right-canonical. Idle qubits pad both ends
of the line, and the sites to the left of qubit 0 are contracted into its own.

tests/engines/test_staircase.py holds these sites, and the template's gates on a state vector, to one reference.
"""

import numpy as np
import torch
from torch import Tensor

from pl_negsym.circuit import Parameters
from pl_negsym.circuit.gates import LETTERS
from pl_negsym.circuit.templates import ROTATIONS, StaircaseTemplate
from pl_negsym.engines.cached_arrays import Constant

# Roughly, the torch calls that the sites take.
_SETUP_CALLS = 20
_LAYER_CALLS = 6
_ROTATION_CALLS = 6


def _rotation_parts(name: str, is_real: bool) -> Constant:
    """I and -iP. The rotation by t about the Pauli P is their sum, weighted by cos(t / 2) and sin(t / 2)."""
    ((pauli, _),) = ROTATIONS[name].terms
    parts = np.array([LETTERS["I"], -1j * LETTERS[pauli]])
    return Constant(parts.real if is_real else parts)


def _along_diagonals(gates: Tensor) -> Tensor:
    """Move layer l of gates (..., out, in, rows, layers, n) right by l places, so that each column is a diagonal.

    Identities fill the gaps, and the last axis becomes n + depth long.
    """
    layers, n = gates.shape[-2:]
    idle = torch.eye(2, dtype=gates.dtype, device=gates.device).view(2, 2, 1, 1, 1)
    padded = torch.cat([gates, idle.expand(*gates.shape[:-1], layers)], -1)
    # Reading the same memory as lines that are one shorter starts each line one place earlier than the last.
    return padded.flatten(-2)[..., :-layers].unflatten(-1, (layers, n + layers - 1))


def _multiply_diagonals(gates: Tensor) -> Tensor:
    """The formula for A_k. From gates (control, out, in, rows, layers, sites) to sites (rows, sites, D, 2, D)."""
    n_sites = gates.shape[-1]
    # Each layer's gates are (in, control, out, rows * sites). The long axis is last, so that the products vectorise.
    first, *middle, last = gates.permute(2, 0, 1, 4, 3, 5).flatten(-2).unbind(3)
    count = first.shape[-1]
    product = first[0]  # (a_1, b_1, count), since a_0 = 0
    for gate in middle:
        # The last of the a's so far is this gate's input. Its control is one more a, and its output one more b.
        size = product.shape[0]
        product = product.reshape(size // 2, 2, 1, size, 1, count) * gate[:, :, None]
        product = product.reshape(2 * size, 2 * size, count)
    bond = product.shape[0]
    final_rotation = last[:, 0, :, None]  # which has no control
    product = product.reshape(bond // 2, 2, 1, bond, count) * final_rotation
    return product.reshape(bond, 2, bond, -1, n_sites).permute(3, 4, 0, 1, 2).contiguous()


def _absorb_padding(sites: Tensor, n_padding: int) -> Tensor:
    """Contract the first sites, whose idle qubits always give the bit 0, into the site after them."""
    _, n_sites, bond = sites.shape[:3]
    padding, first, rest = sites.split([n_padding, 1, n_sites - n_padding - 1], 1)
    leftmost, *others = padding[:, :, :, 0].unbind(1)
    row = leftmost[:, :1]
    for matrix in (*others, first.flatten(1, 2).flatten(2)):
        row = torch.bmm(row, matrix)
    first = torch.nn.functional.pad(row, (0, 0, 0, bond - 1)).view(-1, 1, bond, 2, bond)
    return torch.cat([first, rest], 1)


class Staircase:
    """Builds the sites of a `StaircaseTemplate` without noise or blocks. It has the attributes of `Line`."""

    is_canonical = True

    def __init__(self, template: StaircaseTemplate, batched: bool) -> None:
        self._template = template
        self._batched = batched
        self.wires = range(template.n_qubits)
        self.bond = 2**template.depth
        self.is_real = all(ROTATIONS[name].is_real for name in template.rotations)
        self.calls = _SETUP_CALLS + _LAYER_CALLS * template.depth + _ROTATION_CALLS * len(template.rotations)
        self._parts = [_rotation_parts(name, self.is_real) for name in template.rotations]

    def _unitaries(self, angles: Tensor) -> Tensor:
        """Each wire's rotations multiplied out: (rows, layers, n, rotations) -> (out, in, rows, layers, n)."""
        product = None
        for parts, half_angle in zip(self._parts, (angles / 2).unbind(-1), strict=True):
            identity, generator = parts.tensor_like(angles)[..., None, None, None]
            gate = half_angle.cos() * identity + half_angle.sin() * generator
            if product is not None:
                gate = (gate[:, :, None] * product).sum(1)  # the matrix product over the first two axes
            product = gate
        assert product is not None
        return product

    def _then_entangler(self, rotations: Tensor) -> Tensor:
        """E R: the rotations, followed by what the entangler does to its target when its control is 1."""
        if self._template.entangler == "CNOT":
            return rotations.flip(0)
        return rotations * rotations.new_tensor([1, -1]).view(2, 1, 1, 1, 1)

    def sites(self, parameters: Parameters) -> Tensor:
        """The state's sites (rows or 1, n, D, 2, D), with D = 2**depth."""
        template = self._template
        angles = parameters.batched if self._batched else parameters.shared
        rotations = self._unitaries(angles.reshape(-1, *template.shape))
        if template.depth == 0:
            product_state = rotations[:, 0, :, 0]
            return product_state.permute(1, 2, 0).reshape(-1, template.n_qubits, 1, 2, 1)
        by_control = torch.stack([rotations, self._then_entangler(rotations)])
        sites = _multiply_diagonals(_along_diagonals(by_control))
        return _absorb_padding(sites, template.depth)
