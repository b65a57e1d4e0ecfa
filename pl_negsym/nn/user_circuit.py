"""What a user gives to `QuantumModule`: a circuit, and the shapes and first values of its weights."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Self

import cloudpickle
import pennylane as qp
from torch import Tensor

from pl_negsym.plugin.other_devices import pickled
from pl_negsym.randomness import current_generator

Initialiser = Callable[[Tensor], Tensor] | Tensor  # a function from `torch.nn.init`, or the first value itself
InitMethod = Callable[[Tensor], Tensor] | Mapping[str, Initialiser] | None
WeightShapes = Mapping[str, int | Sequence[int] | Tensor]


class UserCircuit:
    """A user's circuit in a form that can be copied and pickled with its module, even if it is a lambda.

    Args:
        circuit: A quantum function, or a QNode of one.

    Attributes:
        function: The quantum function.
        transforms: The transforms of the QNode, if it came from one.
    """

    def __init__(self, circuit: Callable[..., object] | qp.QNode) -> None:
        self.function: Callable[..., object] = circuit
        self.transforms: list[qp.transforms.core.BoundTransform] = []
        if isinstance(circuit, qp.QNode):
            self.function = circuit.func
            self.transforms = list(circuit.compile_pipeline)

    @property
    def parameter_names(self) -> list[str]:
        """The names of the function's arguments, in order."""
        return list(inspect.signature(self.function).parameters)

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def __getstate__(self) -> bytes:
        return pickled(self.__dict__)

    def __setstate__(self, state: bytes) -> None:
        self.__dict__.update(cloudpickle.loads(state))


def initial_weights(
    circuit: UserCircuit | None, shapes: WeightShapes, init_method: InitMethod, prototype: Tensor
) -> dict[str, Tensor]:
    """The first value of each of a circuit's weights, by name.

    Args:
        circuit: The circuit that takes the weights, unless a subclass of `QuantumModule` has its own.
        shapes: As `weight_shapes` of `QuantumModule`.
        init_method: As for `QuantumModule`.
        prototype: Any tensor with the dtype and device that the weights should have.
    """
    if isinstance(init_method, Mapping) and init_method.keys() != shapes.keys():
        raise ValueError(f"init_method must name the weights {list(shapes)}, but it names {list(init_method)}.")
    # `qp.qnn.TorchLayer` requires the input to be called `inputs`, and reads the shape 1 as a scalar.
    is_for_torch_layer = bool(shapes) and circuit is not None and "inputs" in circuit.parameter_names

    weights = {}
    for name, shape in shapes.items():
        initialiser = init_method[name] if isinstance(init_method, Mapping) else init_method
        if isinstance(shape, Tensor):
            if initialiser is not None:
                raise ValueError(f"{name} has both a first value and an init_method. Give its shape instead.")
            initialiser = shape
            shape = initialiser.shape
        elif isinstance(shape, int | Integral):
            is_scalar = shape == 1 and is_for_torch_layer
            shape = () if is_scalar else (shape,)
        weights[name] = _initialised(name, prototype.new_empty(tuple(shape)), initialiser)
    return weights


def _initialised(name: str, weight: Tensor, initialiser: Initialiser | None) -> Tensor:
    """The empty tensor `weight`, filled by `initialiser` or else with angles that are uniform on [0, 2 pi)."""
    if initialiser is None:
        return 2 * math.pi * weight.uniform_(generator=current_generator(weight.device))
    value = initialiser if isinstance(initialiser, Tensor) else initialiser(weight)
    if not isinstance(value, Tensor) or value.shape != weight.shape:
        raise ValueError(
            f"init_method must give {name} a tensor of shape {tuple(weight.shape)}, but it gives {value!r:.80}."
        )
    return weight.copy_(value.detach())
