"""One versioned file format for every model: safetensors, with the architecture as JSON in its header.

A model of ours is listed in `KINDS` and has `architecture()`, which gives its constructor's keyword
arguments, beside `state_dict()` and `load_state_dict(state, assign=True)`. One that its constructor cannot
rebuild has a class method `from_architecture` that takes those keywords instead.
"""

import inspect
import json
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch

from pl_negsym.engines.noise import Noise
from pl_negsym.files import StrPath, write_atomically
from pl_negsym.training.team import is_writer

VERSION = 1
_HEADER = "pl_negsym"

# The only classes that a file can name, and the modules that hold them.
KINDS = {
    "Noise": "pl_negsym.engines.noise",
    "QNN": "pl_negsym.nn.qnn",
    "Ensemble": "pl_negsym.nn.ensemble",
    "QNNClassifier": "pl_negsym.estimators",
    "BornMachine": "pl_negsym.nn.born",
    "MarkovChain": "pl_negsym.nn.markov",
    "BinaryMLP": "pl_negsym.nn.binary",
    "Discriminator": "pl_negsym.nn.discriminator",
    "FreeEnergy": "pl_negsym.bayes.free_energy",
    "BayesianNetwork": "pl_negsym.bayes.network",
    "MetaLearner": "pl_negsym.bayes.meta",
    "Dense": "pl_negsym.nn.baselines",
    "ChannelCNN": "pl_negsym.nn.baselines",
    "ImageCNN": "pl_negsym.nn.baselines",
}


def _describe(value: Any) -> Any:
    """`value` for JSON. Raises `NotImplementedError` for anything that is code."""
    if isinstance(value, np.generic):
        return value.item()
    kind = type(value)
    if KINDS.get(kind.__name__) != kind.__module__:
        raise NotImplementedError
    return {"kind": kind.__name__, "arguments": asdict(value) if kind is Noise else value.architecture()}


def _build(value: Any, backend: Any) -> Any:
    if isinstance(value, list):
        return [_build(item, backend) for item in value]
    if not isinstance(value, dict):
        return value
    if set(value) != {"kind", "arguments"}:
        return {name: _build(item, backend) for name, item in value.items()}
    if value["kind"] not in KINDS:
        raise ValueError(f"The file holds a model of the unknown kind {value['kind']!r}. Upgrade pl_negsym.")
    kind = getattr(import_module(KINDS[value["kind"]]), value["kind"])
    arguments = _build(value["arguments"], backend)
    if arguments.get("backend") not in (None, "default.mixed"):
        raise ValueError("The file names a backend, which `save` never writes. Pass backend= to choose one.")
    if backend is not None and "backend" in inspect.signature(kind).parameters:
        arguments["backend"] = backend
    return getattr(kind, "from_architecture", kind)(**arguments)


def save(model: Any, path: StrPath) -> None:
    """Write a model's architecture and weights, atomically. The backend and its credentials are left out.

    A module that holds your own code is saved as its `state_dict`; pass `into=` to load it. Among the
    processes that `fit` has joined under `torchrun`, only the first writes.
    """
    if not hasattr(model, "state_dict"):
        raise TypeError(f"save(model, path) needs a torch module or a QNNClassifier, not {type(model).__name__}.")
    model = getattr(model, "_orig_mod", model)  # the module inside torch.compile's wrapper
    try:
        header = json.dumps({"version": VERSION, "model": model}, default=_describe)
    except NotImplementedError:
        header = json.dumps({"version": VERSION, "model": None})
    state = model.state_dict()
    if others := [name for name, value in state.items() if not isinstance(value, torch.Tensor)]:
        raise TypeError(f"Only tensors can be saved, but the state_dict's {others} are not.")
    # Copies, because safetensors refuses tied weights.
    tensors = {name: t.detach().cpu().clone(memory_format=torch.contiguous_format) for name, t in state.items()}
    if is_writer():
        write_atomically(path, safetensors.torch.save(tensors, {_HEADER: header}))


def load(path: StrPath, into: torch.nn.Module | None = None, *, backend: Any = None) -> Any:
    """Read what `save` wrote. No code in the file is run.

    Args:
        path: The file.
        into: A module to fill with the saved weights, and return.
        backend: Where the model's circuits run; by default, on our own device.

    Returns:
        The model, on the CPU and in its saved dtype. For a module of your own, without `into`, its
        `state_dict`.
    """
    try:
        with safetensors.safe_open(Path(path).expanduser(), "pt") as file:
            header = json.loads((file.metadata() or {})[_HEADER])
            version, description = header["version"], header.get("model")
            state = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise ValueError(f"{path} is truncated, or was not written by pl_negsym.save ({error}).") from error
    if version > VERSION:
        raise ValueError(f"{path} has format version {version}, newer than {VERSION}. Upgrade pl_negsym.")
    if into is not None:
        _fill(into, state, path, assign=False)
        return into
    if description is None:
        return state
    with torch.random.fork_rng([]):  # the initial weights are thrown away, so they should cost no randomness
        model = _build(description, backend)
    _fill(model, state, path, assign=True)
    return model


def _fill(model: Any, state: dict[str, torch.Tensor], path: StrPath, *, assign: bool) -> None:
    """Load all of the weights or, since torch would copy those that fit before it raises, none."""
    if not assign:
        have, saved = ({(name, tuple(t.shape)) for name, t in s.items()} for s in (model.state_dict(), state))
        if have != saved:
            raise ValueError(
                f"{path} does not fit this module: it has {sorted(saved - have)} "
                f"where the module has {sorted(have - saved)}."
            )
    model.load_state_dict(state, assign=assign)
