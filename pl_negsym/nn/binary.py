"""Networks whose chosen weights are +-1, evaluated for many weight vectors and tasks at once.

In shapes, T counts the tasks, K the weight vectors (strings of bits) and N the examples. [T,] is there only with tasks.
"""

from __future__ import annotations

import copy
import functools
import itertools
import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from pl_negsym.distributions.strings import check_bits
from pl_negsym.engines.shortcuts import can_branch
from pl_negsym.nn import many_weights
from pl_negsym.nn.likelihoods import LogLikelihood, find_likelihood
from pl_negsym.nn.parameter_names import Choice, choose_parameters, places_of
from pl_negsym.torch_private import BatchNorm, has_forward_hooks, remove_forward_pre_hooks

_KNOWN_PACKAGES = ("torch.nn.", "pl_negsym.")  # of their layers, only embeddings take indices
_swapping_weights = threading.RLock()  # the weights are put into the module itself while it runs


class _RequireWeight:
    """A hook that explains the error when a layer is called while its binary weight has no value."""

    def __init__(self, attribute: str) -> None:
        self.attribute = attribute

    def __call__(self, layer: nn.Module, inputs: object) -> None:
        if getattr(layer, self.attribute) is None:
            raise RuntimeError(
                "This module's binary weights have no values of their own: bits set them. Call network(bits, x), "
                "or get a plain module from posterior.to_module() or network.to_module(bits)."
            )


