"""What a model's weights leave unsaid: the settings of its layers, as plain data that can be stored and compared."""

import dataclasses
import json
from collections.abc import Collection

import numpy as np
from torch import Tensor, nn

Layers = dict[str, dict[str, object]]  # for each submodule's name, its settings


def _to_json(value: object) -> object:
    """Stand in for a setting that `json` cannot write by itself."""
    if isinstance(value, np.generic):
        return value.item()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    return getattr(value, "fingerprint", "your own code")  # a device's calibration is too long to list


def _has_our_architecture(module: nn.Module) -> bool:
    """Whether one of the package's classes gives it `architecture()`. A user's method of that name may be anything."""
    our_classes = [kind for kind in type(module).__mro__ if kind.__module__.startswith("pl_negsym.")]
    return any("architecture" in vars(kind) for kind in our_classes)


def describe_layers(model: nn.Module) -> Layers:
    """The `architecture()` of each of the package's modules inside `model`."""
    layers = {}
    for name, module in model.named_modules():
        if _has_our_architecture(module):
            arguments = module.architecture()
            layers[name] = {key: value for key, value in arguments.items() if not isinstance(value, nn.Module)}
    # By way of JSON, so that it equals one that has been read from a file.
    return json.loads(json.dumps(layers, default=_to_json))


def differences(saved: Layers, present: Layers, ignored: Collection[str] = ()) -> list[str]:
    """Each setting that two descriptions both have and disagree on, as "layers='ZZ' (now 'XX')"."""
    found = []
    for name, settings in saved.items():
        for key, value in settings.items():
            now = present.get(name, {}).get(key, value)
            if now != value and key not in ignored:
                full_name = f"{name}.{key}" if name else key
                found.append(f"{full_name}={value!r} (now {now!r})")
    return found


def adapted_state(model: nn.Module, state: dict[str, Tensor]) -> dict[str, Tensor]:
    """A copy of a saved `state_dict`, with the entries that `model` expects.

    A submodule whose entries can differ from those that were saved, as in an older format, has a method
    `adapt_state(state, prefix)`, which adds or removes them.
    """
    state = dict(state)
    for name, module in model.named_modules(remove_duplicate=False):
        if hasattr(module, "adapt_state"):
            prefix = f"{name}." if name else ""
            module.adapt_state(state, prefix)
    return state
