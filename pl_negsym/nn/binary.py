"""Networks whose chosen weights are +-1, evaluated for many weight vectors and tasks at once."""

import copy
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn import functional

from pl_negsym.checks import check_count
from pl_negsym.engines.limits import by_rows

Likelihood = Callable[[Tensor, Tensor], Tensor]

_PIECE_BYTES = 2**24
_LIKELIHOODS = ("gaussian", "bernoulli", "categorical")
_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "silu": nn.SiLU}

_swapping_weights = threading.RLock()  # `functional_call` puts the weights into the module itself while it runs


class _StackedLinear(nn.Linear):
    """With the weight on the left, `vmap` makes K weights into one matrix product, not K tiny ones."""

    def forward(self, x: Tensor) -> Tensor:
        product = (self.weight @ x.reshape(-1, x.shape[-1]).T).T.reshape(*x.shape[:-1], self.out_features)
        return product if self.bias is None else product + self.bias


def _choose(module: nn.Module, names: Sequence[str] | None) -> list[str]:
    """The parameters that `names` mean, each under its first name. A layer's name means its `weight`."""
    first_names = {id(parameter): name for name, parameter in module.named_parameters()}
    known = {name: first_names[id(parameter)] for name, parameter in module.named_parameters(remove_duplicate=False)}
    if names is None:
        names = list(known)
    chosen = [name if name in known else f"{name}.weight" for name in ([names] if isinstance(names, str) else names)]
    if not chosen or not set(chosen) <= set(known):
        raise ValueError(f"binary must name layers or parameters among {list(known)}, but it is {names!r}.")
    return list(dict.fromkeys(known[name] for name in chosen))


def _uses(module: nn.Module, name: str) -> list[str]:
    """A parameter's name in each layer that holds it. A layer that is applied twice counts once."""
    parameter = module.get_parameter(name)
    return [
        use
        for path, layer in module.named_modules()
        for use, own in layer.named_parameters(path, recurse=False, remove_duplicate=False)
        if own is parameter
    ]


