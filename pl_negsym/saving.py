"""One versioned file format for every model: safetensors, with the architecture as JSON in its header.

A model of ours is listed in `KINDS` and has `architecture()`, which gives its constructor's keyword
arguments, beside `state_dict()` and `load_state_dict(state, assign=True)`. One that its constructor cannot
rebuild has a class method `from_architecture` that takes those keywords instead.
"""

import copy
import inspect
import json
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pennylane as qp
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from pl_negsym.description import adapted_state, describe_layers, differences
from pl_negsym.engines.noise import Noise
from pl_negsym.files import StrPath, write_atomically
from pl_negsym.nn.quantum import QuantumModule
from pl_negsym.plugin.options import KEEP
from pl_negsym.randomness import seeded
from pl_negsym.training.processes import is_writer

VERSION = 2
_HEADER = "pl_negsym"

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

# These say how a model is run or trained, and not what its weights mean. `into=` may have others.
_RUN_SETTINGS = {
    *("backend", "shots", "noise"),
    *("beta", "prior", "estimator", "samples", "discriminator", "discriminator_steps", "discriminator_lr"),
    *("n_examples", "order", "learn_step_sizes"),
}


class _OwnCode(Exception):
    """A model holds something that a file cannot describe."""


def _describe(value: Any) -> Any:
    """`value` for JSON."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, qp.NoiseModel):
        return _NOISE_MODEL
    kind = type(value)
    if KINDS.get(kind.__name__) != kind.__module__:
        raise _OwnCode
    return {"kind": kind.__name__, "arguments": vars(value) if kind is Noise else value.architecture()}


def _build(value: Any, settings: dict[str, Any]) -> Any:
    """What `_describe` described. `settings` replace the arguments of whatever runs circuits."""
    if isinstance(value, list):
        return [_build(item, settings) for item in value]
    if not isinstance(value, dict):
        return value
    if set(value) != {"kind", "arguments"}:
        # A prior needs exact probabilities, wherever the posterior runs.
        return {name: _build(item, {} if name == "prior" else settings) for name, item in value.items()}
    if value["kind"] not in KINDS:
        raise ValueError(f"The file holds a model of the unknown kind {value['kind']!r}. Upgrade pl_negsym.")
    kind = getattr(import_module(KINDS[value["kind"]]), value["kind"])
    arguments = _build(value["arguments"], settings)
    if arguments.pop("backend", None) not in (None, "default.mixed"):  # version 1 named that for a noisy Born machine
        raise ValueError("The file names a backend, which `save` never writes. Pass backend= to choose one.")
    accepted = inspect.signature(kind).parameters
    arguments |= {name: setting for name, setting in settings.items() if name in accepted}
    if isinstance(arguments.get("noise"), str):
        raise ValueError(
            "This model was saved with a qp.NoiseModel, which is code and so is not in the file. "
            "Pass it to load as noise=, or pass noise=None to go without."
        )
    return getattr(kind, "from_architecture", kind)(**arguments)


def _rebuild(description: Any, settings: dict[str, Any]) -> Any:
    """A model whose weights are still to be filled in. Drawing its first ones moves no generator."""
    with seeded(0), torch.inference_mode(False):
        return _build(description, settings)


def _unwrapped(model: Any) -> Any:
    """The model inside the wrappers of `torch.compile` and of data-parallel training."""
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return _unwrapped(model.module)
    return _unwrapped(model._orig_mod) if hasattr(model, "_orig_mod") else model


def _module_of(model: Any) -> nn.Module:
    return model if isinstance(model, nn.Module) else model.module_


def _circuits(model: Any) -> list[QuantumModule]:
    """The modules that `load` moves to another backend."""
    named = _module_of(model).named_modules()
    return [module for name, module in named if isinstance(module, QuantumModule) and "prior" not in name.split(".")]


def _outline(model: Any) -> tuple[Any, ...]:
    """All that a model's constructor decides, but for where it runs."""
    module = _module_of(model)
    parts = [(name, type(part)) for name, part in module.named_modules()]
    shapes = {name: tensor.shape for name, tensor in module.state_dict().items()}
    return parts, shapes


