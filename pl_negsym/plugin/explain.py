"""`explain`: which engine a circuit gets, and why."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pennylane as qp
from torch import nn

from pl_negsym.engines.choose import Survey, Surveyed, surveying
from pl_negsym.engines.limits import as_duration, as_size
from pl_negsym.plugin.backend import Backend
from pl_negsym.plugin.device import NegsymQubit
from pl_negsym.randomness import seeded
from pl_negsym.training.modes import evaluation_mode


@dataclass(frozen=True, repr=False)
class Explanation:
    """The route of a circuit. Print it.

    Attributes:
        engine: `"star"`, `"mps"`, `"vector"`, `"mpo"` or `"network"`, or `None` if the circuit would be refused.
        seconds: Its time, forward and backward, as estimated for two CPU cores. It can be off by a few times.
        bytes: Its peak memory for one piece of the batch, as estimated.
        others: For each other engine, what it would cost, or why it does not take the circuit.
    """

    engine: str | None
    seconds: float | None
    bytes: int | None
    others: dict[str, str]

    @classmethod
    def of(cls, survey: Survey) -> "Explanation":
        route, verdicts = survey.route, survey.verdicts()
        if route is None:
            return cls(None, None, None, verdicts)
        del verdicts[route.engine]
        return cls(route.engine, route.seconds, route.bytes, verdicts)

    def __repr__(self) -> str:
        first = "No engine takes this circuit within the limits."
        if self.seconds is not None and self.bytes is not None:
            first = f"Engine: {self.engine}, about {as_duration(self.seconds)} and {as_size(self.bytes)}."
        return "\n".join([first, *(f"  {name}: {verdict}" for name, verdict in self.others.items())])


def _devices(model: Any) -> list[Any]:
    if isinstance(model, qp.QNode):
        return [model.device]
    if not isinstance(model, nn.Module):
        raise TypeError(f"explain needs a QNode, a torch module or a method of one, not {type(model).__name__}.")
    parts = list(model.modules())
    backends = [value for part in parts for value in vars(part).values() if isinstance(value, Backend)]
    layers = [part for part in parts if isinstance(part, qp.qnn.TorchLayer)]
    return [*(backend.opened(seed=0) for backend in backends), *(layer.qnode.device for layer in layers)]


def explain(model: Callable[..., Any]) -> Callable[..., Explanation]:
    """A function with the arguments of `model` that tells how its first circuit would run, and does not run it.

    Args:
        model: A QNode on `negsym.qubit`, a torch module whose circuits run there, or a method of such a module.

    Examples:
        >>> @qp.qnode(qp.device("negsym.qubit"))
        ... def ring(x):
        ...     qp.AngleEmbedding(x, range(100))
        ...     qp.BasicEntanglerLayers([x, x], range(100))
        ...     return qp.expval(qp.Z(0))
        >>> explain(ring)([0.1] * 100).engine
        'network'
    """
    owner = getattr(model, "__self__", model)
    if not all(isinstance(device, NegsymQubit) for device in _devices(owner)):
        raise ValueError("explain is about the engines of negsym.qubit, and this model has circuits on another device.")

    def explained(*args: Any, **kwargs: Any) -> Explanation:
        try:
            with surveying(), seeded(0), evaluation_mode(owner if isinstance(owner, nn.Module) else nn.Module()):
                model(*args, **kwargs)
        except Surveyed as stop:
            return Explanation.of(stop.survey)
        raise ValueError("That call runs no circuit.")

    return explained
