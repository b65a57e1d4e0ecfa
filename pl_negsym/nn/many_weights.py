"""Running one module for many sets of weights and many tasks: together under `vmap`, or else one by one.

In shapes, T counts the tasks, K the sets of weights and N the examples. `weights` has a tensor for each parameter.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.func import vmap
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

# Runs the module: from one set of weights and one task's examples to its outputs.
Call = Callable[[list[Tensor], Tensor], Tensor]


class _Pooled(torch.autograd.Function):
    """The mean over all the axes that `vmap` maps, which only a custom rule can see. Outside `vmap`, the identity."""

    @staticmethod
    def forward(values: Tensor) -> Tensor:
        return values.clone()

    @staticmethod
    def setup_context(ctx: object, inputs: object, output: Tensor) -> None:
        pass

    @staticmethod
    def backward(ctx: object, gradient: Tensor) -> Tensor:
        return gradient

    @staticmethod
    def vmap(info: object, in_dims: tuple[int], values: Tensor) -> tuple[Tensor, None]:
        return _Pooled.apply(values.mean(in_dims[0])), None


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`functional.linear` with the weight on the left, where `vmap` makes one matrix product and not K tiny ones."""
    columns = x.reshape(-1, x.shape[-1]).T
    product = (weight @ columns).movedim(0, -1)
    product = product.reshape(*x.shape[:-1], *weight.shape[:-1])
    return product if bias is None else product + bias


def _batch_norm(x: Tensor, running_mean: Tensor | None, running_var: Tensor, **options: Any) -> Tensor:
    """Batch norm over the examples of all sets of weights and all tasks together.

    In evaluation mode they all share the running statistics. If each had its own in training, the network would never
    meet the shifts between them, and so never learn to keep those small.
    """
    if not options["training"] or running_mean is None:
        return functional.batch_norm(x, running_mean, running_var, **options)
    axes = [0, *range(2, x.ndim)]  # all but the channels
    mean = _Pooled.apply(x.mean(axes, keepdim=True))
    centred = x - mean
    variance = _Pooled.apply(centred.square().mean(axes, keepdim=True))
    # Through `data`, as torch's own update leaves the buffers' version alone.
    running_mean.data.lerp_(mean.detach().flatten().to(running_mean), options["momentum"])
    running_var.data.lerp_(variance.detach().flatten().to(running_var), options["momentum"])
    factor = (variance + options["eps"]).rsqrt()
    if options["weight"] is not None:
        factor = factor * options["weight"].view(mean.shape)
    if options["bias"] is None:
        return centred * factor
    return torch.addcmul(options["bias"].view(mean.shape), centred, factor)


class _UnderVmap(TorchFunctionMode):
    """A context in which `_linear` and `_batch_norm` take the place of torch's own functions."""

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        if function is functional.linear and not kwargs:
            function = _linear
        elif function is functional.batch_norm:
            function = _batch_norm
        return function(*args, **(kwargs or {}))


def together(call: Call, weights: list[Tensor], x: Tensor, has_tasks: bool) -> Tensor:
    """Run a module for all sets of weights and all tasks in one call, under `vmap`.

    Args:
        call: Runs the module for one set of weights.
        weights: Each is (K, ...). With tasks it is (T, K, ...), or (1, K, ...) if all tasks share them.
        x: The examples ([T,] N, ...).
        has_tasks: Whether there is an axis for tasks.

    Returns:
        The outputs ([T,] K, N, ...).
    """

    def for_one_set(one_set: list[Tensor], examples: Tensor) -> Tensor:
        with _UnderVmap(), sdpa_kernel(SDPBackend.MATH):  # the fused kernels of attention take no vmap
            return call(one_set, examples)

    for_one_task = vmap(for_one_set, in_dims=(0, None), randomness="different")
    if not has_tasks:
        return for_one_task(weights, x)
    if len(weights[0]) == 1:
        shared_weights = [weight[0] for weight in weights]
        return vmap(for_one_task, in_dims=(None, 0), randomness="different")(shared_weights, x)
    return vmap(for_one_task, randomness="different")(weights, x)


def one_by_one(call: Call, weights: list[Tensor], x: Tensor, has_tasks: bool) -> Tensor:
    """What `together` gives, for any module at all. Only batch norm differs: here it sees one set at a time."""
    if has_tasks:
        expanded = [weight.expand(len(x), *weight.shape[1:]) for weight in weights]
        tasks = zip(_unbind_all(expanded), x, strict=True)
        return torch.stack([one_by_one(call, sets, examples, has_tasks=False) for sets, examples in tasks])
    if len(weights[0]) == 1:  # views cost nothing in the backward pass, where unbinding and stacking would copy
        only_set = [weight.squeeze(0) for weight in weights]
        return call(only_set, x)[None]
    return torch.stack([call(one_set, x) for one_set in _unbind_all(weights)])


def _unbind_all(weights: list[Tensor]) -> list[list[Tensor]]:
    """For each index of their first axis, the entries of all the tensors at that index."""
    unbound = [weight.unbind() for weight in weights]
    return [list(entries) for entries in zip(*unbound, strict=True)]
