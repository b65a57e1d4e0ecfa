"""Right derivatives, of any order, from devices that torch cannot differentiate through.

Left to itself, PennyLane gives these without a word:

- wrong second derivatives, by the adjoint method and by parameter shift at `max_diff=1`;
- no gradient for an observable's coefficients, by the adjoint method;
- NaN for the gradient of amplitudes of which one is zero, and on default.mixed of such probabilities;
- finite differences with a step of 1e-7, under shot noise or of other finite differences.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
import pennylane as qp
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.transforms import only_result
from pl_negsym.randomness import current_stream, drawing_from

# function(order, *tensors) gives tensors that can be differentiated `order` times.
Function = Callable[..., Sequence[Tensor]]


class DoublePrecision(TorchFunctionMode):
    """Make Python's floats into float64 tensors, in this thread alone.

    lightning's results and some of default.mixed's gates would otherwise be rounded to torch's default dtype.
    """

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        converts = function in (torch.as_tensor, torch.tensor) and len(args) == 1 and kwargs.get("dtype") is None
        if converts and not hasattr(args[0], "dtype") and result.dtype in (torch.float32, torch.complex64):
            return function(*args, **kwargs | {"dtype": torch.promote_types(result.dtype, torch.float64)})
        return result


def with_array_results(device: Any) -> Any:
    """A stand-in for `device` that gives no Python floats. It serves backward passes, which no torch mode reaches."""

    def execute(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = qp.pytrees.flatten(device.execute(*args, **kwargs))
        return qp.pytrees.unflatten([np.asarray(leaf) for leaf in leaves], structure)

    stand_in = copy.copy(device)
    stand_in.execute = execute
    return stand_in


def _vector_jacobian_product(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], cotangents: Sequence[Tensor], *, create_graph: bool
) -> Sequence[Tensor]:
    pairs = [(output, cotangent) for output, cotangent in zip(outputs, cotangents, strict=True) if output.requires_grad]
    if not pairs:
        return [torch.zeros_like(tensor) for tensor in inputs]
    outputs, cotangents = zip(*pairs, strict=True)
    return torch.autograd.grad(
        outputs, inputs, cotangents, retain_graph=True, create_graph=create_graph, materialize_grads=True
    )


class _Differentiable(torch.autograd.Function):
    """`function(1, *args)`. A backward pass that builds a graph runs it again, at one order higher."""

    @staticmethod
    def forward(ctx: Any, function: Function, *args: Tensor) -> tuple[Tensor, ...]:
        ctx.function = function
        ctx.stream = current_stream()
        ctx.save_for_backward(*args)
        ctx.inputs = [arg.detach().requires_grad_() for arg in args]
        with torch.enable_grad():
            ctx.outputs = function(1, *ctx.inputs)
        return tuple(output.detach().clone() for output in ctx.outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        function, count = ctx.function, len(ctx.inputs)
        wanted = [index for index, output in enumerate(ctx.outputs) if output.requires_grad]

        def gradient(order: int, *args: Tensor) -> Sequence[Tensor]:
            inputs, weights = args[:count], args[count:]
            outputs = function(order + 1, *inputs)
            return _vector_jacobian_product([outputs[index] for index in wanted], inputs, weights, create_graph=True)

        with unrecorded(), drawing_from(ctx.stream):
            if torch.is_grad_enabled():
                args = [*ctx.saved_tensors, *(cotangents[index] for index in wanted)]
                return None, *_Differentiable.apply(gradient, *args)
            return None, *_vector_jacobian_product(ctx.outputs, ctx.inputs, cotangents, create_graph=False)


def differentiable(function: Function, args: Sequence[Tensor]) -> Sequence[Tensor]:
    """`function`'s results, with right derivatives of every order."""
    return _Differentiable.apply(function, *args)


def is_trained(operator: Any) -> bool:
    """Whether torch will ask for the gradient of one of a gate's or an observable's parameters."""
    return torch.is_grad_enabled() and any(isinstance(value, Tensor) and value.requires_grad for value in operator.data)


def refuse_finite_differences(tape: Any, **_: Any) -> NoReturn:
    """Takes the place of parameter shift's fallback, whose tiny step would magnify noise ten million times."""
    names = sorted({op.name for op in tape.operations if op.grad_method == "F"})
    raise ValueError(
        f"{names} have no parameter-shift rule, so with shots or past the first derivative they cannot be trained. "
        "Keep their parameters fixed, or use backprop, as on the default backend without shots."
    )


