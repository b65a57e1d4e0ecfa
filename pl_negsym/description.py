"""What a model's weights leave unsaid: the settings of its layers, as plain data that can be stored and compared."""

import dataclasses
import json
from collections.abc import Collection
from typing import Any

import numpy as np
from torch import Tensor, nn

Layers = dict[str, dict[str, Any]]  # for each submodule's name, its settings


def _plain(value: object) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    return getattr(value, "fingerprint", "your own code")  # a device's calibration is too long to list


def _is_ours(module: nn.Module) -> bool:
    return any(
        kind.__module__.startswith("pl_negsym.") and "architecture" in vars(kind) for kind in type(module).__mro__
    )


def describe_layers(model: nn.Module) -> Layers:
    """The `architecture()` of each of the package's modules inside `model`."""
    layers = {}
    for name, module in model.named_modules():
        if _is_ours(module):
            arguments = module.architecture()
            layers[name] = {key: value for key, value in arguments.items() if not isinstance(value, nn.Module)}
    return json.loads(json.dumps(layers, default=_plain))


def differences(saved: Layers, present: Layers, ignored: Collection[str] = ()) -> list[str]:
    """Each setting that two descriptions both have and disagree on, as "layers='ZZ' (now 'XX')"."""
    found = []
    for name, settings in saved.items():
        for key, value in settings.items():
            now = present.get(name, {}).get(key, value)
            if now != value and key not in ignored:
                found.append(f"{name}.{key}={value!r} (now {now!r})".removeprefix("."))
    return found


def adapted_state(model: nn.Module, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """A saved `state_dict`, after each part of `model` that has an `adapt_state` has put its entries in order."""
    state = dict(state)
    for name, module in model.named_modules(remove_duplicate=False):
        if hasattr(module, "adapt_state"):
            module.adapt_state(state, f"{name}." if name else "")
    return state
