"""Right first and second derivatives from devices that torch cannot differentiate through.

PennyLane's adjoint method, and parameter shift at `max_diff=1`, give wrong second derivatives without a
word. So a backward pass that builds a graph runs the circuit again, with second-order parameter shift.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from pl_negsym.engines.limits import can_branch

Call = Callable[..., Tensor]  # call(*tensors, **qnode_options)


@contextmanager
def precision(dtype: torch.dtype) -> Iterator[None]:
    """Keep float64 whole: lightning's results and default.mixed's gates pass through torch's default dtype."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype if dtype == torch.float64 else before)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


class _Execute(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, dtype: torch.dtype, *args: Tensor) -> Tensor:
        ctx.call, ctx.dtype = call, dtype
        ctx.save_for_backward(*args)
        ctx.inner = [arg.detach().requires_grad_(arg.requires_grad) for arg in args]
        with torch.enable_grad():
            ctx.output = call(*ctx.inner)
        return ctx.output.detach().clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        second_order, args, output = torch.is_grad_enabled(), ctx.inner, ctx.output
        with precision(ctx.dtype):
            if second_order:
                args = [arg.clone() for arg in ctx.saved_tensors]  # one argument may depend on another
                output = ctx.call(*args, diff_method="parameter-shift", max_diff=2)
            wanted = [arg for arg in args if arg.requires_grad]
            found = iter(
                torch.autograd.grad(
                    output, wanted, grad.to(output), retain_graph=True, create_graph=second_order, allow_unused=True
                )
            )
        return None, None, *(next(found) if arg.requires_grad else None for arg in args)


def differentiate(call: Call, args: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """`call(*args)`. Where no gradient is wanted, the device computes none."""
    if not can_branch():
        raise RuntimeError(
            "torch.func works only with backprop. Use the default backend without shots, or torch.autograd.grad."
        )
    if torch.is_grad_enabled() and any(arg.requires_grad for arg in args):
        return _Execute.apply(call, dtype, *args)
    return call(*(arg.detach() for arg in args), diff_method=None)
