"""Applying steps in order, and the adjoint method for their gradient."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pl_negsym.engines.recompute import by_autograd, needs_autograd
from pl_negsym.engines.shortcuts import can_branch, has_tangent
from pl_negsym.engines.vector.memory import Buffers
from pl_negsym.engines.vector.steps import Step


def apply_steps(
    steps: Sequence[Step], state: Tensor, operands: Sequence[Tensor], buffers: Buffers | None = None
) -> Tensor:
    """The state (rows, entries) after all the steps. Without `buffers`, autograd keeps every state on the way."""
    for step, operand in zip(steps, operands, strict=True):
        state = step.apply(state, operand, buffers)
    return state.flatten(1)


class _Adjoint(torch.autograd.Function):
    """The adjoint method: the backward pass takes both the state and its gradient back through each step."""

    @staticmethod
    def forward(ctx: Any, steps: Sequence[Step], first: Tensor, *operands: Tensor) -> Tensor:
        last = apply_steps(steps, first, operands, Buffers(first, 2)).detach()  # a step's input and its output
        ctx.steps = steps
        ctx.save_for_backward(first, last, *operands)
        return last

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        first, last, *operands = ctx.saved_tensors
        wanted = ctx.needs_input_grad[1:]
        if needs_autograd(gradient):

            def again(state: Tensor, *same_operands: Tensor) -> Tensor:
                return apply_steps(ctx.steps, state, same_operands)

            return None, *by_autograd(again, [first, *operands], wanted, gradient)

        first_wanted, *operands_wanted = wanted
        earliest = 0 if first_wanted else operands_wanted.index(True)  # no step before it needs undoing
        buffers = Buffers(last, 4)  # an input and an output, for the state and for its gradient
        conjugate = torch.conj_physical(last, out=buffers.next(last, last.shape))
        gradient = gradient.resolve_conj().contiguous()
        operand_gradients: list[Tensor | None] = [None] * len(operands)
        for place in reversed(range(earliest, len(operands))):
            undone = ctx.steps[place].undo(conjugate, gradient, operands[place], operands_wanted[place], buffers)
            conjugate, gradient, operand_gradients[place] = undone
        first_gradient = gradient.reshape(first.shape) if first_wanted else None
        return None, first_gradient, *operand_gradients


def apply_reversibly(steps: Sequence[Step], state: Tensor, operands: Sequence[Tensor]) -> Tensor:
    """`apply_steps` for unitary steps. The backward pass undoes them, so it keeps only the first and the last state."""
    in_forward_mode = not can_branch() or any(map(has_tangent, (state, *operands)))
    if in_forward_mode or not steps:
        return apply_steps(steps, state, operands)
    return _Adjoint.apply(steps, state, *operands)
