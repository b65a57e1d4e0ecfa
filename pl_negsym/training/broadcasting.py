"""Catching a loss that compares outputs (rows, 1) with targets (rows,).

torch broadcasts those to (rows, rows), so that every output meets every target. The loss still falls, and the model
learns only the targets' mean.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# These broadcast inside, and return only the mean.
_ELEMENTWISE_LOSSES = (functional.mse_loss, functional.l1_loss, functional.smooth_l1_loss, functional.huber_loss)


def _tensors_in(values: Iterable[object]) -> Iterator[Tensor]:
    """The tensors in nested lists and tuples. torch's own walk over those, `torch.utils._pytree`, is private."""
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors_in(value)


def _broadcast_error(output: Tensor, target: Tensor) -> ValueError:
    return ValueError(
        f"The loss or metric combines outputs of shape {tuple(output.shape)} with targets of shape "
        f"{tuple(target.shape)}, which compares every output with every target. Use target.reshape(output.shape). "
        "If all pairs are meant, write them as [:, None] against [None, :]."
    )


class BroadcastWatch(TorchFunctionMode):
    """Follows what is computed from the targets and from the outputs, and raises where the two form a square.

    Args:
        target: The targets, (rows,) or (rows, 1).
        output: The outputs, if they are known. Whatever requires a gradient counts as an output too.
    """

    def __init__(self, target: Tensor, output: Tensor | None) -> None:
        super().__init__()
        self._rows = len(target)
        # The tensors are kept, so that no other can take the id of one.
        self._from_target = {id(target): target}
        self._from_output = {id(tensor): tensor for tensor in _tensors_in([output])}

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        operands = list(_tensors_in([*args, *kwargs.values()]))
        outputs = [tensor for tensor in operands if id(tensor) in self._from_output or tensor.requires_grad]
        targets = [tensor for tensor in operands if id(tensor) in self._from_target]
        mismatch = self._find_mismatch(outputs, targets)
        if mismatch and function in _ELEMENTWISE_LOSSES:
            raise _broadcast_error(*mismatch)

        result = function(*args, **kwargs)
        for tensor in _tensors_in([result]):
            if mismatch and tensor.shape == (self._rows, self._rows):
                raise _broadcast_error(*mismatch)
            if outputs:
                self._from_output[id(tensor)] = tensor
            elif targets:
                self._from_target[id(tensor)] = tensor
        return result

    def _find_mismatch(self, outputs: list[Tensor], targets: list[Tensor]) -> tuple[Tensor, Tensor] | None:
        """The first output and target of which one is (rows,) and the other (rows, 1)."""
        vector_and_column = {(self._rows,), (self._rows, 1)}
        for output in outputs:
            for target in targets:
                if {tuple(output.shape), tuple(target.shape)} == vector_and_column:
                    return output, target
        return None
