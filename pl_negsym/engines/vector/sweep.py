"""Applying steps in order, and the adjoint method for their gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pl_negsym.engines.limits import can_branch, has_tangent
from pl_negsym.engines.recompute import by_autograd, needs_autograd
from pl_negsym.engines.vector.memory import Buffers
from pl_negsym.engines.vector.steps import Step


def apply_steps(
    steps: Sequence[Step], state: Tensor, operands: Sequence[Tensor], room: Buffers | None = None
) -> Tensor:
    """Without `room`, autograd keeps every state on the way."""
    for step, operand in zip(steps, operands, strict=True):
        state = step.apply(state, operand, room)
    return state.flatten(1)


class _Adjoint(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, steps: Sequence[Step], first: Tensor, *operands: Tensor) -> Tensor:
        last = apply_steps(steps, first, operands, Buffers(first, 2)).detach()
        ctx.steps = steps
        ctx.save_for_backward(first, last, *operands)
        return last

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        first, last, *operands = ctx.saved_tensors
        wanted = ctx.needs_input_grad[1:]
        if needs_autograd(gradient):

            def again(state: Tensor, *own: Tensor) -> Tensor:
                return apply_steps(ctx.steps, state, own)

            return None, *by_autograd(again, [first, *operands], wanted, gradient)
        room = Buffers(last, 4)
        conjugate = torch.conj_physical(last, out=room.next(last, last.shape))
        gradient = gradient.resolve_conj().contiguous()
        of_operands: list[Tensor | None] = [None] * len(operands)
        earliest = max(0, wanted.index(True) - 1)
        for place in reversed(range(earliest, len(operands))):
            undone = ctx.steps[place].undo(conjugate, gradient, operands[place], wanted[1 + place], room)
            conjugate, gradient, of_operands[place] = undone
        return None, gradient.reshape(first.shape) if wanted[0] else None, *of_operands


def apply_reversibly(steps: Sequence[Step], state: Tensor, operands: Sequence[Tensor]) -> Tensor:
    """For unitary steps. The backward pass undoes them one by one, so it keeps only the first and the last state."""
    in_forward_mode = not can_branch() or any(map(has_tangent, (state, *operands)))
    if in_forward_mode or not steps:
        return apply_steps(steps, state, operands)
    return _Adjoint.apply(steps, state, *operands)
