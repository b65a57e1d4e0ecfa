"""A multilayer perceptron with binary weights."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from pl_negsym.checks import check_count
from pl_negsym.nn.binary import BinaryNetwork, Features
from pl_negsym.nn.likelihoods import LogLikelihood


class Sign(nn.Module):
    """An activation that gives -1 below zero and +1 elsewhere.

    Its gradient is that of clipping to [-1, 1] (the straight-through estimator), so that earlier layers can learn.
    """

    def forward(self, x: Tensor) -> Tensor:
        """The sign of each entry.

        Args:
            x: A tensor of any shape.
        """
        clipped = nn.functional.hardtanh(x)
        signs = torch.where(x < 0, -1, 1).to(x)
        zero_with_gradient = clipped - clipped.detach()
        return signs + zero_with_gradient


_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "silu": nn.SiLU, "sign": Sign}


class BinaryMLP(BinaryNetwork):
    """A multilayer perceptron whose chosen layers have binary weights.

    Args:
        sizes: The widths, from the input to the output.
        binary: Indices of the binary layers, such as `[-1]` for the last. `None` takes them all.
        activation: `"relu"`, `"tanh"`, `"silu"` or `"sign"`, between the layers.
        scale: The size of a binary weight; by default 1 / sqrt(fan-in).
        affine: Give each binary layer real biases and a learned scale. `False` is the paper's setting, where only the
            circuit is learned. By default it is `True` unless you give a `scale`.
        likelihood: As for `BinaryNetwork`.
        sigma: As for `BinaryNetwork`.

    Examples:
        >>> BinaryMLP([1, 40, 12, 1], binary=[-1]).n_weights
        12
    """

    def __init__(
        self,
        sizes: Sequence[int],
        binary: Sequence[int] | None = None,
        *,
        activation: str = "relu",
        scale: float | None = None,
        affine: bool | None = None,
        likelihood: str | LogLikelihood = "gaussian",
        sigma: float | None = None,
    ) -> None:
        sizes = [check_count("Each of sizes", size, 1) for size in sizes]
        binary_layers = _binary_layers(binary, sizes)
        if activation not in _ACTIVATIONS:
            raise ValueError(f"activation must be one of {list(_ACTIVATIONS)}, not {activation!r}.")
        if affine is None:
            affine = scale is None

        module = nn.Sequential()
        binary_names = []
        for index, (n_in, n_out) in enumerate(pairwise(sizes)):
            if index > 0:
                module.append(_ACTIVATIONS[activation]())
            is_binary = index in binary_layers
            if is_binary:
                binary_names.append(str(len(module)))  # a `Sequential` names its layers by their positions
            module.append(nn.Linear(n_in, n_out, bias=affine or not is_binary))
        super().__init__(module, binary_names, scale=scale, learn_scale=affine, likelihood=likelihood, sigma=sigma)
        self.sizes = sizes
        self._arguments = {"sizes": sizes, "binary": binary_layers, "activation": activation, "scale": scale}

    def features(self, x: Tensor, has_tasks: bool) -> Features:
        """As for `BinaryNetwork`, after a check of the shape of `x`."""
        leading_axes = ["tasks", "examples"] if has_tasks else ["examples"]
        if x.ndim <= len(leading_axes) or x.shape[-1] != self.sizes[0]:
            raise ValueError(
                f"x must have shape ({', '.join(leading_axes)}, {self.sizes[0]}), but it has {tuple(x.shape)}. "
                "For one example, pass x[None]."
            )
        return super().features(x, has_tasks)

    def become_as_in_version_1(self) -> None:
        """Become the network of `affine=False`, which is the one that a file of format version 1 holds."""
        super().become_as_in_version_1()
        for name in self.shapes:
            layer = self.module.get_submodule(name.removesuffix(".weight"))
            layer.register_parameter("bias", None)

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        settings = super().architecture()
        return {
            **self._arguments,
            "affine": settings["learn_scale"],
            "likelihood": self.likelihood,
            "sigma": settings["sigma"],
        }


def _binary_layers(binary: Sequence[int] | None, sizes: list[int]) -> list[int]:
    """The argument `binary` of `BinaryMLP` as sorted, distinct indices that count from the first layer."""
    n_layers = len(sizes) - 1
    binary = list(range(n_layers) if binary is None else binary)
    if not binary or not all(-n_layers <= index < n_layers for index in binary):
        raise ValueError(f"binary must index some of the {n_layers} layers between sizes {sizes}, but it is {binary}.")
    return sorted({index % n_layers for index in binary})
