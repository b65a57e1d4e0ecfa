"""Opening files of format version 1, whose models had other defaults than today's."""

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from pl_negsym.description import adapted_state
from pl_negsym.saving.architecture import Description

_LABEL_SMOOTHING = 0.1  # what its classifier was trained with


def _add_former_defaults(value: object) -> None:
    """Write into each description the settings that were the only ones then, and are not the defaults now."""
    if not isinstance(value, dict):
        return
    for item in value.values():
        _add_former_defaults(item)
    if value.get("kind") == "BinaryMLP":
        value["arguments"]["affine"] = False
    if value.get("kind") == "Noise":
        value["arguments"]["per"] = "layer"


def _migrate_classifier(fitted: dict[str, Any], scaling: Tensor) -> None:
    """The classifier read all its columns alike, as bits or as numbers, and was trained on smoothed labels."""
    offset, scale = scaling.tolist()
    columns = list(range(len(offset)))
    copies = fitted["module"]["arguments"]["in_features"] // len(columns)
    encoding = {"offset": offset, "scale": scale}
    if fitted.pop("squash"):
        encoding |= {"numbers": columns, "number_copies": copies}
    else:
        encoding |= {"bits": columns, "bit_copies": copies, "bounded": True}
    fitted["encoding"] = encoding
    fitted["smoothing"] = _LABEL_SMOOTHING


def migrate(description: Description | None, state: dict[str, Tensor]) -> None:
    """Change a file's description and tensors, in place, into what today's classes take."""
    _add_former_defaults(description)
    if description and description["kind"] == "QNNClassifier":
        _migrate_classifier(description["arguments"]["fitted"], state.pop("scaling"))


def _reversions(module: nn.Module) -> list[Callable[[], None]]:
    """The method of each submodule that has changed since version 1, by which it changes back."""
    methods = (getattr(submodule, "become_as_in_version_1", None) for submodule in module.modules())
    return [method for method in methods if method is not None]


def revert(module: nn.Module) -> None:
    """Take away a module's blocks and learned scales. The code that made a version 1 model now makes one with them."""
    for reversion in _reversions(module):
        reversion()


def reverted(module: nn.Module) -> nn.Module:
    """A copy of the module after `revert`, or the module itself if that would change nothing."""
    if not _reversions(module):
        return module
    twin = copy.deepcopy(module)
    revert(twin)
    return twin


def without_wrapper_prefix(state: dict[str, Tensor], module: nn.Module) -> dict[str, Tensor]:
    """Version 1 saved a data-parallel wrapper as it was. Drop its prefix from the names, if they then fit `module`."""
    unwrapped = {name.removeprefix("module."): tensor for name, tensor in state.items()}
    fits = adapted_state(module, unwrapped).keys() == module.state_dict().keys()
    return unwrapped if fits else state
