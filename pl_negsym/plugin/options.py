"""The settings of a QNode that a backend takes."""

import enum
from collections.abc import Mapping
from typing import Any

import pennylane as qp
from pennylane.transforms.core import Transform

# What `qp.QNode` takes as its `diff_method`: a name, a gradient transform, or `None` for no gradient.
DiffMethod = str | Transform | None


class Keep(enum.Enum):
    """The default of a setting that stays as it is. `None` would remove it."""

    KEEP = "keep"

    def __repr__(self) -> str:
        return "KEEP"


KEEP = Keep.KEEP

# The arguments of `qp.QNode` that a backend passes on, with their defaults. The first three belong to a `diff_method`.
GRADIENT_OPTIONS: dict[str, object] = {"gradient_kwargs": {}, "grad_on_execution": "best", "device_vjp": False}
OPTIONS = GRADIENT_OPTIONS | {"postselect_mode": None, "mcm_method": None, "executor_backend": None}

# The values of `diff_method` that ask for each of these two ways.
FINITE_DIFFERENCES = ("finite-diff", "spsa", qp.gradients.finite_diff, qp.gradients.spsa_grad)
PARAMETER_SHIFT = ("best", "parameter-shift", qp.gradients.param_shift)


def total_shots(shots: qp.measurements.Shots) -> int | None:
    """A QNode's or a device's shots as one number."""
    if shots.has_partitioned_shots:
        raise ValueError(
            f"A module gives one result, so it takes no shot vector such as {list(shots)}. Give one number."
        )
    return shots.total_shots


def without_gradient_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that hold whatever the `diff_method`."""
    return {name: value for name, value in options.items() if name not in GRADIENT_OPTIONS}


def qnode_options(qnode: qp.QNode) -> dict[str, Any]:
    """A QNode's `OPTIONS`. Refuses the arguments that a torch module cannot honour.

    `max_diff` needs no passing on, since derivatives of every order are right.
    """
    if qnode.interface not in ("auto", "torch"):
        raise ValueError(f"A torch module cannot have interface={qnode.interface!r}. Leave that out of the QNode.")
    cache = qnode.execute_kwargs["cache"]
    if not (cache is None or cache is False or cache == "auto"):
        raise ValueError(
            "A module takes no cache, since PennyLane's confuses angles that print alike. Leave it out of the QNode."
        )
    given = qnode.execute_kwargs | {"gradient_kwargs": qnode.gradient_kwargs}
    return {name: given[name] for name in OPTIONS}
