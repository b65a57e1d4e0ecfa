"""The passes over a batch of states (rows, amplitudes).

The state has one axis for each wire, in an order that changes as it goes. A step may have an *operand*, which is
computed from the parameters. Besides `apply`, each step can be run backwards: `undo` takes the complex conjugate of
the state after it, and the gradient with respect to that state. It gives both as they were before the step, and the
gradient with respect to its operand.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor


class Undone(NamedTuple):
    conjugate: Tensor
    gradient: Tensor
    of_operand: Tensor | None = None


class Step(Protocol):
    def apply(self, state: Tensor, operand: Tensor) -> Tensor: ...
    def undo(self, conjugate: Tensor, gradient: Tensor, operand: Tensor, differentiate: bool) -> Undone: ...


class Multiply:
    """Applies a matrix to the first few axes, and leaves them at the back. So a layer needs no transposing.

    Its operand is the transposed matrix (rows, size, size). `apply` also takes one (size, size) for all rows.
    """

    def __init__(self, size: int) -> None:
        self.size = size

    def apply(self, state: Tensor, operand: Tensor) -> Tensor:
        rows = state.shape[0]
        if operand.ndim == 2 and state.shape[1:] == (self.size,):
            return state.mm(operand)
        return state.reshape(rows, self.size, -1).mT @ operand

    def undo(self, conjugate: Tensor, gradient: Tensor, operand: Tensor, differentiate: bool) -> Undone:
        shape = (len(operand), -1, self.size)
        gradient = gradient.reshape(shape)
        conjugate = operand.bmm(conjugate.reshape(shape).mT)
        of_operand = conjugate.bmm(gradient) if differentiate else None
        return Undone(conjugate, operand.conj().resolve_conj().bmm(gradient.mT), of_operand)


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

    def apply(self, state: Tensor, operand: Tensor | None = None) -> Tensor:
        return state.reshape(self._shape_before).permute(self._axes).contiguous()

    def undo(self, conjugate: Tensor, gradient: Tensor, operand: Tensor, differentiate: bool) -> Undone:
        both = (
            tensor.reshape(self._shape_after).permute(self._axes_back).contiguous() for tensor in (conjugate, gradient)
        )
        return Undone(*both)


class Permute:
    """Reorders the amplitudes. Its operand (2, amplitudes) is where each comes from, and where each goes."""

    def apply(self, state: Tensor, operand: Tensor) -> Tensor:
        return state.flatten(1).gather(1, operand[0].expand(state.shape[0], -1))

    def undo(self, conjugate: Tensor, gradient: Tensor, operand: Tensor, differentiate: bool) -> Undone:
        back = operand[1:]
        return Undone(self.apply(conjugate, back), self.apply(gradient, back))


class Phase:
    """Multiplies each amplitude by a number of modulus 1. Those are its operand (rows or 1, amplitudes)."""

    def apply(self, state: Tensor, operand: Tensor) -> Tensor:
        return state.flatten(1) * operand

    def undo(self, conjugate: Tensor, gradient: Tensor, operand: Tensor, differentiate: bool) -> Undone:
        conjugate = self.apply(conjugate, operand)
        of_operand = self.apply(gradient, conjugate).sum_to_size(operand.shape) if differentiate else None
        return Undone(conjugate, self.apply(gradient, operand.conj()), of_operand)


class SwitchView:
    """Shows a complex state as a real one with a last axis for its two parts, or the other way. It takes no operand.

    The steps between two of these must be real, and need no gradient for their operands.
    """

    def apply(self, state: Tensor, operand: Tensor | None = None) -> Tensor:
        return torch.view_as_real(state) if state.is_complex() else torch.view_as_complex(state.view(len(state), -1, 2))

    def undo(self, conjugate: Tensor, gradient: Tensor, operand: Tensor, differentiate: bool) -> Undone:
        return Undone(self.apply(conjugate), self.apply(gradient.resolve_conj()))


NO_OPERAND = torch.empty(0, device="cpu")
