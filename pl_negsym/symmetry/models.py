"""`audit`: find the circuit in a model and prove what it cannot see, or else sample."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from numbers import Integral

import pennylane as qp
import torch
from torch import nn

from pl_negsym.engines.choose import Options
from pl_negsym.nn.qnn import QNN
from pl_negsym.nn.quantum import QuantumModule
from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.symmetry.calls import Call, place_of_input
from pl_negsym.symmetry.proof import Proof
from pl_negsym.symmetry.report import Evidence, Report
from pl_negsym.symmetry.sampling import sample
from pl_negsym.symmetry.session import Unprovable
from pl_negsym.symmetry.tracer import trace
from pl_negsym.torch_private import has_forward_hooks, has_global_forward_hooks
from pl_negsym.training.modes import evaluation_mode

_CIRCUIT_REMEDY = "measure more wires or other Paulis, or add layers with trainable rotations about other axes."
_FORWARD_METHODS = ("__call__", "forward", "run_rows")  # those between a call of a module and its circuit


def _as_call(model: Callable[..., object], args: Sequence[object], input_name: str | None) -> Call:
    """Check `audit`'s arguments, and unpack a `functools.partial` so that the weights that it binds can be traced."""
    if not callable(model):
        raise TypeError(
            f"model must be a QNN, a QNode or a function of bits, not {type(model).__name__}. "
            "For a classifier, pass its predict_proba."
        )
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, not {type(args).__name__}. Write args=(weights,).")
    if type(model) is not partial:
        place = place_of_input(model, len(args), (), input_name)
        return Call(model, tuple(args), {}, place)
    # What is bound comes first, and the input is among the rest.
    place = place_of_input(partial(model.func, *model.args), len(args), model.keywords, input_name)
    if isinstance(place, int):
        place += len(model.args)
    return Call(model.func, (*model.args, *args), model.keywords, place)


def _input_length(owner: object, n_bits: int | None) -> int:
    """Check `n_bits`, or read it from a torch module or a scikit-learn estimator."""
    while isinstance(owner, nn.Sequential) and len(owner):
        owner = owner[0]
    declared = getattr(owner, "in_features", getattr(owner, "n_features_in_", None))
    if n_bits is None:
        n_bits = declared
    if not isinstance(n_bits, Integral) or int(n_bits) < 1:
        raise ValueError(f"n_bits must be the length of the model's input, at least 1, but it is {n_bits!r}.")
    if isinstance(owner, QNN) and n_bits != declared:
        raise ValueError(f"n_bits is {n_bits}, but the QNN takes {declared} bits. Leave n_bits out.")
    return int(n_bits)


def _function_of(method: object) -> object:
    """The function behind a bound method, or `None` for anything else."""
    return getattr(method, "__func__", None)


def _is_unmodified(module: nn.Module, base: type[nn.Module], methods: Sequence[str]) -> bool:
    """Whether the module has these methods of `base`, and no hook, so that its result is that of its circuit."""
    is_inherited = all(_function_of(getattr(module, name)) is getattr(base, name) for name in methods)
    return is_inherited and not has_forward_hooks(module) and not has_global_forward_hooks()


def _basis_of_features(call: Call) -> str:
    """The basis that a call of `QNN.features` asks for."""

    def stand_in(x: object, basis: str = "Z") -> str:
        if str(basis).upper() not in ("X", "Y", "Z"):
            raise ValueError(f"basis must be 'X', 'Y' or 'Z', but it is {basis!r}.")
        return basis.upper()

    return str(call._replace(function=stand_in)(None))


def _qnn_remedy(qnn: QNN, basis: str | None) -> str:
    """Advice on how to break the symmetry of a QNN's output or, with a `basis`, of its features."""
    if basis is not None:
        return "use basis='Z', or more layers." if basis == "X" else ""
    if "ZZ" not in qnn.layers:
        return "add a ZZ layer, as in layers='XX-ZZ'."
    if qnn.readout == "X":
        return "use readout='Z' or 'Y'."
    if qnn.readout == "Z":
        return "bias=True breaks the symmetry; readout='Y' makes it odd."
    return "bias=True breaks the symmetry."


def _prove_qnn(qnn: QNN, basis: str | None) -> Evidence:
    """Prove for a QNN's output or, with a `basis`, its features. All its circuits have the same gates."""
    first_circuits_weights = [qnn.weights[0]]
    if qnn.bias is not None:
        first_circuits_weights.append(qnn.bias[0])
    call = Call(qnn.qnode, tuple(first_circuits_weights), {"basis": basis})
    traced = trace(call, qnn.in_features, trusted=True)
    proof = Proof(traced.circuit, qnn.in_features)
    return Evidence(proof, _qnn_remedy(qnn, basis), traced.weight_numbers, copies=qnn.out_features)


