"""Running one tape on a PennyLane device, so that its derivatives of every order are right."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pennylane as qp
import torch
from pennylane.devices import Device
from pennylane.tape import QuantumScript
from pennylane.typing import Result
from torch import Tensor

from pl_negsym.engines.shortcuts import can_branch
from pl_negsym.plugin import derivatives, other_devices
from pl_negsym.plugin.device import with_seeded_sampler
from pl_negsym.plugin.options import FINITE_DIFFERENCES, PARAMETER_SHIFT, without_gradient_options
from pl_negsym.plugin.transforms import as_tape_result, expand_products, in_double

if TYPE_CHECKING:
    from pl_negsym.plugin.backend import Backend


_STATES_KEPT_FOR_EACH_GATE = 2  # by backprop, roughly


def _execution_options(backend: "Backend", order: int) -> dict[str, object]:
    """The arguments of `qp.execute` for results that can be differentiated `order` times."""
    if order == 0:
        return without_gradient_options(backend.options) | {"diff_method": None}
    kwargs = backend.options.get("gradient_kwargs", {})
    if order == 1:
        options = dict(backend.options)
        method = backend.diff_method
    else:
        options = without_gradient_options(backend.options)
        method = "parameter-shift"  # the only method with right higher derivatives
        if backend.diff_method not in PARAMETER_SHIFT:
            kwargs = {}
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


def execute(backend: "Backend", tape: QuantumScript, device: Device) -> Result:
    """Run a tape with a backend's settings, on its opened device. Where no gradient is wanted, none is computed."""
    (tape,), _ = expand_products(tape)
    backprop = backend.backpropagates(device, tape)
    is_trained = any(map(derivatives.is_trained, tape.operations))
    n_states = other_devices.WORKING_COPIES
    if backprop and is_trained:
        n_states += _STATES_KEPT_FOR_EACH_GATE * len(tape.operations)
    other_devices.require_state(backend.name, len(tape.wires), n_states)
    if backprop:
        return _by_backprop(backend, tape, device, is_trained)
    return _by_gradient_method(backend, tape, device)


def _by_backprop(backend: "Backend", tape: QuantumScript, device: Device, is_trained: bool) -> Result:
    """Run on a simulator that torch differentiates through."""
    if "gradient_kwargs" in backend.options:
        raise ValueError("gradient_kwargs do nothing under backprop. Name the diff_method that they are for.")
    pipeline = qp.CompilePipeline()
    if backend.name == "default.mixed" and is_trained:
        pipeline.add_transform(derivatives.probs_from_density_matrix)
    options = {"cache": False, "transform_program": pipeline, **backend.options}
    return qp.execute([tape], device, backend.diff_method, "torch", **options)[0]


def _by_gradient_method(backend: "Backend", tape: QuantumScript, device: Device) -> Result:
    """Run with gradients from parameter shift, the adjoint method or finite differences."""
    if not can_branch():
        raise RuntimeError(
            "torch.func works only with backprop. Use the default backend without shots, or torch.autograd.grad."
        )
    pipeline = qp.CompilePipeline(derivatives.weigh_terms_in_torch)
    if any(op.batch_size for op in tape.operations if derivatives.is_trained(op)):
        pipeline.add_transform(qp.transforms.broadcast_expand)  # parameter shift cannot take such a batch whole
    pipeline.add_transform(derivatives.prepare_smoothly)
    if backend.name == "default.qubit" and not backend.shots:
        pipeline.add_transform(derivatives.one_angle_each)
    tapes, finish = pipeline([tape])
    return finish([_run_differentiably(backend, part, device) for part in tapes])[0]


def _run_differentiably(backend: "Backend", tape: QuantumScript, device: Device) -> Result:
    """Run a tape as a torch function of its trained parameters, which can be differentiated any number of times."""
    parameters = tape.get_parameters(trainable_only=False)
    trained = [index for index, value in enumerate(parameters) if isinstance(value, Tensor) and value.requires_grad]

    def run(order: int, *values: Tensor) -> Sequence[Result]:
        bound = tape.bind_new_parameters(values, trained) if values else tape
        bound.trainable_params = trained if order else []
        with derivatives.DoublePrecision():
            target = derivatives.with_array_results(device) if order > 1 else device
            options = _execution_options(backend, order)
            (result,) = qp.execute([bound], target, interface="torch", cache=False, **options)
        return result if len(tape.measurements) > 1 else [result]

    if trained and torch.is_grad_enabled():
        values = [in_double(parameters[index]) for index in trained]
        return as_tape_result(derivatives.differentiable(run, values))
    return as_tape_result(run(0))
