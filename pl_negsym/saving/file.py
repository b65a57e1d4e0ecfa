"""`save` and `load`."""

import json
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from pl_negsym.description import Layers, adapted_state, describe_layers, differences
from pl_negsym.files import StrPath, write_atomically
from pl_negsym.nn.quantum import QuantumModule
from pl_negsym.plugin.options import KEEP
from pl_negsym.saving import version_1
from pl_negsym.saving.architecture import Description, Model, RunSettings, describe, module_of, rebuild
from pl_negsym.torch_private import module_before_compiling
from pl_negsym.training.processes import is_writer

VERSION = 2
_HEADER_KEY = "pl_negsym"  # among safetensors' metadata

# These say how a model is run or trained, and not what its weights mean. `into=` may have others.
_FREE_SETTINGS = {
    *("backend", "shots", "noise"),
    *("beta", "prior", "estimator", "samples", "discriminator", "discriminator_steps", "discriminator_lr"),
    *("n_examples", "order", "learn_step_sizes"),
}


class _Header(TypedDict):
    """What a file holds beside its tensors. Version 1 has only the first two.

    Attributes:
        version: The version of the format.
        model: How to build the model again, or `None` if the file holds only weights.
        layers: The settings of each module of ours in the model, which one that it is loaded into must share.
        frozen: The names of the parameters that require no gradient.
    """

    version: int
    model: Description | None
    layers: NotRequired[Layers]
    frozen: NotRequired[list[str]]


def _unwrapped(model: Any) -> Model:
    """The model inside the wrappers of `torch.compile` and of data-parallel training."""
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        return _unwrapped(model.module)
    original = module_before_compiling(model)
    return model if original is None else _unwrapped(original)


def save(model: Model, path: StrPath) -> None:
    """Write a model's architecture and weights, atomically. The backend and its credentials are left out.

    A module that holds your own code is saved as its `state_dict`; pass `into=` to load it. Of the processes
    that have trained one model together under `torchrun`, only the first writes it.

    Args:
        model: A torch module, or a fitted `QNNClassifier` or `QNNRegressor`.
        path: The file, which is in the safetensors format. Its folder is made if need be.
    """
    if not hasattr(model, "state_dict"):
        raise TypeError(f"save(model, path) needs a torch module or one of our estimators, not {type(model).__name__}.")
    if not is_writer(model):
        return
    model = _unwrapped(model)
    state = model.state_dict()
    if others := [name for name, value in state.items() if not isinstance(value, Tensor)]:
        raise TypeError(f"Only tensors can be saved, but the state_dict's {others} are not.")
    module = module_of(model)
    header: _Header = {
        "version": VERSION,
        "model": describe(model),
        "layers": describe_layers(module),
        "frozen": [name for name, weight in module.named_parameters() if not weight.requires_grad],
    }
    # Copies, because safetensors refuses tied weights.
    tensors = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in state.items()
    }
    write_atomically(path, safetensors.torch.save(tensors, {_HEADER_KEY: json.dumps(header)}))


def _read(path: StrPath) -> tuple[_Header, dict[str, Tensor]]:
    """A file's header and tensors, in the form that today's classes take."""
    try:
        with safetensors.safe_open(Path(path).expanduser(), "pt") as file, torch.inference_mode(False):
            metadata = file.metadata() or {}
            header: _Header = json.loads(metadata[_HEADER_KEY])
            is_newer = header["version"] > VERSION
            state = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is truncated, or was not written by pl_negsym.save ({error}).") from error
    if is_newer:
        raise ValueError(f"{path} has format version {header['version']}, newer than {VERSION}. Upgrade pl_negsym.")
    if header["version"] == 1:
        version_1.migrate(header.get("model"), state)
    return header, state


