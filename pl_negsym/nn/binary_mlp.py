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
    """-1 below zero and +1 elsewhere. Its gradient is that of clipping to [-1, 1], so that earlier layers can learn."""

    def forward(self, x: Tensor) -> Tensor:
        clipped = nn.functional.hardtanh(x)
        return torch.where(x < 0, -1, 1).to(x) + (clipped - clipped.detach())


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
        count = len(sizes) - 1
        binary = list(range(count)) if binary is None else list(binary)
        if not binary or not all(-count <= index < count for index in binary):
            raise ValueError(f"binary must index some of the {count} layers between sizes {sizes}, but it is {binary}.")
        if activation not in _ACTIVATIONS:
            raise ValueError(f"activation must be one of {list(_ACTIVATIONS)}, not {activation!r}.")
        if affine is None:
            affine = scale is None
        chosen = sorted({index % count for index in binary})
        layers: list[nn.Module] = []
        for index, (before, after) in enumerate(pairwise(sizes)):
            layers += [nn.Linear(before, after, bias=affine or index not in chosen), _ACTIVATIONS[activation]()]
        module = nn.Sequential(*layers[:-1])
        names = [str(2 * index) for index in chosen]
        super().__init__(module, names, scale=scale, learn_scale=affine, likelihood=likelihood, sigma=sigma)
        self.sizes = sizes
        self._arguments = {"sizes": sizes, "binary": chosen, "activation": activation, "scale": scale}

    def features(self, x: Tensor, has_tasks: bool) -> Features:
        if x.ndim < 2 + has_tasks or x.shape[-1] != self.sizes[0]:
            raise ValueError(
                f"x must have shape ({'tasks, ' * has_tasks}examples, {self.sizes[0]}), but it has {tuple(x.shape)}. "
                "For one example, pass x[None]."
            )
        return super().features(x, has_tasks)

    def become_as_in_version_1(self) -> None:
        """Become the network of `affine=False`."""
        super().become_as_in_version_1()
        for name in self.shapes:
            self.module.get_submodule(name.removesuffix(".weight")).bias = None  # type: ignore[assignment]

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        shared = super().architecture()
        return {
            **self._arguments,
            "affine": shared["learn_scale"],
            "likelihood": self.likelihood,
            "sigma": shared["sigma"],
        }
