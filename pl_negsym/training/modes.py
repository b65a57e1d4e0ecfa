"""torch's training and evaluation modes, set for a block and then given back."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from torch import Tensor, nn


@contextmanager
def _restoring_modes(model: nn.Module) -> Iterator[None]:
    before = [(module, module.training) for module in model.modules()]
    try:
        yield
    finally:
        for module, was_training in before:  # parents come first, since `train` reaches their children too
            if module.training != was_training:
                module.train(was_training)


@contextmanager
def evaluation_mode(model: nn.Module) -> Iterator[None]:
    """Keep dropout off, and batch norm's statistics as they are."""
    with _restoring_modes(model):
        model.eval()
        yield


@contextmanager
def training_mode(model: nn.Module, trained: Iterable[Tensor]) -> Iterator[None]:
    """Training mode, except for the parts that the user has taken out of it.

    A model in training mode is left as it is. One that is in evaluation mode as a whole is switched, but for the
    parts that hold weights or statistics and none of the `trained` weights, such as a frozen backbone.
    """
    trained_ids = {id(weight) for weight in trained if weight.requires_grad}

    def is_frozen(module: nn.Module) -> bool:
        tensors = [*module.parameters(), *module.buffers()]
        return bool(tensors) and not any(id(tensor) in trained_ids for tensor in tensors)

    with _restoring_modes(model):
        if not model.training:
            frozen = [module for module in model.modules() if not module.training and is_frozen(module)]
            model.train()
            for module in frozen:
                module.eval()
        yield
