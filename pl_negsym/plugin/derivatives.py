"""Right derivatives, of any order, from devices that torch cannot differentiate through.

Left to itself, PennyLane gives these without a warning:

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
from pennylane.devices import Device
from pennylane.measurements import MeasurementProcess
from pennylane.operation import Operator
from pennylane.pauli import PauliSentence
from pennylane.tape import QuantumScript
from pennylane.typing import Result, ResultBatch, TensorLike
from pennylane.wires import Wires
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pl_negsym.plugin.observables import eigenbasis_rotation
from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.transforms import Transformed, as_tape_result, only_result
from pl_negsym.randomness import current_stream, drawing_from

# function(order, *tensors) gives tensors that can be differentiated `order` times.
FunctionOfOrder = Callable[..., Sequence[Tensor]]

# Gives the value of one measurement from the values of those that were run in its place.
_Combiner = Callable[[Sequence[Result]], Result]


class DoublePrecision(TorchFunctionMode):
    """Make Python's floats into float64 tensors, in this thread alone.

    lightning's results and some of default.mixed's gates would otherwise be rounded to torch's default dtype.
    """

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        result = function(*args, **kwargs)
        infers_dtype = function in (torch.as_tensor, torch.tensor) and len(args) == 1 and kwargs.get("dtype") is None
        if not infers_dtype or hasattr(args[0], "dtype"):
            return result
        assert isinstance(result, Tensor)
        if result.dtype not in (torch.float32, torch.complex64):
            return result
        kwargs = kwargs | {"dtype": torch.promote_types(result.dtype, torch.float64)}
        return function(*args, **kwargs)


def with_array_results(device: Device) -> Device:
    """A copy of a device that gives NumPy arrays in place of Python's floats, so that they keep their precision.

    It serves backward passes, which `DoublePrecision` does not reach.
    """

    def execute(*args: object, **kwargs: object) -> ResultBatch:
        leaves, structure = qp.pytrees.flatten(device.execute(*args, **kwargs))
        return qp.pytrees.unflatten([np.asarray(leaf) for leaf in leaves], structure)

    stand_in = copy.copy(device)
    stand_in.execute = execute
    return stand_in


def _vector_jacobian_product(
    outputs: Sequence[Tensor], inputs: Sequence[Tensor], cotangents: Sequence[Tensor], *, create_graph: bool
) -> Sequence[Tensor]:
    """`torch.autograd.grad`, with zeros in place of an error where outputs do not depend on inputs."""
    pairs = [(output, cotangent) for output, cotangent in zip(outputs, cotangents, strict=True) if output.requires_grad]
    if not pairs:
        return [torch.zeros_like(tensor) for tensor in inputs]
    outputs, cotangents = zip(*pairs, strict=True)
    return torch.autograd.grad(
        outputs, inputs, cotangents, retain_graph=True, create_graph=create_graph, materialize_grads=True
    )


class _Differentiable(torch.autograd.Function):
    """Computes `function(1, *args)`, which is enough for a first derivative.

    A backward pass that builds a graph runs the function again at one order higher, inside another such node.
    """

    @staticmethod
    def forward(ctx: Any, function: FunctionOfOrder, *args: Tensor) -> tuple[Tensor, ...]:
        ctx.function = function
        ctx.stream = current_stream()
        ctx.save_for_backward(*args)
        ctx.inputs = [arg.detach().requires_grad_() for arg in args]
        with torch.enable_grad():
            ctx.outputs = function(1, *ctx.inputs)
        return tuple(output.detach().clone() for output in ctx.outputs)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        function = ctx.function
        n_inputs = len(ctx.inputs)
        wanted = [index for index, output in enumerate(ctx.outputs) if output.requires_grad]

        def gradient(order: int, *args: Tensor) -> Sequence[Tensor]:
            inputs = args[:n_inputs]
            weights = args[n_inputs:]
            outputs = function(order + 1, *inputs)
            return _vector_jacobian_product([outputs[index] for index in wanted], inputs, weights, create_graph=True)

        with unrecorded(), drawing_from(ctx.stream):
            if torch.is_grad_enabled():
                args = [*ctx.saved_tensors, *(cotangents[index] for index in wanted)]
                return None, *_Differentiable.apply(gradient, *args)
            return None, *_vector_jacobian_product(ctx.outputs, ctx.inputs, cotangents, create_graph=False)


def differentiable(function: FunctionOfOrder, args: Sequence[Tensor]) -> Sequence[Tensor]:
    """`function`'s results, with right derivatives of every order."""
    return _Differentiable.apply(function, *args)


def is_trained(operator: Operator) -> bool:
    """Whether torch will ask for the gradient of one of a gate's or an observable's parameters."""
    return torch.is_grad_enabled() and any(isinstance(value, Tensor) and value.requires_grad for value in operator.data)


def refuse_finite_differences(tape: QuantumScript, **_: object) -> NoReturn:
    """Takes the place of parameter shift's fallback, whose tiny step would magnify noise ten million times."""
    names = sorted({op.name for op in tape.operations if op.grad_method == "F"})
    raise ValueError(
        f"{names} have no parameter-shift rule, so with shots or past the first derivative they cannot be trained. "
        "Keep their parameters fixed, or use backprop, as on the default backend without shots."
    )


