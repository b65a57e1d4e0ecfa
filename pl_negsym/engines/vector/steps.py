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
    conjugate: Tensor
    gradient: Tensor
    of_operand: Tensor | None = None


class Step(Protocol):
    def apply(self, state: Tensor, operand: Tensor, room: Buffers | None = None) -> Tensor: ...
    def undo(self, conjugate: Tensor, gradient: Tensor, operand: Tensor, wanted: bool, room: Buffers) -> Undone: ...


class Multiply:
    """Applies a matrix to the first few axes, and leaves them at the back. So a layer needs no transposing.

    Its operand is the transposed matrix (rows, size, size). `apply` also takes one (size, size) for all rows.
    """

    def __init__(self, size: int) -> None:
        self.size = size

    def apply(self, state: Tensor, operand: Tensor, room: Buffers | None = None) -> Tensor:
        if operand.ndim == 2 and state.shape[1:] == (self.size,):
            return state.mm(operand)
        left = state.reshape(state.shape[0], self.size, -1).mT
        return left @ operand if room is None else torch.bmm(left, operand, out=room.next(state, left.shape))

    def undo(self, conjugate: Tensor, gradient: Tensor, operand: Tensor, wanted: bool, room: Buffers) -> Undone:
        after, before = (len(operand), -1, self.size), (len(operand), self.size, -1)
        gradient = gradient.reshape(after)
        conjugate = torch.bmm(operand, conjugate.reshape(after).mT, out=room.next(gradient, before))
        of_operand = conjugate.bmm(gradient) if wanted else None
        gradient = torch.bmm(operand.conj().resolve_conj(), gradient.mT, out=room.next(gradient, before))
        return Undone(conjugate, gradient, of_operand)


def _copied(view: Tensor, room: Buffers | None) -> Tensor:
    return view.contiguous() if room is None else room.next(view, view.shape).copy_(view)


class Transpose:
    """Brings some wires' axes to the front. It takes no operand.

    Attributes:
        order: The wires of the axes afterwards.
    """

    def __init__(self, order: Sequence[int], front: Sequence[int], dimension: int = 2) -> None:
        # Wires that stay side by side move as one axis.
        follower = dict(itertools.pairwise(front))
        runs = [[order[0]]]
        for wire in order[1:]:
            previous = runs[-1][-1]
            stays_beside = follower.get(previous) == wire or (previous not in front and wire not in front)
            if not stays_beside:
                runs.append([])
            runs[-1].append(wire)
        moved = sorted(
            (axis for axis, run in enumerate(runs) if run[0] in front), key=lambda a: front.index(runs[a][0])
        )
        # The longest of the other runs goes last, since a copy is fast along a long inner axis.
        others = sorted((axis for axis in range(len(runs)) if axis not in moved), key=lambda axis: len(runs[axis]))
        axes = moved + others
        self.order = [wire for axis in axes for wire in runs[axis]]
        self._shape_before = [-1, *(dimension ** len(run) for run in runs)]
        self._shape_after = [-1, *(dimension ** len(runs[axis]) for axis in axes)]
        self._axes = [0, *(1 + axis for axis in axes)]
        self._axes_back = np.argsort(self._axes).tolist()

    def apply(self, state: Tensor, operand: Tensor | None = None, room: Buffers | None = None) -> Tensor:
        return _copied(state.reshape(self._shape_before).permute(self._axes), room)

    def undo(self, conjugate: Tensor, gradient: Tensor, operand: Tensor, wanted: bool, room: Buffers) -> Undone:
        views = [tensor.reshape(self._shape_after).permute(self._axes_back) for tensor in (conjugate, gradient)]
        return Undone(_copied(views[0], room), _copied(views[1], room))


class Permute:
    """Reorders the amplitudes. Its operand (2, amplitudes) is where each comes from, and where each goes."""

    def apply(self, state: Tensor, operand: Tensor, room: Buffers | None = None) -> Tensor:
        rows, state = state.shape[0], state.flatten(1)
        if room is None:
            return state.gather(1, operand[0].expand(rows, -1))
        if rows == 1:  # torch gathers a lone row many times slower than two halves
            state, sources = state.expand(2, -1), operand[0].view(2, -1)
        else:
            sources = operand[0].expand(rows, -1)
        return torch.gather(state, 1, sources, out=room.next(state, sources.shape)).view(rows, -1)

    def undo(self, conjugate: Tensor, gradient: Tensor, operand: Tensor, wanted: bool, room: Buffers) -> Undone:
        back = operand[1:]
        return Undone(self.apply(conjugate, back, room), self.apply(gradient, back, room))


class Phase:
    """Multiplies each amplitude by a number of modulus 1. Those are its operand (rows or 1, amplitudes)."""

    def apply(self, state: Tensor, operand: Tensor, room: Buffers | None = None) -> Tensor:
        state = state.flatten(1)
        return state * operand if room is None else torch.mul(state, operand, out=room.next(state, state.shape))

    def undo(self, conjugate: Tensor, gradient: Tensor, operand: Tensor, wanted: bool, room: Buffers) -> Undone:
        conjugate = self.apply(conjugate, operand, room)
        of_operand = self.apply(gradient, conjugate).sum_to_size(operand.shape) if wanted else None
        return Undone(conjugate, self.apply(gradient, operand.conj(), room), of_operand)


class SwitchView:
    """Shows a complex state as a real one with a last axis for its two parts, or the other way. It takes no operand.

    The steps between two of these must be real, and need no gradient for their operands.
    """

    def apply(self, state: Tensor, operand: Tensor | None = None, room: Buffers | None = None) -> Tensor:
        if state.is_complex():
            return torch.view_as_real(state)
        return torch.view_as_complex(state.view(len(state), -1, 2))

    def undo(self, conjugate: Tensor, gradient: Tensor, operand: Tensor, wanted: bool, room: Buffers) -> Undone:
        return Undone(self.apply(conjugate), self.apply(gradient))


NO_OPERAND = torch.empty(0, device="cpu")