def _description(model: Any) -> Any:
    """How to build `model` again, or `None` if it holds code or has had parts replaced since it was built."""
    try:
        text = json.dumps(model, default=_describe)
        # On a device that computes nothing, any size fits.
        rebuilt = _rebuild(json.loads(text), {"backend": "null.qubit", "noise": None})
    except (_OwnCode, ValueError):
        return None
    layers, rebuilt_layers = (describe_layers(_module_of(each)) for each in (model, rebuilt))
    changed = differences(layers, rebuilt_layers, ignored=("backend", "noise"))
    return None if changed or _outline(rebuilt) != _outline(model) else json.loads(text)


def save(model: Any, path: StrPath) -> None:
    """Write a model's architecture and weights, atomically. The backend and its credentials are left out.

    A module that holds your own code is saved as its `state_dict`; pass `into=` to load it. Of the processes
    that have trained one model together under `torchrun`, only the first writes it.
    """
    if not hasattr(model, "state_dict"):
        raise TypeError(f"save(model, path) needs a torch module or one of our estimators, not {type(model).__name__}.")
    if not is_writer(model):
        return
    model = _unwrapped(model)
    state = model.state_dict()
    if others := [name for name, value in state.items() if not isinstance(value, Tensor)]:
        raise TypeError(f"Only tensors can be saved, but the state_dict's {others} are not.")
    module = _module_of(model)
    header = {
        "version": VERSION,
        "model": _description(model),
        "layers": describe_layers(module),
        "frozen": [name for name, weight in module.named_parameters() if not weight.requires_grad],
    }
    # Copies, because safetensors refuses tied weights.
    tensors = {name: t.detach().cpu().clone(memory_format=torch.contiguous_format) for name, t in state.items()}
    write_atomically(path, safetensors.torch.save(tensors, {_HEADER: json.dumps(header)}))


def _from_version_1(value: Any) -> Any:
    """A model's description, with the settings that were the only ones then and are not the defaults now."""
    if not isinstance(value, dict):
        return value
    value = {name: _from_version_1(item) for name, item in value.items()}
    if value.get("kind") == "BinaryMLP":
        value["arguments"]["affine"] = False
    if value.get("kind") == "Noise":
        value["arguments"]["per"] = "layer"
    return value


def _classifier_from_version_1(fitted: dict[str, Any], scaling: Tensor) -> None:
    """It read all its columns alike, as bits or as numbers, and was trained on smoothed labels."""
    offset, scale = scaling.tolist()
    columns = list(range(len(offset)))
    copies = fitted["module"]["arguments"]["in_features"] // len(columns)
    as_numbers = {"numbers": columns, "number_copies": copies}
    as_bits = {"bits": columns, "bit_copies": copies, "bounded": True}
    fitted["encoding"] = {"offset": offset, "scale": scale} | (as_numbers if fitted.pop("squash") else as_bits)
    fitted["smoothing"] = 0.1


def _make_as_in_version_1(module: nn.Module) -> None:
    """Version 1 had no blocks, and no learned scales. The code that made its models now makes ones that have."""
    for part in _changed_since_version_1(module):
        part.become_as_in_version_1()


def _changed_since_version_1(module: nn.Module) -> list[Any]:
    return [part for part in module.modules() if hasattr(part, "become_as_in_version_1")]


def _read(path: StrPath) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safetensors.safe_open(Path(path).expanduser(), "pt") as file, torch.inference_mode(False):
            header = json.loads((file.metadata() or {})[_HEADER])
            is_newer = header["version"] > VERSION
            state = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is truncated, or was not written by pl_negsym.save ({error}).") from error
    if is_newer:
        raise ValueError(f"{path} has format version {header['version']}, newer than {VERSION}. Upgrade pl_negsym.")
    if header["version"] == 1:
        header["model"] = _from_version_1(header.get("model"))
        if header["model"] and header["model"]["kind"] == "QNNClassifier":
            _classifier_from_version_1(header["model"]["arguments"]["fitted"], state.pop("scaling"))
    return header, state


