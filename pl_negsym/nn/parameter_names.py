"""Finding the parameters of a module that a user has named."""

from collections.abc import Sequence

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

Choice = str | type[nn.Module]  # a parameter's own name, a layer's name, or a kind of layer


def _weights_of(layer: nn.Module, path: str) -> list[str]:
    """A layer's `weight` or, if it has none of that name, all its matrices, as a recurrent layer has."""
    parameters = dict(layer.named_parameters(path, remove_duplicate=False))
    usual = f"{path}.weight".removeprefix(".")
    return [usual] if usual in parameters else [name for name, value in parameters.items() if value.ndim > 1]


def choose_parameters(module: nn.Module, choices: Choice | Sequence[Choice] | None) -> list[str]:
    """The parameters that `choices` mean, each under its first name."""
    first_names = {id(parameter): name for name, parameter in module.named_parameters()}
    known = {name: first_names[id(parameter)] for name, parameter in module.named_parameters(remove_duplicate=False)}
    layers = dict(module.named_modules(remove_duplicate=False))

    def meant_by(choice: Choice) -> list[str]:
        if isinstance(choice, type):
            paths = [path for path, layer in layers.items() if isinstance(layer, choice)]
        elif str(choice) in known:
            return [str(choice)]
        else:
            paths = [path for path in layers if path == str(choice)]
        return [name for path in paths for name in _weights_of(layers[path], path)]

    if choices is None:
        # A batch norm's two vectors are the real scales and biases that binary layers need beside them.
        norms = [layer for layer in layers.values() if isinstance(layer, _BatchNorm)]
        real = {id(parameter) for layer in norms for parameter in layer.parameters()}
        choices = [name for name, parameter in module.named_parameters() if id(parameter) not in real]
    chosen = [meant_by(choice) for choice in ([choices] if isinstance(choices, str | type) else choices)]
    if not chosen or not all(chosen):
        raise ValueError(f"binary must name layers or parameters among {list(known)}, but it is {choices!r}.")
    return list(dict.fromkeys(known[name] for names in chosen for name in names))


def places_of(module: nn.Module, name: str) -> list[tuple[str, str]]:
    """The path of each layer that holds a parameter, and its name there. A layer that is applied twice counts once."""
    parameter = module.get_parameter(name)
    return [
        (path, leaf)
        for path, layer in module.named_modules()
        for leaf, own in layer.named_parameters(recurse=False, remove_duplicate=False)
        if own is parameter
    ]
