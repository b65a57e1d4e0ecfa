"""Running one tape on a PennyLane device, so that its derivatives of every order are right."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import pennylane as qp
import torch
from torch import Tensor

from pl_negsym.engines.limits import can_branch
from pl_negsym.plugin import derivatives, simulators
from pl_negsym.plugin.device import with_seeded_sampler
from pl_negsym.plugin.options import FINITE_DIFFERENCES, PARAMETER_SHIFT, without_gradient_options
from pl_negsym.plugin.transforms import (
    expand_products,
    in_double,
)

if TYPE_CHECKING:
    from pl_negsym.plugin.backend import Backend


def _execution_options(backend: "Backend", order: int) -> dict[str, Any]:
    """The arguments of `qp.execute` for results that can be differentiated `order` times."""
    options = without_gradient_options(backend.options)
    if order == 0:
        return options | {"diff_method": None}
    method, kwargs = backend.diff_method, backend.options.get("gradient_kwargs", {})
    if order == 1:
        options = dict(backend.options)
    elif method not in PARAMETER_SHIFT:  # the only method with right higher derivatives
        kwargs = {}
    method = method if order == 1 else "parameter-shift"
    if method in PARAMETER_SHIFT and (backend.shots or order > 1):
        kwargs = {"fallback_fn": derivatives.refuse_finite_differences} | kwargs
    if method in FINITE_DIFFERENCES and backend.shots and "h" not in kwargs:
        raise ValueError(
            "With shots, finite differences need a large step, or the gradient is all noise. "
            "Pass gradient_kwargs={'h': 0.2}, or use diff_method='parameter-shift'."
        )
    return options | {
        "diff_method": method,
        "gradient_kwargs": with_seeded_sampler(method, kwargs),
        "max_diff": order,
    }


def execute(backend: "Backend", tape: Any, opened: Any) -> Any:
    """A tape's results, with right derivatives. Where no gradient is wanted, the device computes none."""
    (tape,), _ = expand_products(tape)
    backprop = backend.backpropagates(opened, tape)
    is_trained = any(map(derivatives.is_trained, tape.operations))
    kept_states = 2 * len(tape.operations) if backprop and is_trained else 0
    simulators.require_state(backend.name, len(tape.wires), simulators.WORKING_COPIES + kept_states)
    if backprop:
        if "gradient_kwargs" in backend.options:
            raise ValueError("gradient_kwargs do nothing under backprop. Name the diff_method that they are for.")
        steps = qp.CompilePipeline()
        if backend.name == "default.mixed" and is_trained:
            steps.add_transform(derivatives.probs_from_density_matrix)
        options = {"cache": False, "transform_program": steps, **backend.options}
        return qp.execute([tape], opened, backend.diff_method, "torch", **options)[0]
    if not can_branch():
        raise RuntimeError(
            "torch.func works only with backprop. Use the default backend without shots, or torch.autograd.grad."
        )
    steps = qp.CompilePipeline(derivatives.weigh_terms_in_torch)
    if any(op.batch_size for op in tape.operations if derivatives.is_trained(op)):
        steps.add_transform(qp.transforms.broadcast_expand)  # parameter shift cannot take such a batch whole
    steps.add_transform(derivatives.prepare_smoothly)
    if backend.name == "default.qubit" and not backend.shots:
        steps.add_transform(derivatives.one_angle_each)
    tapes, finish = steps([tape])
    return finish([_differentiable(backend, each, opened) for each in tapes])[0]


def _differentiable(backend: "Backend", tape: Any, opened: Any) -> Any:
    parameters = tape.get_parameters(trainable_only=False)
    trained = [index for index, value in enumerate(parameters) if isinstance(value, Tensor) and value.requires_grad]

    def run(order: int, *values: Tensor) -> Sequence[Any]:
        bound = tape.bind_new_parameters(values, trained) if values else tape
        bound.trainable_params = trained if order else []
        with derivatives.DoublePrecision():
            device = derivatives.with_array_results(opened) if order > 1 else opened
            (result,) = qp.execute(
                [bound], device, interface="torch", cache=False, **_execution_options(backend, order)
            )
        return result if len(tape.measurements) > 1 else [result]

    if trained and torch.is_grad_enabled():
        results = derivatives.differentiable(run, [in_double(parameters[index]) for index in trained])
    else:
        results = run(0)
    return tuple(results) if len(results) > 1 else results[0]