class BinaryNetwork(nn.Module):
    """A copy of `module` whose chosen weights are set by bits: 0 gives +scale and 1 gives -scale.

    Its other parameters stay real, trainable and shared by all tasks. Tied weights stay tied.

    Args:
        module: Any module that maps (examples, ...) to (examples, outputs), and that `torch.vmap` can run.
        binary: Names of parameters, or of layers (meaning their `weight`). `None` takes every parameter.
        scale: The size of a weight, or a dict of sizes by parameter. By default 1 / sqrt(fan-in), and 1 for
            a bias.
        likelihood: `"gaussian"` for regression; `"bernoulli"` for one logit and labels 0 and 1, or -1 and
            +1; `"categorical"` for logits and class indices; or a function of outputs (..., K, N, outputs)
            and targets (..., 1, N, ...) that gives log-likelihoods (..., K, N).
        sigma: The standard deviation of the Gaussian likelihood.

    Attributes:
        n_weights: The number of binary weights.

    Examples:
        >>> network = BinaryNetwork(nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1)), ["2"])
        >>> network.n_weights, network(torch.zeros(32, 8), torch.rand(5, 2)).shape
        (8, torch.Size([32, 5, 1]))
    """

    def __init__(
        self,
        module: nn.Module,
        binary: Sequence[str] | None = None,
        *,
        scale: float | Mapping[str, float] | None = None,
        likelihood: str | Likelihood = "gaussian",
        sigma: float = 1.0,
    ) -> None:
        super().__init__()
        if not callable(likelihood) and likelihood not in _LIKELIHOODS:
            raise ValueError(f"likelihood must be one of {_LIKELIHOODS} or a function, not {likelihood!r}.")
        if not 0 < sigma < math.inf:
            raise ValueError(f"sigma is a standard deviation and must be positive, but it is {sigma}.")
        self.module, self.likelihood, self.sigma = copy.deepcopy(module), likelihood, float(sigma)
        names = _choose(module, binary)
        if isinstance(scale, Mapping):
            given = {_choose(module, [name])[0]: size for name, size in scale.items()}
            if real := sorted(given.keys() - set(names)):
                raise ValueError(f"scale names {real}, which are not binary. Add them to binary, or leave them out.")
        else:
            given = {} if scale is None else dict.fromkeys(names, scale)
        self.shapes = {name: module.get_parameter(name).shape for name in names}
        self.scales = {name: float(given.get(name, shape[1:].numel() ** -0.5)) for name, shape in self.shapes.items()}
        self.n_weights = sum(shape.numel() for shape in self.shapes.values())
        self._uses = {name: _uses(module, name) for name in names}
        for name, uses in self._uses.items():
            # A buffer keeps the weight's place, and follows the module's dtype and device.
            placeholder = torch.zeros_like(module.get_parameter(name))
            for use in uses:
                path, _, leaf = use.rpartition(".")
                layer = self.module.get_submodule(path)
                delattr(layer, leaf)
                layer.register_buffer(leaf, placeholder)
                if type(layer) is nn.Linear:
                    layer.__class__ = _StackedLinear

    def architecture(self) -> dict[str, Any]:
        """The settings that `save` and checkpoints compare."""
        return {"scale": self.scales, "likelihood": self.likelihood, "sigma": self.sigma}

    def _call_module(self, weights: dict[str, Tensor], x: Tensor) -> Tensor:
        in_every_use = {use: weight for name, weight in weights.items() for use in self._uses[name]}
        with _swapping_weights:
            return functional_call(self.module, in_every_use, (x,), tie_weights=False)

    @property
    def like(self) -> Tensor:
        """A tensor with the network's dtype and device."""
        return self.module.get_buffer(next(iter(self.shapes)))

    def forward(self, bits: Tensor, x: Tensor) -> Tensor:
        """Outputs (K, N, outputs) for bits (K, n_weights) and examples x (N, ...).

        For T tasks, x is (T, N, ...), and bits is (T, K, n_weights), or (1, K, n_weights) for all alike.
        """
        if bits.ndim not in (2, 3) or bits.shape[-1] != self.n_weights:
            raise ValueError(f"bits must have shape ([tasks,] K, {self.n_weights}), but it has {tuple(bits.shape)}.")
        like, shared = self.like, bits.ndim == 3 and len(bits) == 1
        parts = (bits[0] if shared else bits).to(like).split([shape.numel() for shape in self.shapes.values()], -1)
        weights = {
            name: (part * (-2 * self.scales[name])).add_(self.scales[name]).view(*part.shape[:-1], *shape)
            for part, (name, shape) in zip(parts, self.shapes.items(), strict=True)
        }
        run = vmap(self._call_module, (0, None), randomness="different")
        if bits.ndim == 3:
            run = vmap(run, (None if shared else 0, 0), randomness="different")
        outputs = run(weights, x.to(like) if x.is_floating_point() or x.dtype == torch.bool else x.to(like.device))
        return outputs if outputs.ndim > bits.ndim else outputs[..., None]

    def _sample_bytes(self, x: Tensor, axis: int) -> int:
        """Roughly, the size of one weight vector's activations, where `axis` of x counts the examples."""
        widest = max(shape[0] if shape else 1 for shape in self.shapes.values())
        return max(1, x.shape[: axis + 1].numel()) * widest * self.like.dtype.itemsize

    def samples_at_once(self, x: Tensor, axis: int) -> int:
        """How many weight vectors to evaluate together, where `axis` of x counts the examples."""
        return max(1, _PIECE_BYTES // self._sample_bytes(x, axis))

    def log_likelihood(self, bits: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """log p(y | x, weights), summed over the examples: ([T,] K). `y` is ([T,] N, ...)."""
        axis = bits.ndim - 2
        if x.shape[: axis + 1] != y.shape[: axis + 1] or x.ndim <= axis or not x.shape[axis]:
            raise ValueError(
                f"A task needs at least one example, and a target for each, but x has shape {tuple(x.shape)} "
                f"and y has {tuple(y.shape)}. Put {'tasks, then examples,' if axis else 'examples'} first."
            )
        y = y.to(self.like.device).unsqueeze(axis)

        def piece(rows: Tensor) -> Tensor:
            return self._summed(self(rows.movedim(0, -2), x), y, axis + 1).movedim(-1, 0)

        return by_rows(piece, bits.movedim(-2, 0), self._sample_bytes(x, axis)).movedim(0, -1)

    def _summed(self, outputs: Tensor, y: Tensor, axis: int) -> Tensor:
        """Log-likelihoods summed over the examples' `axis` and those after it."""
        if callable(self.likelihood):
            return self.likelihood(outputs, y).flatten(axis).sum(-1)
        wanted = outputs.shape[axis : -1 if self.likelihood == "categorical" else None]
        if y.shape[axis:].numel() != wanted.numel():
            raise ValueError(
                f"The {self.likelihood} likelihood needs targets of shape {tuple(wanted)} for each task, "
                f"but y has {tuple(y.shape[axis:])}."
            )
        y = y.flatten(axis)
        if self.likelihood == "gaussian":
            squares = (outputs.flatten(axis) - y.to(outputs.dtype)).square().sum(-1)
            return squares / (-2 * self.sigma**2) - wanted.numel() * math.log(self.sigma * math.sqrt(2 * math.pi))
        classes = outputs.shape[-1] if self.likelihood == "categorical" else 2
        lowest = 0 if self.likelihood == "categorical" else -1
        if (wrong := (y < lowest) | (y >= classes) | (y != y.long())).any():
            raise ValueError(
                f"The {self.likelihood} likelihood needs labels from 0 to {classes - 1}, but y includes "
                f"{y[wrong][0].item():g}. Number the classes from 0."
            )
        if self.likelihood == "bernoulli":
            return functional.logsigmoid(outputs.flatten(axis) * torch.where(y > 0, 1, -1).to(outputs)).sum(-1)
        logs = outputs.log_softmax(-1).flatten(axis, -2)
        return logs.gather(-1, y.long().expand(logs.shape[:-1])[..., None]).sum((-2, -1))

    def predicted(self, outputs: Tensor) -> Tensor:
        """What an ensemble averages: probabilities for a classifier, else the outputs themselves."""
        if self.likelihood == "bernoulli":
            return outputs.sigmoid()
        return outputs.softmax(-1) if self.likelihood == "categorical" else outputs


class BinaryMLP(BinaryNetwork):
    """A multilayer perceptron whose chosen layers have binary weights and no bias.

    Args:
        sizes: The widths, from the input to the output.
        binary: Indices of the binary layers, such as `[-1]` for the last. `None` takes them all.
        activation: `"relu"`, `"tanh"` or `"silu"`, between the layers.
        scale: The size of a binary weight; by default 1 / sqrt(fan-in).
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
        likelihood: str | Likelihood = "gaussian",
        sigma: float = 1.0,
    ) -> None:
        sizes, count = [check_count("Each of sizes", size, 1) for size in sizes], len(sizes) - 1
        binary = list(range(count)) if binary is None else list(binary)
        if not binary or not all(-count <= index < count for index in binary):
            raise ValueError(f"binary must index some of the {count} layers between sizes {sizes}, but it is {binary}.")
        if activation not in _ACTIVATIONS:
            raise ValueError(f"activation must be one of {list(_ACTIVATIONS)}, not {activation!r}.")
        chosen, layers = sorted({index % count for index in binary}), []
        for index, (before, after) in enumerate(pairwise(sizes)):
            layers += [nn.Linear(before, after, bias=index not in chosen), _ACTIVATIONS[activation]()]
        names = [str(2 * index) for index in chosen]
        super().__init__(nn.Sequential(*layers[:-1]), names, scale=scale, likelihood=likelihood, sigma=sigma)
        self._arguments = {"sizes": sizes, "binary": chosen, "activation": activation, "scale": scale}

    def architecture(self) -> dict[str, Any]:
        """The constructor's arguments that `save` keeps."""
        return {**self._arguments, "likelihood": self.likelihood, "sigma": self.sigma}
