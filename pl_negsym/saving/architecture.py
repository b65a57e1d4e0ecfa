"""A model's architecture as JSON, and the model that such a description stands for.

A description is `{"kind": name, "arguments": {...}}`, in which an argument may be another description.
"""

import inspect
import json
from collections.abc import Mapping
from importlib import import_module
from typing import Any, Protocol

import numpy as np
import pennylane as qp
import torch
from torch import Tensor, nn

from pl_negsym.description import describe_layers, differences
from pl_negsym.engines.noise import Noise
from pl_negsym.randomness import seeded

# The only classes that a file can name, and the modules that hold them.
KINDS = {
    "Noise": "pl_negsym.engines.noise",
    "Calibration": "pl_negsym.circuit.calibration",
    "QNN": "pl_negsym.nn.qnn",
    "Ensemble": "pl_negsym.nn.ensemble",
    "QNNClassifier": "pl_negsym.estimators.classifier",
    "QNNRegressor": "pl_negsym.estimators.regressor",
    "BornMachine": "pl_negsym.nn.born",
    "MarkovChain": "pl_negsym.nn.markov",
    "BinaryMLP": "pl_negsym.nn.binary_mlp",
    "PackedNetwork": "pl_negsym.nn.packed",
    "Discriminator": "pl_negsym.nn.discriminator",
    "FreeEnergy": "pl_negsym.bayes.free_energy",
    "BayesianNetwork": "pl_negsym.bayes.network",
    "MetaLearner": "pl_negsym.bayes.meta",
    "Dense": "pl_negsym.nn.baselines",
    "ChannelCNN": "pl_negsym.nn.baselines",
    "ImageCNN": "pl_negsym.nn.baselines",
}

_NOISE_MODEL = "qp.NoiseModel"  # stands in a file for one, since its rules are code

Description = dict[str, Any]
RunSettings = Mapping[str, object]  # `backend`, `shots`, `noise` or `diff_method`, for whatever runs circuits


class Estimator(Protocol):
    """A fitted scikit-learn estimator of ours, which keeps its weights in a torch module."""

    module_: nn.Module

    def state_dict(self) -> dict[str, Tensor]: ...

    def load_state_dict(self, state: Mapping[str, Tensor], assign: bool = False) -> None: ...


Model = nn.Module | Estimator


class _NotDescribable(Exception):
    """A model holds something that a file cannot describe, such as a user's code."""


def module_of(model: Model) -> nn.Module:
    """The torch module that holds a model's weights."""
    return model if isinstance(model, nn.Module) else model.module_


def _to_json(value: Any) -> object:
    """Stand in for a value that `json` cannot write by itself."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, qp.NoiseModel):
        return _NOISE_MODEL
    kind = type(value)
    if KINDS.get(kind.__name__) != kind.__module__:
        raise _NotDescribable
    arguments = vars(value) if kind is Noise else value.architecture()
    return {"kind": kind.__name__, "arguments": arguments}


def _from_json(value: object, settings: RunSettings) -> Any:
    """A value from a file, with an object in place of each description in it."""
    if isinstance(value, list):
        return [_from_json(item, settings) for item in value]
    if not isinstance(value, dict):
        return value
    if set(value) == {"kind", "arguments"}:
        return _construct(value, settings)
    # A prior needs exact probabilities, wherever the posterior runs.
    return {name: _from_json(item, {} if name == "prior" else settings) for name, item in value.items()}


def _construct(description: Description, settings: RunSettings) -> object:
    """The object that a description stands for. It takes those of `settings` that its constructor accepts."""
    name = description["kind"]
    if name not in KINDS:
        raise ValueError(f"The file holds a model of the unknown kind {name!r}. Upgrade pl_negsym.")
    kind = getattr(import_module(KINDS[name]), name)
    arguments = _from_json(description["arguments"], settings)
    saved_backend = arguments.pop("backend", None)
    if saved_backend not in (None, "default.mixed"):  # version 1 named that for a noisy Born machine
        raise ValueError("The file names a backend, which `save` never writes. Pass backend= to choose one.")
    accepted = inspect.signature(kind).parameters
    arguments |= {key: setting for key, setting in settings.items() if key in accepted}
    if isinstance(arguments.get("noise"), str):
        raise ValueError(
            "This model was saved with a qp.NoiseModel, which is code and so is not in the file. "
            "Pass it to load as noise=, or pass noise=None to go without."
        )
    constructor = getattr(kind, "from_architecture", kind)
    return constructor(**arguments)


def rebuild(description: Description, settings: RunSettings) -> Model:
    """Make a model whose weights are still to be filled in. Drawing its first ones moves no generator."""
    with seeded(0), torch.inference_mode(False):
        return _from_json(description, settings)


def _submodule_types(module: nn.Module) -> list[tuple[str, type]]:
    return [(name, type(submodule)) for name, submodule in module.named_modules()]


def _tensor_shapes(module: nn.Module) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in module.state_dict().items()}


def _same_architecture(first: nn.Module, second: nn.Module) -> bool:
    """Whether two modules agree in all that a constructor decides, but for where they run."""
    return (
        not differences(describe_layers(first), describe_layers(second), ignored=("backend", "noise"))
        and _submodule_types(first) == _submodule_types(second)
        and _tensor_shapes(first) == _tensor_shapes(second)
    )


def describe(model: Model) -> Description | None:
    """How to build `model` again, or `None` if it holds code or has had parts replaced since it was built."""
    try:
        text = json.dumps(model, default=_to_json)
        # On a device that computes nothing, any size fits.
        rebuilt = rebuild(json.loads(text), {"backend": "null.qubit", "noise": None})
    except (_NotDescribable, ValueError):
        return None
    if not _same_architecture(module_of(model), module_of(rebuilt)):
        return None
    return json.loads(text)
