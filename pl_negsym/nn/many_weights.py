"""Running one module for many sets of weights and many tasks: together under `vmap`, or else one by one."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.func import vmap
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

Call = Callable[[list[Tensor], Tensor], Tensor]  # from one set of weights and one task's examples


class _Pooled(torch.autograd.Function):
    """Under `vmap`, the mean over all that is mapped, which only a rule like this one can see. Elsewhere, nothing."""

    @staticmethod
    def forward(values: Tensor) -> Tensor:
        return values.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient

    @staticmethod
    def vmap(info: Any, in_dims: Any, values: Tensor) -> tuple[Tensor, None]:
        return _Pooled.apply(values.mean(in_dims[0])), None


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """With the weight on the left, `vmap` makes K weights into one matrix product, and not K tiny ones."""
    product = (weight @ x.reshape(-1, x.shape[-1]).T).movedim(0, -1).reshape(*x.shape[:-1], *weight.shape[:-1])
    return product if bias is None else product + bias


def _batch_norm(x: Tensor, running_mean: Tensor | None, running_var: Tensor, **options: Any) -> Tensor:
    """Batch norm over the examples of all sets of weights and all tasks together.

    In evaluation mode they all share the running statistics. If each had its own in training, the network would never
    meet the shifts between them, and so never learn to keep those small.
    """
    if not options["training"] or running_mean is None:
        return functional.batch_norm(x, running_mean, running_var, **options)
    axes = [0, *range(2, x.ndim)]
    mean = _Pooled.apply(x.mean(axes, keepdim=True))
    centred = x - mean
    variance = _Pooled.apply(centred.square().mean(axes, keepdim=True))
    # Through `data`, as torch's own update leaves the buffers' version alone.
    running_mean.data.lerp_(mean.detach().flatten().to(running_mean), options["momentum"])
    running_var.data.lerp_(variance.detach().flatten().to(running_var), options["momentum"])
    factor = (variance + options["eps"]).rsqrt()
    if options["weight"] is not None:
        factor = factor * options["weight"].view(mean.shape)
    return (
        centred * factor
        if options["bias"] is None
        else torch.addcmul(options["bias"].view(mean.shape), centred, factor)
    )


class _UnderVmap(TorchFunctionMode):
    """Puts the two functions above in place of torch's own."""

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is functional.linear and not kwargs:
            function = _linear
        elif function is functional.batch_norm:
            function = _batch_norm
        return function(*args, **(kwargs or {}))


def together(call: Call, weights: list[Tensor], x: Tensor, has_tasks: bool) -> Tensor:
    """Outputs ([T,] K, N, ...) for weights ([T or 1,] K, ...) and examples ([T,] N, ...), in one call."""

    def one(own: list[Tensor], examples: Tensor) -> Tensor:
        with _UnderVmap(), sdpa_kernel(SDPBackend.MATH):  # the fused kernels of attention take no vmap
            return call(own, examples)

    run = vmap(one, (0, None), randomness="different")
    if has_tasks and len(weights[0]) == 1:
        weights = [weight[0] for weight in weights]
        run = vmap(run, (None, 0), randomness="different")
    elif has_tasks:
        run = vmap(run, randomness="different")
    return run(weights, x)


def one_by_one(call: Call, weights: list[Tensor], x: Tensor, has_tasks: bool) -> Tensor:
    """What `together` gives, for any module at all. Only batch norm differs: here it sees one set at a time."""
    if has_tasks:
        tasks = zip(*(weight.expand(len(x), *weight.shape[1:]).unbind() for weight in weights), strict=True)
        return torch.stack([one_by_one(call, list(own), rows, False) for own, rows in zip(tasks, x, strict=True)])
    if len(weights[0]) == 1:  # views cost nothing in the backward pass, where unbinding and stacking would copy
        return call([weight.squeeze(0) for weight in weights], x)[None]
    return torch.stack([call(list(own), x) for own in zip(*(weight.unbind() for weight in weights), strict=True)])