def load(path: StrPath, into: nn.Module | None = None, *, backend: Any = None, **settings: Any) -> Any:
    """Read what `save` wrote. No code in the file is run.

    Args:
        path: The file.
        into: A module to fill with the saved weights, and return. Its layers must be those that were saved.
        backend: Where the model's circuits run. By default on our own device or, with `into`, where they do now.
        **settings: `shots`, `noise` or `diff_method`, in place of those in the file or of `into`.

    Returns:
        The model, on the CPU and in its saved dtype. For a module of your own, without `into`, its
        `state_dict`.
    """
    if unknown := sorted(settings.keys() - {"shots", "noise", "diff_method"}):
        raise TypeError(f"load takes backend, shots, noise and diff_method, but not {unknown}.")
    if backend is not None:
        settings["backend"] = backend
    header, state = _read(path)
    if into is not None:
        _load_into(_unwrapped(into), header, state, path, settings)
        return into
    if header.get("model") is None:
        if settings:
            raise ValueError(f"{path} holds only weights, so {list(settings)} have nothing to act on. Pass into=.")
        return state
    try:
        model = _rebuild(header["model"], settings)
        model.load_state_dict(adapted_state(model, state) if isinstance(model, nn.Module) else state, assign=True)
    except (TypeError, KeyError, RuntimeError) as error:
        raise ValueError(f"The model in {path} cannot be built: {error}") from error
    _require_circuits(model, settings)
    if "frozen" in header:  # version 1 leaves it to the constructors
        for name, weight in _module_of(model).named_parameters():
            weight.requires_grad_(name not in header["frozen"])
    return model


def _require_circuits(model: Any, settings: dict[str, Any]) -> None:
    if settings and not _circuits(model):
        raise ValueError(f"This model has no circuit, so {list(settings)} have nothing to act on. Leave them out.")


def _load_into(
    module: nn.Module, header: dict[str, Any], state: dict[str, Tensor], path: StrPath, settings: dict[str, Any]
) -> None:
    """Fill `module` or, if anything does not fit, leave it as it is."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"into must be a torch module, not {type(module).__name__}. Leave it out to get the model.")
    layers = header.get("layers", {})
    trial = module
    if header["version"] == 1:
        if _changed_since_version_1(module):
            trial = copy.deepcopy(module)
            _make_as_in_version_1(trial)
        if header.get("model") is not None:
            layers = describe_layers(_module_of(_rebuild(header["model"], {})))
        unwrapped = {name.removeprefix("module."): tensor for name, tensor in state.items()}
        if adapted_state(trial, unwrapped).keys() == trial.state_dict().keys():  # it may come from a parallel wrapper
            state = unwrapped
    state = adapted_state(trial, state)
    _require_same_tensors(trial, state, path)
    if changed := differences(layers, describe_layers(trial), _RUN_SETTINGS):
        raise ValueError(f"{path} does not fit this module: it was saved with {', '.join(changed)}.")
    _require_circuits(module, settings)
    moved = [circuit.with_backend(**{"backend": KEEP} | settings) for circuit in _circuits(trial) if settings]

    if trial is not module:
        _make_as_in_version_1(module)
    module.load_state_dict(state)
    for circuit, twin in zip(_circuits(module), moved, strict=False):
        circuit._use(twin.backend)
    for name, weight in module.named_parameters():
        if name in header.get("frozen", ()):
            weight.requires_grad_(False)


def _require_same_tensors(module: nn.Module, state: dict[str, Tensor], path: StrPath) -> None:
    """torch would copy the tensors that fit before it raises, and keep only the last of several for a tied one."""
    own = module.state_dict(keep_vars=True)
    # As in torch, a vector of one number may fill a scalar.
    have, saved = ({(name, tuple(t.shape) or (1,)) for name, t in each.items()} for each in (own, state))
    if have != saved:
        raise ValueError(
            f"{path} does not fit this module: it has {sorted(saved - have)} "
            f"where the module has {sorted(have - saved)}."
        )
    first_names: dict[int, str] = {}
    for name, tensor in own.items():
        first = first_names.setdefault(id(tensor), name)
        if first != name and not torch.equal(state[first], state[name]):
            raise ValueError(f"{path} does not fit this module, which ties {name} to {first}: in the file they differ.")
