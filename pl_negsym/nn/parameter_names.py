"""Finding the parameters of a module that a user has named."""

from collections.abc import Container, Sequence
from typing import NamedTuple

from torch import nn

from pl_negsym.torch_private import BatchNorm

Choice = str | type[nn.Module]  # a parameter's own name, a layer's name, or a kind of layer


class Place(NamedTuple):
    """Where a module holds a parameter: the path of a layer, and the attribute of that layer."""

    path: str
    attribute: str


def choose_parameters(module: nn.Module, choices: Choice | Sequence[Choice] | None) -> list[str]:
    """The names of the parameters that a user's `choices` mean. `None` means all but those of batch norms.

    A parameter that several layers share is listed once, under the first of its names.
    """
    if choices is None:
        choices = _all_but_batch_norms(module)
    first_names = _first_names(module)
    listed = [choices] if isinstance(choices, str | type) else choices
    names_by_choice = [_meant_by(module, choice, first_names) for choice in listed]
    if not names_by_choice or not all(names_by_choice):
        raise ValueError(f"binary must name layers or parameters among {list(first_names)}, but it is {choices!r}.")
    chosen = [first_names[name] for names in names_by_choice for name in names]
    return list(dict.fromkeys(chosen))


def places_of(module: nn.Module, name: str) -> list[Place]:
    """Every place at which a module holds the parameter `name`. A layer that is applied twice counts once."""
    parameter = module.get_parameter(name)
    places = []
    for path, layer in module.named_modules():
        for attribute, candidate in layer.named_parameters(recurse=False, remove_duplicate=False):
            if candidate is parameter:
                places.append(Place(path, attribute))
    return places


def _first_names(module: nn.Module) -> dict[str, str]:
    """For every name of a parameter, the first name of that parameter. They differ only for tied weights."""
    by_identity = {id(parameter): name for name, parameter in module.named_parameters()}
    return {name: by_identity[id(parameter)] for name, parameter in module.named_parameters(remove_duplicate=False)}


def _all_but_batch_norms(module: nn.Module) -> list[str]:
    """A batch norm's two vectors are the real scales and biases that binary layers need beside them."""
    batch_norms = [layer for layer in module.modules() if isinstance(layer, BatchNorm)]
    stay_real = {id(parameter) for layer in batch_norms for parameter in layer.parameters()}
    return [name for name, parameter in module.named_parameters() if id(parameter) not in stay_real]


def _meant_by(module: nn.Module, choice: Choice, parameter_names: Container[str]) -> list[str]:
    """The names of the parameters that one choice means: none, if it matches nothing."""
    if not isinstance(choice, type) and str(choice) in parameter_names:
        return [str(choice)]
    names = []
    for path, layer in module.named_modules(remove_duplicate=False):
        matches = isinstance(layer, choice) if isinstance(choice, type) else path == str(choice)
        if matches:
            names += _weights_of(layer, path)
    return names


def _weights_of(layer: nn.Module, path: str) -> list[str]:
    """A layer's `weight` or, if it has none of that name, all its matrices, as a recurrent layer has."""
    parameters = dict(layer.named_parameters(path, remove_duplicate=False))
    usual_name = f"{path}.weight" if path else "weight"
    if usual_name in parameters:
        return [usual_name]
    return [name for name, parameter in parameters.items() if parameter.ndim > 1]