class Features(NamedTuple):
    """Examples after the leading layers of a `Sequential` that hold no binary weight, and so need to run only once.

    Attributes:
        values: What those layers give: ([T,] N, ...).
        n_layers: The number of those layers. With 0, the values are the examples themselves.
        has_tasks: Whether the values have an axis for tasks.
    """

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

    # An empty buffer that follows the network's dtype and device, even if it has no real parameter. Saved files know
    # it by this name.
    like: Tensor
    log_gains: nn.Parameter | None  # for each binary parameter, the logarithm of its scale over its first scale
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
        self.observation_model = find_likelihood(likelihood)
        self.module = copy.deepcopy(module)
        self.shapes = {name: module.get_parameter(name).shape for name in choose_parameters(module, binary)}
        self.n_weights = sum(shape.numel() for shape in self.shapes.values())
        self._first_scales = _first_scales(module, self.shapes, scale)
        self._fixed_sigma = 1.0 if sigma is None else float(sigma)  # used unless sigma is learned
        self._places = {name: places_of(module, name) for name in self.shapes}
        self._takes_vmap = True  # until it has been seen to fail

        first_binary_parameter = module.get_parameter(next(iter(self.shapes)))
        self.register_buffer("like", first_binary_parameter.detach().new_empty(0))
        learns_scale = scale is None if learn_scale is None else learn_scale
        learns_sigma = learns_scale and sigma is None and likelihood == "gaussian"
        log_gains = nn.Parameter(self.like.new_zeros(len(self.shapes))) if learns_scale else None
        log_sigma = nn.Parameter(self.like.new_zeros(())) if learns_sigma else None
        self.register_parameter("log_gains", log_gains)
        self.register_parameter("log_sigma", log_sigma)
        self._remove_binary_parameters()

    def _remove_binary_parameters(self) -> None:
        """Turn each binary parameter of the copy into a plain attribute, which can take any tensor during a call."""
        for path, attribute in itertools.chain(*self._places.values()):
            layer = self.module.get_submodule(path)
            delattr(layer, attribute)
            setattr(layer, attribute, None)
            layer.register_forward_pre_hook(_RequireWeight(attribute))

    # From bits to weights

    @property
    def scales(self) -> dict[str, float]:
        """The present size of each binary parameter's weights, by its name."""
        return dict(zip(self.shapes, self._scales().tolist(), strict=True))

    @property
    def learns_scale(self) -> bool:
        """Whether the scales are trained."""
        return self.log_gains is not None

    def _scales(self) -> Tensor:
        first_scales = self.like.new_tensor(self._first_scales)
        if self.log_gains is None:
            return first_scales
        return first_scales * self.log_gains.exp()

    def _weights(self, bits: Tensor) -> list[Tensor]:
        """Each binary parameter (..., *shape) for bits (..., n_weights). Real bits pass their gradient on."""
        shapes = self.shapes.values()
        bits_by_parameter = bits.to(self.like).split([shape.numel() for shape in shapes], -1)
        weights = []
        for flat_bits, scale, shape in zip(bits_by_parameter, self._scales().unbind(), shapes, strict=True):
            flat_weight = (0.5 - flat_bits) * (2 * scale)  # +scale for 0, and -scale for 1
            weights.append(flat_weight.view(*flat_bits.shape[:-1], *shape))
        return weights

    def _set_weights(self, module: nn.Module, weights: Sequence[Tensor | None]) -> None:
        """Put a value for each binary parameter into `module`, at every place that shares it."""
        for places, weight in zip(self._places.values(), weights, strict=True):
            for path, attribute in places:
                setattr(module.get_submodule(path), attribute, weight)

    # Running the network

    def forward(self, bits: Tensor, x: Tensor) -> Tensor:
        """Run the network on N examples, once for each of K strings of bits, and perhaps for T tasks.

        Args:
            bits: (K, n_weights). With tasks it is (T, K, n_weights), or (1, K, n_weights) for all alike.
            x: The examples ([T,] N, ...).

        Returns:
            The outputs ([T,] K, N, outputs).
        """
        return self.outputs(bits, self.features(x, has_tasks=bits.ndim == 3))

    def features(self, x: Tensor, has_tasks: bool) -> Features:
        """Do the first half of `forward`: the work that no bit can change, and that many calls can therefore share.

        Args:
            x: The examples ([T,] N, ...).
            has_tasks: Whether `x` has an axis for tasks.
        """
        is_integer = not x.is_floating_point() and x.dtype != torch.bool
        are_indices = is_integer and self._may_take_indices()
        x = x.to(self.like.device) if are_indices else x.to(self.like)

        features = Features(x, 0, has_tasks)
        values = x.flatten(0, 1) if has_tasks else x
        n_examples = len(values)
        for n_layers, layer in enumerate(self._leading_real_layers(), 1):
            values = layer(values)
            # Stop only after a layer that gives one tensor with the examples first, which tasks can be cut from.
            if isinstance(values, Tensor) and values.shape[:1] == (n_examples,):
                by_task = values.unflatten(0, x.shape[:2]) if has_tasks else values
                features = Features(by_task, n_layers, has_tasks)
        return features

    def outputs(self, bits: Tensor, features: Features) -> Tensor:
        """Do the second half of `forward`, which gives the outputs ([T,] K, N, outputs).

        Args:
            bits: As for `forward`.
            features: What `features` gave for the examples.
        """
        n_task_axes = int(features.has_tasks)
        if bits.ndim != n_task_axes + 2 or bits.shape[-1] != self.n_weights:
            raise ValueError(f"bits must have shape ([tasks,] K, {self.n_weights}), but it has {tuple(bits.shape)}.")
        call = functools.partial(self._run_layers, self._remaining_layers(features))
        outputs = self._call_for_each(call, self._weights(bits), features)

        examples_shape = features.values.shape[n_task_axes:][:1]
        module_output_shape = outputs.shape[n_task_axes + 1 :]
        if module_output_shape[:1] != examples_shape:
            raise ValueError(
                f"The module must map (examples, ...) to (examples, outputs), but from {examples_shape.numel()} "
                f"examples it gave the shape {tuple(module_output_shape)}. For one example, pass x[None]."
            )
        has_outputs_axis = len(module_output_shape) > 1
        return outputs if has_outputs_axis else outputs[..., None]

    def pools_samples(self, features: Features) -> bool:
        """Whether a batch norm will take its statistics over all the weight vectors of a call on these `features`."""
        parts = (part for layer in self._remaining_layers(features) for part in layer.modules())
        return any(isinstance(part, BatchNorm) and part.training for part in parts)

    def _may_take_indices(self) -> bool:
        """Whether integer inputs may be indices: the module has an embedding, or a layer that we do not know."""
        for layer in self.module.modules():
            is_known = type(layer).__module__.startswith(_KNOWN_PACKAGES)
            if not is_known or isinstance(layer, nn.Embedding | nn.EmbeddingBag):
                return True
        return False

    def _leading_real_layers(self) -> list[nn.Module]:
        """The leading layers of a plain `Sequential` that hold no binary weight. Any other module has none."""
        module = self.module
        if type(module) is not nn.Sequential or has_forward_hooks(module):
            return []
        holders = {module.get_submodule(place.path) for place in itertools.chain(*self._places.values())}
        layers = list(module)
        for index, layer in enumerate(layers):
            if not holders.isdisjoint(layer.modules()):
                return layers[:index]
        return []

    def _remaining_layers(self, features: Features) -> list[nn.Module]:
        """The layers that lead from `features` to the outputs."""
        if features.n_layers == 0:
            return [self.module]
        assert isinstance(self.module, nn.Sequential)
        return list(self.module)[features.n_layers :]

    def _run_layers(self, layers: list[nn.Module], weights: list[Tensor], values: Tensor) -> Tensor:
        """Run `layers` on one task's `values`, with one set of binary weights put in for the time of the call."""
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

    def _call_for_each(self, call: many_weights.Call, weights: list[Tensor], features: Features) -> Tensor:
        """Make `call` for each set of weights and each task: under `vmap` if the module allows it, else in a loop."""
        arguments = (call, weights, features.values, features.has_tasks)
        is_single_call = len(weights[0]) == 1 and not features.has_tasks
        if is_single_call or not self._takes_vmap:
            return many_weights.one_by_one(*arguments)
        try:
            return many_weights.together(*arguments)
        except RuntimeError:  # as from recurrent layers, or from code that branches on values
            if not can_branch():
                raise
        outputs = many_weights.one_by_one(*arguments)  # an error that is not vmap's comes again here
        self._takes_vmap = False
        return outputs

    # The likelihood

    @property
    def sigma(self) -> float:
        """The present standard deviation of the Gaussian likelihood."""
        return self._sigma().item()

    def _sigma(self) -> Tensor:
        if self.log_sigma is None:
            return self.like.new_tensor(self._fixed_sigma)
        return self.log_sigma.exp()

    def predicted(self, outputs: Tensor) -> Tensor:
        """The predictions that an ensemble averages: probabilities for a classifier, and otherwise the outputs.

        Args:
            outputs: What `forward` gave.
        """
        return self.observation_model.predicted(outputs)

    def log_likelihood(self, bits: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """log p(y | x, weights) for each string of bits, summed over the examples: ([T,] K).

        Args:
            bits: As for `forward`.
            x: The examples ([T,] N, ...).
            y: Their targets ([T,] N, ...).
        """
        has_tasks = bits.ndim == 3
        check_examples(x, y, has_tasks)
        return self.log_likelihood_from_outputs(self(bits, x), y, has_tasks)

    def log_likelihood_from_outputs(self, outputs: Tensor, y: Tensor, has_tasks: bool) -> Tensor:
        """`log_likelihood`, from the `outputs` that `forward` gave."""
        weights_axis = int(has_tasks)
        y = y.to(self.like.device).unsqueeze(weights_axis)
        return self.observation_model.log_likelihood(outputs, y, weights_axis + 1, self._sigma())

    # One string of bits

    def one_string(self, bits: ArrayLike) -> Tensor:
        """`bits` (n_weights,) or (1, n_weights) as one checked string (n_weights,)."""
        bits = check_bits(bits, self.n_weights)
        if bits.numel() != self.n_weights:
            raise ValueError(f"A module takes one string of {self.n_weights} bits, but bits is {tuple(bits.shape)}.")
        return bits.flatten()

    @torch.inference_mode(False)
    def to_module(self, bits: ArrayLike) -> nn.Module:
        """A copy of the module that was given, with its binary weights as ordinary parameters, in evaluation mode.

        Args:
            bits: The string (n_weights,) that sets those weights.
        """
        with _swapping_weights:
            module = copy.deepcopy(self.module)
        weights = self._weights(self.one_string(bits))
        self._set_weights(module, [nn.Parameter(weight.detach()) for weight in weights])
        for layer in module.modules():
            remove_forward_pre_hooks(layer, _RequireWeight)
        return module.eval()

    # Saving

    def architecture(self) -> dict[str, Any]:
        """The settings that `save` and checkpoints compare."""
        return {
            "scale": dict(zip(self.shapes, self._first_scales, strict=True)),
            "learn_scale": self.learns_scale,
            "likelihood": self.likelihood,
            "sigma": self._fixed_sigma if self.log_sigma is None else None,
        }

    def become_as_in_version_1(self) -> None:
        """Fix the scales and `sigma` where they started, as they are in a file of format version 1."""
        self.log_gains = None
        self.log_sigma = None

    def adapt_state(self, state: dict[str, Tensor], prefix: str) -> None:
        """Drop the zeros that format version 1 kept in place of each binary parameter. Their dtype goes to `like`."""
        for name, layer in self.module.named_modules(prefix=f"{prefix}module", remove_duplicate=False):
            for path, attribute in itertools.chain(*self._places.values()):
                key = f"{name}.{attribute}"
                if layer is self.module.get_submodule(path) and key in state:
                    state[f"{prefix}like"] = state.pop(key).new_empty(0)


def _first_scales(
    module: nn.Module, shapes: Mapping[str, torch.Size], scale: float | Mapping[str, float] | None
) -> list[float]:
    """The size at which the weights of each binary parameter in `shapes` start; see `scale` of `BinaryNetwork`."""
    given: dict[str, float] = {}
    if isinstance(scale, Mapping):
        for choice, size in scale.items():
            given |= dict.fromkeys(choose_parameters(module, choice), size)
        if real := sorted(given.keys() - shapes.keys()):
            raise ValueError(f"scale names {real}, which are not binary. Add them to binary, or leave them out.")
    elif scale is not None:
        given = dict.fromkeys(shapes, scale)
    if not all(0 < size < math.inf for size in given.values()):
        raise ValueError(f"scale is the size of a weight and must be positive, but it is {scale}.")

    fan_ins = {name: shape[1:].numel() for name, shape in shapes.items()}
    return [float(given.get(name, fan_in**-0.5)) for name, fan_in in fan_ins.items()]


def check_examples(x: Tensor, y: Tensor, has_tasks: bool) -> None:
    """Raise unless the examples `x` and the targets `y` both start with the same axes ([T,] N), and N is not 0."""
    axis = int(has_tasks)
    has_examples = x.ndim > axis and x.shape[axis] > 0
    if not has_examples or x.shape[: axis + 1] != y.shape[: axis + 1]:
        leading_axes = "tasks, then examples," if has_tasks else "examples"
        raise ValueError(
            f"A task needs at least one example, and a target for each, but x has shape {tuple(x.shape)} "
            f"and y has {tuple(y.shape)}. Put {leading_axes} first."
        )