def _prepared_in_rotated_basis(op: Operator, rng: np.random.Generator) -> list[Operator]:
    """Gates that prepare the same state as `op`: its image under the inverse of some rotations, and then those."""
    rotations = [qp.Rot(*rng.uniform(0.5, 2.5, 3), wire) for wire in op.wires]
    state = op.data[0].to(torch.complex128)
    for index, rotation in enumerate(rotations):
        inverse = torch.from_numpy(rotation.matrix()).mH
        around_wire = state.unflatten(-1, (2**index, 2, -1))
        state = (inverse @ around_wire).flatten(-3)
    return [*qp.MottonenStatePreparation.compute_decomposition(state, op.wires), *rotations]


@qp.transform
def prepare_smoothly(tape: QuantumScript) -> Transformed:
    """Prepare trained amplitudes in a rotated basis, where none is zero, and rotate back.

    A device decomposes a state into angles, and the angle of a zero has no derivative.
    """
    rng = np.random.default_rng(0)  # any angles will do that no user's state is aligned with
    gates = []
    for op in tape.operations:
        if isinstance(op, qp.StatePrep | qp.MottonenStatePreparation) and is_trained(op):
            gates += _prepared_in_rotated_basis(op, rng)
        else:
            gates.append(op)
    return [tape.copy(operations=gates)], only_result


@qp.transform
def one_angle_each(tape: QuantumScript) -> Transformed:
    """Split gates such as `qp.Rot`. After a fixed one, default.qubit's adjoint method miscounts the parameters."""
    return qp.devices.preprocess.decompose(tape, lambda op: op.num_params < 2 or not op.has_decomposition)


def _is_probs(mp: MeasurementProcess) -> bool:
    return isinstance(mp, qp.measurements.ProbabilityMP) and mp.mv is None


def _probs_of(density: TensorLike, mp: MeasurementProcess) -> TensorLike:
    if mp.obs is not None:
        rotation = qp.math.convert_like(eigenbasis_rotation(mp.obs).astype(complex), density)
        density = rotation @ density @ qp.math.conj(rotation).T
    return qp.math.real(qp.math.einsum("...ii->...i", density))


@qp.transform
def probs_from_density_matrix(tape: QuantumScript) -> Transformed:
    """Take `qp.probs` from the diagonal of the density matrix.

    default.mixed's own takes a square root, and so has no gradient if one of the probabilities is zero.
    """
    measurements = [qp.density_matrix(mp.wires) if _is_probs(mp) else mp for mp in tape.measurements]

    def finish(results: ResultBatch) -> Result:
        values = results[0] if len(measurements) > 1 else results
        pairs = zip(values, tape.measurements, strict=True)
        return as_tape_result([_probs_of(value, mp) if _is_probs(mp) else value for value, mp in pairs])

    return [tape.copy(measurements=measurements)], finish


def _pauli_terms(observable: Operator) -> PauliSentence:
    """An observable as a sum of Pauli words, with differentiable coefficients."""
    if observable.pauli_rep is not None:
        return observable.pauli_rep
    return qp.pauli_decompose(qp.matrix(observable), wire_order=observable.wires, pauli=True, check_hermitian=False)


def _plan_mean(sentence: PauliSentence, wires: Wires, to_run: list[MeasurementProcess]) -> _Combiner:
    """Append the mean of each word of a sum to `to_run`. The result weighs and adds their values."""
    start = len(to_run)
    to_run.extend(qp.expval(word.operation(wire_order=wires)) for word in sentence)
    coefficients = [torch.as_tensor(coefficient).real for coefficient in sentence.values()]

    def mean(values: Sequence[Result]) -> Result:
        terms = enumerate(coefficients, start)
        return sum(coefficient * torch.as_tensor(values[index]) for index, coefficient in terms)

    return mean


def _plan(mp: MeasurementProcess, to_run: list[MeasurementProcess]) -> _Combiner:
    """Append to `to_run` what the device must measure for `mp`. The result gives its value from theirs."""
    is_moment = isinstance(mp, qp.measurements.ExpectationMP | qp.measurements.VarianceMP)
    if not (is_moment and mp.obs is not None and is_trained(mp.obs)):
        index = len(to_run)
        to_run.append(mp)
        return lambda values: values[index]
    sentence = _pauli_terms(mp.obs)
    mean = _plan_mean(sentence, mp.wires, to_run)
    if isinstance(mp, qp.measurements.ExpectationMP):
        return mean
    mean_square = _plan_mean(sentence @ sentence, mp.wires, to_run)
    return lambda values: mean_square(values) - mean(values) ** 2


@qp.transform
def weigh_terms_in_torch(tape: QuantumScript) -> Transformed:
    """Measure each Pauli word of a trained observable, and leave the coefficients to torch."""
    to_run: list[MeasurementProcess] = []
    combiners = [_plan(mp, to_run) for mp in tape.measurements]

    def finish(results: ResultBatch) -> Result:
        values = results[0] if len(to_run) > 1 else results
        return as_tape_result([combine(values) for combine in combiners])

    return [tape.copy(measurements=to_run)], finish
