"""Networks whose chosen weights are +-1, evaluated for many weight vectors and tasks at once."""

import copy
import itertools
import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from pl_negsym.distributions.strings import check_bits
from pl_negsym.engines.limits import can_branch
from pl_negsym.nn import many_weights
from pl_negsym.nn.likelihoods import LogLikelihood, find_likelihood
from pl_negsym.nn.parameter_names import Choice, choose_parameters, places_of

_KNOWN_LAYERS = ("torch.nn.", "pl_negsym.")
_swapping_weights = threading.RLock()  # the weights are put into the module itself while it runs


class _RequireWeight:
    """A layer's hook that says why it cannot run on its own."""

    def __init__(self, leaf: str) -> None:
        self.leaf = leaf

    def __call__(self, layer: nn.Module, inputs: Any) -> None:
        if getattr(layer, self.leaf) is None:
            raise RuntimeError(
                "This module's binary weights have no values of their own: bits set them. Call network(bits, x), "
                "or get a plain module from posterior.to_module() or network.to_module(bits)."
            )


class Features(NamedTuple):
    """Examples ([T,] N, ...) after the first `n_layers` of a `Sequential`, which hold no binary weight."""

    values: Tensor
    n_layers: int
    has_tasks: bool


class BinaryNetwork(nn.Module):
    """A copy of `module` whose chosen weights are set by bits: 0 gives +scale and 1 gives -scale.

    Its other parameters stay real, trainable and shared by all tasks. Tied weights stay tied.

    Args:
        module: Any module that maps (examples, ...) to (examples, outputs).
        binary: Names of parameters, names of layers, or kinds of layer such as `nn.Conv2d`. A layer means its
            weights and not its bias. `None` takes every parameter but those of batch norms.
        scale: The size of a weight, or a dict of sizes by parameter. By default 1 / sqrt(fan-in), and 1 for
            a bias.
        learn_scale: Train each binary parameter's size, from that start. By default, only if you give no `scale`.
        likelihood: `"gaussian"` for regression; `"bernoulli"` for one logit and labels 0 and 1, or -1 and
            +1; `"categorical"` for logits and class indices; or a function of outputs (..., K, N, outputs)
            and targets (..., 1, N, ...) that gives log-likelihoods (..., K, N).
        sigma: The standard deviation of the Gaussian likelihood. By default 1, or learned from there if the scales are.

    Attributes:
        n_weights: The number of binary weights.
        module: The copy. It holds the real parameters, and `None` in place of each binary one.

    Examples:
        >>> network = BinaryNetwork(nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1)), ["2"])
        >>> network.n_weights, network(torch.zeros(32, 8), torch.rand(5, 2)).shape
        (8, torch.Size([32, 5, 1]))
    """

    like: Tensor  # empty, with the network's dtype and device
    log_gains: nn.Parameter | None  # of each binary parameter's size, over its first one
    log_sigma: nn.Parameter | None

    def __init__(
        self,
        module: nn.Module,
        binary: Choice | Sequence[Choice] | None = None,
        *,
        scale: float | Mapping[str, float] | None = None,
        learn_scale: bool | None = None,
        likelihood: str | LogLikelihood = "gaussian",
        sigma: float | None = None,
    ) -> None:
        super().__init__()
        if sigma is not None and not 0 < sigma < math.inf:
            raise ValueError(f"sigma is a standard deviation and must be positive, but it is {sigma}.")
        if any(map(nn.parameter.is_lazy, module.parameters())):
            raise ValueError("The module has lazy layers, whose sizes are not known yet. Call it once on an example.")
        self.likelihood = likelihood
        self.observations = find_likelihood(likelihood)
        self.module = copy.deepcopy(module)
        self.shapes = {name: module.get_parameter(name).shape for name in choose_parameters(module, binary)}
        self.n_weights = sum(shape.numel() for shape in self.shapes.values())
        self._first_scales = self._read_scales(module, scale)
        self._given_sigma = None if sigma is None else float(sigma)
        self._places = {name: places_of(module, name) for name in self.shapes}
        self._takes_vmap = True  # until it has been seen to fail

        like = module.get_parameter(next(iter(self.shapes))).detach().new_empty(0)
        self.register_buffer("like", like)
        learns_scale = scale is None if learn_scale is None else learn_scale
        learns_sigma = learns_scale and sigma is None and likelihood == "gaussian"
        self.register_parameter("log_gains", nn.Parameter(like.new_zeros(len(self.shapes))) if learns_scale else None)
        self.register_parameter("log_sigma", nn.Parameter(like.new_zeros(())) if learns_sigma else None)
        for path, leaf in itertools.chain(*self._places.values()):
            layer = self.module.get_submodule(path)
            delattr(layer, leaf)
            setattr(layer, leaf, None)
            layer.register_forward_pre_hook(_RequireWeight(leaf))

    def _read_scales(self, module: nn.Module, scale: float | Mapping[str, float] | None) -> list[float]:
        if isinstance(scale, Mapping):
            given = {name: size for choice, size in scale.items() for name in choose_parameters(module, choice)}
            if real := sorted(given.keys() - self.shapes.keys()):
                raise ValueError(f"scale names {real}, which are not binary. Add them to binary, or leave them out.")
        else:
            given = {} if scale is None else dict.fromkeys(self.shapes, scale)
        if not all(0 < size < math.inf for size in given.values()):
            raise ValueError(f"scale is the size of a weight and must be positive, but it is {scale}.")
        return [float(given.get(name, shape[1:].numel() ** -0.5)) for name, shape in self.shapes.items()]

    def _scales(self) -> Tensor:
        first = self.like.new_tensor(self._first_scales)
        return first if self.log_gains is None else first * self.log_gains.exp()

    @property
    def scales(self) -> dict[str, float]:
        """The present size of each binary parameter's weights."""
        return dict(zip(self.shapes, self._scales().tolist(), strict=True))

    @property
    def learns_scale(self) -> bool:
        return self.log_gains is not None

    def _sigma(self) -> Tensor:
        return self.like.new_tensor(self._given_sigma or 1.0) if self.log_sigma is None else self.log_sigma.exp()

    @property
    def sigma(self) -> float:
        """The present standard deviation of the Gaussian likelihood."""
        return self._sigma().item()

    def architecture(self) -> dict[str, Any]:
        """The settings that `save` and checkpoints compare."""
        return {
            "scale": dict(zip(self.shapes, self._first_scales, strict=True)),
            "learn_scale": self.learns_scale,
            "likelihood": self.likelihood,
            "sigma": (self._given_sigma or 1.0) if self.log_sigma is None else None,
        }

    def _weights(self, bits: Tensor) -> list[Tensor]:
        """Each binary parameter (..., *shape) for bits (..., n_weights). Real bits pass their gradient on."""
        parts = bits.to(self.like).split([shape.numel() for shape in self.shapes.values()], -1)
        return [
            ((0.5 - part) * (2 * scale)).view(*part.shape[:-1], *shape)
            for part, scale, shape in zip(parts, self._scales().unbind(), self.shapes.values(), strict=True)
        ]

    def _set_weights(self, module: nn.Module, weights: Sequence[Tensor | None]) -> None:
        for places, weight in zip(self._places.values(), weights, strict=True):
            for path, leaf in places:
                setattr(module.get_submodule(path), leaf, weight)

    def _real_layers(self) -> list[nn.Module]:
        """The leading layers of a plain `Sequential` that hold no binary weight."""
        module = self.module
        if type(module) is not nn.Sequential or module._forward_hooks or module._forward_pre_hooks:
            return []
        holders = {module.get_submodule(path) for places in self._places.values() for path, _ in places}
        layers = list(module)
        is_binary = [not holders.isdisjoint(layer.modules()) for layer in layers]
        return layers[: is_binary.index(True)] if any(is_binary) else []

    def features(self, x: Tensor, has_tasks: bool) -> Features:
        """As much of the network's work on examples ([T,] N, ...) as no bit can change, to be done only once."""
        is_index = not x.is_floating_point() and x.dtype != torch.bool and self._may_take_indices()
        x = x.to(self.like.device) if is_index else x.to(self.like)
        found = Features(x, 0, has_tasks)
        values = x.flatten(0, 1) if has_tasks else x
        rows = len(values)
        for count, layer in enumerate(self._real_layers(), 1):
            values = layer(values)
            if isinstance(values, Tensor) and values.shape[:1] == (rows,):
                found = Features(values.unflatten(0, x.shape[:2]) if has_tasks else values, count, has_tasks)
        return found

    def _may_take_indices(self) -> bool:
        """Whether integer inputs may be indices. Only torch's own layers are known to take none."""
        return any(
            isinstance(layer, nn.Embedding | nn.EmbeddingBag) or not type(layer).__module__.startswith(_KNOWN_LAYERS)
            for layer in self.module.modules()
        )

    def _later_layers(self, features: Features) -> list[nn.Module]:
        return list(self.module)[features.n_layers :] if features.n_layers else [self.module]  # type: ignore[call-overload]

    def pools_samples(self, features: Features) -> bool:
        """Whether a batch norm will take its statistics over all the weight vectors of a call."""
        later = (part for layer in self._later_layers(features) for part in layer.modules())
        return any(isinstance(part, _BatchNorm) and part.training for part in later)

    def outputs(self, bits: Tensor, features: Features) -> Tensor:
        """`forward`, from `features`."""
        if bits.ndim != 2 + features.has_tasks or bits.shape[-1] != self.n_weights:
            raise ValueError(f"bits must have shape ([tasks,] K, {self.n_weights}), but it has {tuple(bits.shape)}.")
        layers = self._later_layers(features)

        def call(weights: list[Tensor], values: Tensor) -> Tensor:
            with _swapping_weights:
                try:
                    self._set_weights(self.module, weights)
                    for layer in layers:
                        values = layer(values)
                finally:
                    self._set_weights(self.module, [None] * len(weights))
            if not isinstance(values, Tensor):
                raise TypeError(
                    f"The module must return one tensor (examples, outputs), not a {type(values).__name__}. "
                    "After a recurrent layer, pick the output that you want in a module of your own."
                )
            return values

        outputs = self._call_for_each(call, self._weights(bits), features)
        rows = features.values.shape[features.has_tasks :][:1]
        if outputs.shape[bits.ndim - 1 :][:1] != rows:
            raise ValueError(
                f"The module must map (examples, ...) to (examples, outputs), but from {rows.numel()} examples it gave "
                f"the shape {tuple(outputs.shape[bits.ndim - 1 :])}. For one example, pass x[None]."
            )
        return outputs if outputs.ndim > bits.ndim else outputs[..., None]

    def _call_for_each(self, call: many_weights.Call, weights: list[Tensor], features: Features) -> Tensor:
        arguments = call, weights, features.values, features.has_tasks
        is_single = len(weights[0]) == 1 and not features.has_tasks
        if is_single or not self._takes_vmap:
            return many_weights.one_by_one(*arguments)
        try:
            return many_weights.together(*arguments)
        except RuntimeError:  # as from recurrent layers, or from code that branches on values
            if not can_branch():
                raise
        outputs = many_weights.one_by_one(*arguments)  # an error that is not vmap's comes again here
        self._takes_vmap = False
        return outputs

    def forward(self, bits: Tensor, x: Tensor) -> Tensor:
        """Outputs (K, N, outputs) for bits (K, n_weights) and examples x (N, ...).

        For T tasks, x is (T, N, ...), and bits is (T, K, n_weights), or (1, K, n_weights) for all alike.
        """
        return self.outputs(bits, self.features(x, bits.ndim == 3))

    def predicted(self, outputs: Tensor) -> Tensor:
        """What an ensemble averages: probabilities for a classifier, else the outputs themselves."""
        return self.observations.predicted(outputs)

    def log_likelihood_of(self, outputs: Tensor, y: Tensor, has_tasks: bool) -> Tensor:
        """log p(y | outputs), summed over the examples: ([T,] K). `y` is ([T,] N, ...)."""
        axis = int(has_tasks)
        return self.observations.summed(outputs, y.to(self.like.device).unsqueeze(axis), axis + 1, self._sigma())

    def log_likelihood(self, bits: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """log p(y | x, weights), summed over the examples: ([T,] K). `y` is ([T,] N, ...)."""
        check_examples(x, y, bits.ndim == 3)
        return self.log_likelihood_of(self(bits, x), y, bits.ndim == 3)

    def one_string(self, bits: Any) -> Tensor:
        """`bits` (n_weights,) or (1, n_weights) as one checked string."""
        bits = check_bits(bits, self.n_weights)
        if bits.numel() != self.n_weights:
            raise ValueError(f"A module takes one string of {self.n_weights} bits, but bits is {tuple(bits.shape)}.")
        return bits.flatten()

    @torch.inference_mode(False)
    def to_module(self, bits: Any) -> nn.Module:
        """A copy of the module that was given, with these bits' weights as ordinary parameters, in evaluation mode."""
        with _swapping_weights:
            module = copy.deepcopy(self.module)
        weights = self._weights(self.one_string(bits))
        self._set_weights(module, [nn.Parameter(weight.detach()) for weight in weights])
        for layer in module.modules():
            for key, hook in list(layer._forward_pre_hooks.items()):
                if isinstance(hook, _RequireWeight):
                    del layer._forward_pre_hooks[key]
        return module.eval()

    def become_as_in_version_1(self) -> None:
        """Fix the scales and `sigma` where they started."""
        self.log_gains = None
        self.log_sigma = None

    def adapt_state(self, state: dict[str, Tensor], prefix: str) -> None:
        """Format version 1 kept zeros in place of each binary parameter."""
        for name, layer in self.module.named_modules(prefix=f"{prefix}module", remove_duplicate=False):
            for path, leaf in itertools.chain(*self._places.values()):
                if layer is self.module.get_submodule(path) and f"{name}.{leaf}" in state:
                    state[f"{prefix}like"] = state.pop(f"{name}.{leaf}").new_empty(0)


def check_examples(x: Tensor, y: Tensor, has_tasks: bool) -> None:
    axis = int(has_tasks)
    if x.shape[: axis + 1] != y.shape[: axis + 1] or x.ndim <= axis or not x.shape[axis]:
        raise ValueError(
            f"A task needs at least one example, and a target for each, but x has shape {tuple(x.shape)} "
            f"and y has {tuple(y.shape)}. Put {'tasks, then examples,' if axis else 'examples'} first."
        )
