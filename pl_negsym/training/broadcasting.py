"""Catching a loss that compares outputs (rows, 1) with targets (rows,).

torch broadcasts those to (rows, rows), so that every output meets every target. The loss still falls, and the model
learns only the targets' mean.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# These broadcast inside, and return only the mean.
_ELEMENTWISE_LOSSES = (functional.mse_loss, functional.l1_loss, functional.smooth_l1_loss, functional.huber_loss)


def _tensors(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


class BroadcastWatch(TorchFunctionMode):
    """Follows what is computed from the targets and from the outputs, and raises where the two form a square.

    Args:
        target: The targets, (rows,) or (rows, 1).
        output: The outputs, if they are known. Whatever requires a gradient counts as an output too.
    """

    def __init__(self, target: Tensor, output: Any) -> None:
        super().__init__()
        self._rows = len(target)
        # The tensors are kept, so that no other can take the id of one.
        self._from_target = {id(target): target}
        self._from_output = {id(tensor): tensor for tensor in _tensors([output])}

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operands = list(_tensors([*args, *(kwargs or {}).values()]))
        outputs = [tensor for tensor in operands if id(tensor) in self._from_output or tensor.requires_grad]
        targets = [tensor for tensor in operands if id(tensor) in self._from_target]
        crossed = [(output, target) for output in outputs for target in targets if self._cross(output, target)]
        if crossed and function in _ELEMENTWISE_LOSSES:
            self._refuse(*crossed[0])
        result = function(*args, **(kwargs or {}))
        for tensor in _tensors([result]):
            if crossed and tensor.shape == (self._rows, self._rows):
                self._refuse(*crossed[0])
            if outputs:
                self._from_output[id(tensor)] = tensor
            elif targets:
                self._from_target[id(tensor)] = tensor
        return result

    def _cross(self, output: Tensor, target: Tensor) -> bool:
        return {tuple(output.shape), tuple(target.shape)} == {(self._rows,), (self._rows, 1)}

    def _refuse(self, output: Tensor, target: Tensor) -> None:
        raise ValueError(
            f"The loss or metric combines outputs of shape {tuple(output.shape)} with targets of shape "
            f"{tuple(target.shape)}, which compares every output with every target. Use target.reshape(output.shape). "
            "If all pairs are meant, write them as [:, None] against [None, :]."
        )
