"""`explain`: which engine a circuit gets, and why."""

from collections.abc import Callable
from dataclasses import dataclass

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
    """Which engine would run a circuit, at what cost, and why the others would not. Print it to read that.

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
    def from_survey(cls, survey: Survey) -> "Explanation":
        """Summarise what the router has found.

        Args:
            survey: The router's record of what each engine answered.
        """
        route = survey.route
        verdicts = survey.verdicts()
        if route is None:
            return cls(None, None, None, verdicts)
        del verdicts[route.engine]
        return cls(route.engine, route.seconds, route.bytes, verdicts)

    def __repr__(self) -> str:
        headline = "No engine takes this circuit within the limits."
        if self.seconds is not None and self.bytes is not None:
            headline = f"Engine: {self.engine}, about {as_duration(self.seconds)} and {as_size(self.bytes)}."
        verdicts = [f"  {name}: {verdict}" for name, verdict in self.others.items()]
        return "\n".join([headline, *verdicts])


def _devices(model: object) -> list[qp.devices.Device]:
    """The devices of all the circuits in a QNode or a torch module."""
    if isinstance(model, qp.QNode):
        return [model.device]
    if not isinstance(model, nn.Module):
        raise TypeError(f"explain needs a QNode, a torch module or a method of one, not {type(model).__name__}.")
    devices = []
    for module in model.modules():
        backends = [value for value in vars(module).values() if isinstance(value, Backend)]
        devices += [backend.open_device(seed=0) for backend in backends]
        if isinstance(module, qp.qnn.TorchLayer):
            devices.append(module.qnode.device)
    return devices


def explain(model: Callable[..., object]) -> Callable[..., Explanation]:
    """Tell which engine a model's first circuit would get, and what it would cost, without running it.

    Args:
        model: A QNode on `negsym.qubit`, a torch module whose circuits run there, or a method of such a module.

    Returns:
        A function that takes the arguments of `model`, and gives an `Explanation`.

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

    def explained(*args: object, **kwargs: object) -> Explanation:
        module = owner if isinstance(owner, nn.Module) else nn.Module()  # a QNode has no mode to set
        try:
            with surveying(), seeded(0), evaluation_mode(module):
                model(*args, **kwargs)
        except Surveyed as stop:
            return Explanation.from_survey(stop.survey)
        raise ValueError("That call runs no circuit.")

    return explained