def _prove_qnode(call: Call, n_bits: int, *, batched: bool = False, dtype: torch.dtype | None = None) -> Evidence:
    traced = trace(call, n_bits, batched=batched, dtype=dtype)
    proof = Proof(traced.circuit, n_bits)
    return Evidence(proof, _CIRCUIT_REMEDY, traced.weight_numbers, unsafe_types=traced.unsafe_types)


def _prove_module(module: QuantumModule, n_bits: int) -> Evidence:
    """Prove for a module's circuit, as a QNode that takes the module's weights by keyword."""

    def circuit(x: object, **weights: object) -> object:
        return module.call_circuit(module.circuit, x, weights)

    # The tracer follows the branches of code from the package that this function seems to belong to.
    written_by_user = module._user_circuit.function if module._user_circuit else type(module)
    circuit.__module__ = written_by_user.__module__
    qnode = module.qnode
    qnode.func = circuit
    weights = {name: getattr(module, name) for name in module.weight_names}
    dtype = next(module.parameters(), torch.empty(0)).dtype
    return _prove_qnode(Call(qnode, (), weights), n_bits, batched=module.broadcast, dtype=dtype)


def _prove(call: Call, owner: object, n_bits: int) -> Evidence:
    """Find the circuit in a model and prove its symmetries, or raise `Unprovable`.

    Args:
        call: The model.
        owner: The object that the model is a method of, or else the model itself.
        n_bits: The length of its input.
    """
    function = call.function
    runs_on = function.device if isinstance(function, qp.QNode) else getattr(owner, "backend", None)
    if getattr(runs_on, "engine_options", Options()).calibration is not None:
        raise Unprovable("a device's noise depends on how the circuit is compiled")

    takes_only_x = not call.args and not call.keywords
    if isinstance(owner, QNN) and _is_unmodified(owner, QNN, (*_FORWARD_METHODS, "features", "circuit")):
        if _function_of(function) is QNN.features:
            return _prove_qnn(owner, _basis_of_features(call))
        if takes_only_x and function in (owner, owner.forward):
            return _prove_qnn(owner, basis=None)
    if (
        isinstance(function, QuantumModule)
        and takes_only_x
        and _is_unmodified(function, QuantumModule, _FORWARD_METHODS)
    ):
        return _prove_module(function, n_bits)
    if isinstance(function, qp.QNode):
        return _prove_qnode(call, n_bits)
    raise Unprovable("it is not a QNode, a QNN or a QuantumModule on its own")


def _sample(call: Call, owner: object, n_bits: int, reason: str) -> Evidence:
    """Run a model on sample inputs, where there is no proof for this `reason`."""
    module = owner if isinstance(owner, nn.Module) else None
    mode = nullcontext() if module is None else evaluation_mode(module)
    try:
        with unrecorded(), mode:
            samples = sample(call, n_bits, module)
    except Exception as error:
        error.add_note(f"audit ran the model on {n_bits} bits, because {reason}. Check n_bits and args.")
        raise
    remedy = _CIRCUIT_REMEDY if isinstance(call.function, qp.QNode) else ""
    return Evidence(samples, remedy, weight_numbers={}, reason=reason)


def audit(
    model: Callable[..., object], n_bits: int | None = None, *, args: Sequence[object] = (), input: str | None = None
) -> Report:
    """Find the flips of its input bits that a model cannot see, or that only change its sign.

    For a circuit that returns expectations or probabilities, this is a proof from the gates for all values of the
    weights. It runs nothing on a device, so any width will do. Any other model is run on sample inputs, and
    the report says so.

    Args:
        model: A `QNN`, its `features`, a `QuantumModule`, a QNode that takes bits `x` (n_bits,) and weights, or any
            other callable. Bind settings by keyword with `functools.partial`.
        n_bits: The length of `x`. A model with `in_features` needs none.
        args: The other arguments, in order: the weights. Only their shapes matter to a proof.
        input: The name of the argument that takes `x`. By default it is the first, unless that has a name such as
            `weights` or `params`.

    Examples:
        >>> audit(QNN(784, layers="XX-ZZ-XX"))
        Proved from the gates, for all weights (784 bits).
        Negation is even: f(1 - x) = f(x), so the model cannot tell an input from its negation.
        Weights with no effect (784 of 2352): weights[:, 2, :].
        Remedy: bias=True breaks the symmetry; readout='Y' makes it odd.
    """
    call = _as_call(model, args, input)
    owner = getattr(call.function, "__self__", call.function)
    n_bits = _input_length(owner, n_bits)
    try:
        with unrecorded():
            return Report(_prove(call, owner, n_bits))
    except Unprovable as refusal:
        reason = str(refusal)
    return Report(_sample(call, owner, n_bits, reason))