@qp.transform
def prepare_smoothly(tape: Any) -> Any:
    """Prepare trained amplitudes in a rotated basis, where none is zero, and rotate back.

    A device decomposes a state into angles, and the angle of a zero has no derivative.
    """
    generic = np.random.default_rng(0)  # any angles will do that no user's state is aligned with
    gates = []
    for op in tape.operations:
        if not (isinstance(op, qp.StatePrep | qp.MottonenStatePreparation) and is_trained(op)):
            gates.append(op)
            continue
        turns = [qp.Rot(*generic.uniform(0.5, 2.5, 3), wire) for wire in op.wires]
        state = op.data[0].to(torch.complex128)
        for index, turn in enumerate(turns):
            inverse = torch.from_numpy(turn.matrix()).mH
            state = (inverse @ state.unflatten(-1, (2**index, 2, -1))).flatten(-3)
        gates += [*qp.MottonenStatePreparation.compute_decomposition(state, op.wires), *turns]
    return [tape.copy(operations=gates)], only_result


@qp.transform
def one_angle_each(tape: Any) -> Any:
    """Split gates such as `qp.Rot`. After a fixed one, default.qubit's adjoint method miscounts the parameters."""
    return qp.devices.preprocess.decompose(tape, lambda op: op.num_params < 2 or not op.has_decomposition)


@qp.transform
def probs_from_density_matrix(tape: Any) -> Any:
    """For default.mixed, whose own `qp.probs` takes a square root, and so has no gradient if one of them is zero."""
    is_probs = [isinstance(mp, qp.measurements.ProbabilityMP) and mp.mv is None for mp in tape.measurements]
    pairs = list(zip(is_probs, tape.measurements, strict=True))

    def diagonal(matrix: Any, mp: Any) -> Any:
        if mp.obs is not None:
            turns = qp.tape.QuantumScript([*map(qp.I, mp.wires), *mp.diagonalizing_gates()])
            turn = qp.math.convert_like(qp.matrix(turns, mp.wires).astype(complex), matrix)
            matrix = turn @ matrix @ qp.math.conj(turn).T
        return qp.math.real(qp.math.einsum("...ii->...i", matrix))

    def finish(results: Sequence[Any]) -> Any:
        values = results[0] if len(pairs) > 1 else results
        finished = [diagonal(v, mp) if replaced else v for v, (replaced, mp) in zip(values, pairs, strict=True)]
        return tuple(finished) if len(pairs) > 1 else finished[0]

    return [tape.copy(measurements=[qp.density_matrix(mp.wires) if replaced else mp for replaced, mp in pairs])], finish


def _pauli_terms(observable: Any) -> Any:
    """An observable as a sum of Pauli words, with differentiable coefficients."""
    if observable.pauli_rep is not None:
        return observable.pauli_rep
    return qp.pauli_decompose(qp.matrix(observable), wire_order=observable.wires, pauli=True, check_hermitian=False)


@qp.transform
def weigh_terms_in_torch(tape: Any) -> Any:
    """Measure each Pauli word of a trained observable, and leave the coefficients to torch."""
    measurements: list[Any] = []

    def plan_mean(sentence: Any, wires: Any) -> Callable[[Sequence[Any]], Any]:
        start = len(measurements)
        measurements.extend(qp.expval(word.operation(wire_order=wires)) for word in sentence)
        coefficients = [torch.as_tensor(coefficient).real for coefficient in sentence.values()]
        return lambda values: sum(c * torch.as_tensor(values[start + k]) for k, c in enumerate(coefficients))

    def plan(mp: Any) -> Callable[[Sequence[Any]], Any]:
        is_moment = isinstance(mp, qp.measurements.ExpectationMP | qp.measurements.VarianceMP)
        if not (is_moment and mp.obs is not None and is_trained(mp.obs)):
            position = len(measurements)
            measurements.append(mp)
            return lambda values: values[position]
        sentence = _pauli_terms(mp.obs)
        mean = plan_mean(sentence, mp.wires)
        if isinstance(mp, qp.measurements.ExpectationMP):
            return mean
        mean_square = plan_mean(sentence @ sentence, mp.wires)
        return lambda values: mean_square(values) - mean(values) ** 2

    plans = [plan(mp) for mp in tape.measurements]

    def finish(results: Sequence[Any]) -> Any:
        values = results[0] if len(measurements) > 1 else results
        finished = tuple(combine(values) for combine in plans)
        return finished if len(finished) > 1 else finished[0]

    return [tape.copy(measurements=measurements)], finish
