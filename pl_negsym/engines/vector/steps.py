"""The passes over a batch of states (rows, amplitudes).

The state has one axis for each wire, in an order that changes as it goes. A step may have an *operand*, which is
computed from the parameters. Besides `apply`, each step can be run backwards: `undo` takes the complex conjugate of
the state after it, and the gradient with respect to that state. It gives both as they were before the step, and the
gradient with respect to its operand. Where autograd does not follow a step, it writes its states into `Buffers`.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from pl_negsym.engines.vector.memory import Buffers


class Undone(NamedTuple):
    """The state's conjugate and its gradient as they were before a step, and the gradient of the step's operand."""

    conjugate: Tensor
    gradient: Tensor
    operand_gradient: Tensor | None = None


class Step(Protocol):
    """One pass over the state, which can also be run backwards."""

    def apply(self, state: Tensor, operand: Tensor, buffers: Buffers | None = None) -> Tensor:
        """The state after this step. Only its first axis and the order of its entries matter, and not its shape."""

    def undo(self, conjugate: Tensor, gradient: Tensor, operand: Tensor, wanted: bool, buffers: Buffers) -> Undone:
        """Go back through this step. `wanted` says whether the operand needs a gradient."""


class Multiply:
    """Applies a matrix to the first few axes, and leaves them at the back. So a layer needs no transposing.

    Its operand is the transposed matrix (rows, size, size). `apply` also takes one (size, size) for all rows.
    """

    def __init__(self, size: int) -> None:
        self.size = size

    def apply(self, state: Tensor, operand: Tensor, buffers: Buffers | None = None) -> Tensor:
        if operand.ndim == 2 and state.shape[1:] == (self.size,):
            return state.mm(operand)
        left = state.reshape(state.shape[0], self.size, -1).mT
        if buffers is None:
            return left @ operand
        return torch.bmm(left, operand, out=buffers.next(state, left.shape))

    def undo(self, conjugate: Tensor, gradient: Tensor, operand: Tensor, wanted: bool, buffers: Buffers) -> Undone:
        # The state's shapes. The inverse of a unitary is its adjoint, so its plain transpose undoes the conjugate.
        after = (len(operand), -1, self.size)
        before = (len(operand), self.size, -1)
        gradient = gradient.reshape(after)
        conjugate = torch.bmm(operand, conjugate.reshape(after).mT, out=buffers.next(gradient, before))
        operand_gradient = conjugate.bmm(gradient) if wanted else None
        gradient = torch.bmm(operand.conj().resolve_conj(), gradient.mT, out=buffers.next(gradient, before))
        return Undone(conjugate, gradient, operand_gradient)


def _copied(view: Tensor, buffers: Buffers | None) -> Tensor:
    if buffers is None:
        return view.contiguous()
    return buffers.next(view, view.shape).copy_(view)


def _runs_moved_together(order: Sequence[int], front: Sequence[int]) -> list[list[int]]:
    """The wires of `order`, cut into runs that stay side by side when those of `front` are moved there."""
    follower = dict(itertools.pairwise(front))
    runs = [[order[0]]]
    for previous, wire in itertools.pairwise(order):
        both_move = follower.get(previous) == wire
        both_stay = previous not in front and wire not in front
        if both_move or both_stay:
            runs[-1].append(wire)
        else:
            runs.append([wire])
    return runs


class Transpose:
    """Brings some wires' axes to the front. It takes no operand.

    Attributes:
        order: The wires of the axes afterwards.
    """

    def __init__(self, order: Sequence[int], front: Sequence[int], dimension: int = 2) -> None:
        runs = _runs_moved_together(order, front)  # each is one axis
        moved = [axis for axis, run in enumerate(runs) if run[0] in front]
        moved.sort(key=lambda axis: front.index(runs[axis][0]))
        others = [axis for axis in range(len(runs)) if axis not in moved]
        others.sort(key=lambda axis: len(runs[axis]))  # a copy is fast along a long inner axis
        axes = moved + others
        self.order = [wire for axis in axes for wire in runs[axis]]
        self._shape_before = [-1, *(dimension ** len(run) for run in runs)]
        self._shape_after = [-1, *(dimension ** len(runs[axis]) for axis in axes)]
        self._axes = [0, *(1 + axis for axis in axes)]
        self._axes_back = np.argsort(self._axes).tolist()

    def apply(self, state: Tensor, operand: Tensor | None = None, buffers: Buffers | None = None) -> Tensor:
        return _copied(state.reshape(self._shape_before).permute(self._axes), buffers)

    def undo(self, conjugate: Tensor, gradient: Tensor, operand: Tensor, wanted: bool, buffers: Buffers) -> Undone:
        views = [tensor.reshape(self._shape_after).permute(self._axes_back) for tensor in (conjugate, gradient)]
        return Undone(_copied(views[0], buffers), _copied(views[1], buffers))


class Permute:
    """Reorders the amplitudes. Its operand (2, amplitudes) is where each comes from, and where each goes."""

    def apply(self, state: Tensor, operand: Tensor, buffers: Buffers | None = None) -> Tensor:
        rows = state.shape[0]
        state = state.flatten(1)
        if buffers is None:
            return state.gather(1, operand[0].expand(rows, -1))
        if rows == 1:  # torch gathers a lone row many times slower than two halves
            state = state.expand(2, -1)
            sources = operand[0].view(2, -1)
        else:
            sources = operand[0].expand(rows, -1)
        return torch.gather(state, 1, sources, out=buffers.next(state, sources.shape)).view(rows, -1)

    def undo(self, conjugate: Tensor, gradient: Tensor, operand: Tensor, wanted: bool, buffers: Buffers) -> Undone:
        back = operand[1:]
        return Undone(self.apply(conjugate, back, buffers), self.apply(gradient, back, buffers))


class Phase:
    """Multiplies each amplitude by a number of modulus 1. Those are its operand (rows or 1, amplitudes)."""

    def apply(self, state: Tensor, operand: Tensor, buffers: Buffers | None = None) -> Tensor:
        state = state.flatten(1)
        if buffers is None:
            return state * operand
        return torch.mul(state, operand, out=buffers.next(state, state.shape))

    def undo(self, conjugate: Tensor, gradient: Tensor, operand: Tensor, wanted: bool, buffers: Buffers) -> Undone:
        conjugate = self.apply(conjugate, operand, buffers)
        operand_gradient = None
        if wanted:
            operand_gradient = self.apply(gradient, conjugate).sum_to_size(operand.shape)
        return Undone(conjugate, self.apply(gradient, operand.conj(), buffers), operand_gradient)


class SwitchView:
    """Shows a complex state as a real one with a last axis for its two parts, or the other way. It takes no operand.

    The steps between two of these must be real, and need no gradient for their operands.
    """

    def apply(self, state: Tensor, operand: Tensor | None = None, buffers: Buffers | None = None) -> Tensor:
        if state.is_complex():
            return torch.view_as_real(state)
        return torch.view_as_complex(state.view(len(state), -1, 2))

    def undo(self, conjugate: Tensor, gradient: Tensor, operand: Tensor, wanted: bool, buffers: Buffers) -> Undone:
        return Undone(self.apply(conjugate), self.apply(gradient))


NO_OPERAND = torch.empty(0, device="cpu")
