"""When autograd allows a shortcut: one that looks at a tensor's values, or has a backward pass of its own."""

import torch
from torch import Tensor
from torch.autograd import forward_ad

from pl_negsym.torch_private import in_func_transform, is_batch_of_gradients


def can_branch() -> bool:
    """Whether code may read tensors' values, which `torch.func` transforms forbid."""
    return not in_func_transform()


def is_ordinary(gradient: Tensor) -> bool:
    """Whether a backward pass has one gradient, and not a batch of them as in a vectorised Jacobian."""
    return can_branch() and not is_batch_of_gradients(gradient)


def has_tangent(tensor: Tensor) -> bool:
    """Whether forward-mode differentiation is following this tensor."""
    return forward_ad.unpack_dual(tensor).tangent is not None


def is_constant(tensor: Tensor) -> bool:
    """Whether a shortcut may depend on this tensor's values: no derivative with respect to it is wanted."""
    wanted = tensor.requires_grad and torch.is_grad_enabled()
    return not wanted and can_branch() and not has_tangent(tensor)
