"""Every use of torch's private names, for jobs that have no public way. Look here first when a new torch breaks us.

One more cannot move here: `FreeEnergy` overrides `Module._apply`, so that its prior follows `.to()`.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

import torch
from torch import Tensor, nn

BatchNorm = nn.modules.batchnorm._BatchNorm  # the base of every kind of batch norm
PARAMETERS_ATTRIBUTE = "_parameters"  # of a module: the dict that holds its own parameters


def in_func_transform() -> bool:
    """Whether this code runs inside `torch.func.vmap`, `grad` or another such transform."""
    return torch._C._are_functorch_transforms_active()


def outside_func_transforms() -> AbstractContextManager[None]:
    """A context in which new tensors are plain, even inside such a transform."""
    return torch._C._DisableFuncTorch()


def is_batch_of_gradients(gradient: Tensor) -> bool:
    """Whether autograd is passing many gradients back as one, as it does for a vectorised Jacobian."""
    return torch._C._functorch.is_legacy_batchedtensor(gradient)


def viewed_tensor(tensor: Tensor) -> Tensor | None:
    """The tensor of which this one is a view, or `None` if it has memory of its own."""
    return tensor._base


def copy_each(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Copy each source into its target. One call for all is much faster than a call for each small tensor."""
    torch._foreach_copy_(list(targets), list(sources))


def has_forward_hooks(module: nn.Module) -> bool:
    """Whether a hook of this module's own runs before or after its `forward`."""
    return bool(module._forward_hooks or module._forward_pre_hooks)


def has_global_forward_hooks() -> bool:
    """Whether a hook runs before or after the `forward` of every module."""
    return bool(nn.modules.module._global_forward_hooks or nn.modules.module._global_forward_pre_hooks)


def remove_forward_pre_hooks(module: nn.Module, kind: type[Callable[..., object]]) -> None:
    """Remove the module's hooks of this class. A copy of a module has no handles to remove them by."""
    for key, hook in list(module._forward_pre_hooks.items()):
        if isinstance(hook, kind):
            del module._forward_pre_hooks[key]


def module_before_compiling(model: object) -> nn.Module | None:
    """The module that `torch.compile` was given, or `None` if this is not its result."""
    return getattr(model, "_orig_mod", None)