def load(path: StrPath, into: nn.Module | None = None, *, backend: object = None, **settings: object) -> Any:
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

    description = header.get("model")
    if description is None:
        if settings:
            raise ValueError(f"{path} holds only weights, so {list(settings)} have nothing to act on. Pass into=.")
        return state
    try:
        model = rebuild(description, settings)
        if isinstance(model, nn.Module):
            state = adapted_state(model, state)
        model.load_state_dict(state, assign=True)
    except (TypeError, KeyError, RuntimeError) as error:
        raise ValueError(f"The model in {path} cannot be built: {error}") from error
    module = module_of(model)
    _require_circuits(module, settings)
    if "frozen" in header:  # version 1 leaves it to the constructors
        for name, weight in module.named_parameters():
            weight.requires_grad_(name not in header["frozen"])
    return model


def _circuits(module: nn.Module) -> list[QuantumModule]:
    """The submodules that `load` moves to another backend. A prior's stay where they are exact."""
    return [
        submodule
        for name, submodule in module.named_modules()
        if isinstance(submodule, QuantumModule) and "prior" not in name.split(".")
    ]


def _require_circuits(module: nn.Module, settings: RunSettings) -> None:
    if settings and not _circuits(module):
        raise ValueError(f"This model has no circuit, so {list(settings)} have nothing to act on. Leave them out.")


def _saved_layers(header: _Header) -> Layers:
    """The settings of the saved model's layers. Version 1 did not list them, but its model can be built and asked."""
    description = header.get("model")
    if header["version"] == 1 and description is not None:
        return describe_layers(module_of(rebuild(description, {})))
    return header.get("layers", {})


def _load_into(module: Model, header: _Header, state: dict[str, Tensor], path: StrPath, settings: RunSettings) -> None:
    """Fill `module` or, if anything does not fit, leave it as it is."""
    if not isinstance(module, nn.Module):
        raise TypeError(f"into must be a torch module, not {type(module).__name__}. Leave it out to get the model.")

    # First all that can fail. `trial` is the module as it will be once it is ready for this file.
    is_version_1 = header["version"] == 1
    trial = version_1.reverted(module) if is_version_1 else module
    saved_layers = _saved_layers(header)
    if is_version_1:
        state = version_1.without_wrapper_prefix(state, trial)
    state = adapted_state(trial, state)
    _require_same_shapes(trial, state, path)
    _require_ties_to_agree(trial, state, path)
    if changed := differences(saved_layers, describe_layers(trial), _FREE_SETTINGS):
        raise ValueError(f"{path} does not fit this module: it was saved with {', '.join(changed)}.")
    _require_circuits(module, settings)
    new_backends = []
    if settings:
        keywords: dict[str, Any] = {"backend": KEEP, **settings}
        new_backends = [circuit.with_backend(**keywords).backend for circuit in _circuits(trial)]

    if is_version_1:
        version_1.revert(module)
    module.load_state_dict(state)
    for circuit, backend in zip(_circuits(module), new_backends, strict=False):
        circuit._use_backend(backend)
    for name, weight in module.named_parameters():
        if name in header.get("frozen", ()):
            weight.requires_grad_(False)


def _names_and_shapes(state: dict[str, Tensor]) -> set[tuple[str, tuple[int, ...]]]:
    # As in torch, a vector of one number may fill a scalar.
    return {(name, tuple(tensor.shape) or (1,)) for name, tensor in state.items()}


def _require_same_shapes(module: nn.Module, state: dict[str, Tensor], path: StrPath) -> None:
    """Check before loading, since torch would copy the tensors that fit before it raises."""
    in_module = _names_and_shapes(module.state_dict())
    in_file = _names_and_shapes(state)
    if in_module != in_file:
        raise ValueError(
            f"{path} does not fit this module: it has {sorted(in_file - in_module)} "
            f"where the module has {sorted(in_module - in_file)}."
        )


def _require_ties_to_agree(module: nn.Module, state: dict[str, Tensor], path: StrPath) -> None:
    """Refuse several values for one tied tensor, of which torch would keep the last in silence."""
    first_names: dict[int, str] = {}
    for name, tensor in module.state_dict(keep_vars=True).items():
        first = first_names.setdefault(id(tensor), name)
        if first != name and not torch.equal(state[first], state[name]):
            raise ValueError(f"{path} does not fit this module, which ties {name} to {first}: in the file they differ.")
