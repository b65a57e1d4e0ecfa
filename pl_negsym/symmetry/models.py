"""`audit`: find the circuit in a model and prove what it cannot see, or else sample."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from numbers import Integral
from typing import Any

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
from pl_negsym.symmetry.symbols import Unprovable
from pl_negsym.symmetry.tracer import trace
from pl_negsym.training.modes import evaluation_mode

_CIRCUIT_REMEDY = "measure more wires or other Paulis, or add layers with trainable rotations about other axes."


def _call(model: Callable[..., Any], args: Sequence[Any], input_name: str | None) -> Call:
    if not callable(model):
        raise TypeError(
            f"model must be a QNN, a QNode or a function of bits, not {type(model).__name__}. "
            "For a classifier, pass its predict_proba."
        )
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple, not {type(args).__name__}. Write args=(weights,).")
    if type(model) is not partial:
        return Call(model, tuple(args), {}, place_of_input(model, len(args), (), input_name))
    # What is bound comes first, and the input is among the rest.
    place = place_of_input(partial(model.func, *model.args), len(args), model.keywords, input_name)
    place = place if isinstance(place, str) else len(model.args) + place
    return Call(model.func, (*model.args, *args), model.keywords, place)


def _width(owner: Any, n_bits: int | None) -> int:
    while isinstance(owner, nn.Sequential) and len(owner):
        owner = owner[0]
    own = getattr(owner, "in_features", getattr(owner, "n_features_in_", None))
    n_bits = own if n_bits is None else n_bits
    if not isinstance(n_bits, Integral) or int(n_bits) < 1:
        raise ValueError(f"n_bits must be the length of the model's input, at least 1, but it is {n_bits!r}.")
    if isinstance(owner, QNN) and n_bits != own:
        raise ValueError(f"n_bits is {n_bits}, but the QNN takes {own} bits. Leave n_bits out.")
    return int(n_bits)


def _is_plain(module: nn.Module, base: type, *methods: str) -> bool:
    """Whether no override or hook stands between the module's circuit and its result."""
    shared = torch.nn.modules.module
    hooks = module._forward_hooks, module._forward_pre_hooks, shared._global_forward_hooks
    kept = (getattr(getattr(module, name), "__func__", None) is getattr(base, name) for name in methods)
    return isinstance(module, base) and all(kept) and not any((*hooks, shared._global_forward_pre_hooks))


def _basis(x: Any, basis: str = "Z") -> str:
    """The basis of a call of `QNN.features`."""
    if str(basis).upper() not in ("X", "Y", "Z"):
        raise ValueError(f"basis must be 'X', 'Y' or 'Z', but it is {basis!r}.")
    return basis.upper()


def _qnn_remedy(qnn: QNN, basis: str | None) -> str:
    if basis is not None:
        return "use basis='Z', or more layers." if basis == "X" else ""
    if "ZZ" not in qnn.layers:
        return "add a ZZ layer, as in layers='XX-ZZ'."
    if qnn.readout == "X":
        return "use readout='Z' or 'Y'."
    return "bias=True breaks the symmetry" + ("; readout='Y' makes it odd." if qnn.readout == "Z" else ".")


def _qnn_evidence(qnn: QNN, basis: str | None) -> Evidence:
    """All outputs have the same gates, so one proof serves."""
    args = (qnn.weights[0], *([] if qnn.bias is None else [qnn.bias[0]]))
    circuit, weights, _ = trace(Call(qnn.qnode, args, {"basis": basis}), qnn.in_features, own=True)
    return Evidence(Proof(circuit, qnn.in_features), _qnn_remedy(qnn, basis), weights, qnn.out_features)


def _prove(call: Call, owner: Any, n_bits: int) -> Evidence:
    function, bare = call.function, not call.args and not call.keywords
    methods = "__call__", "forward", "run_rows"
    runs_on = function.device if isinstance(function, qp.QNode) else getattr(owner, "backend", None)
    if getattr(runs_on, "engine_options", Options()).calibration is not None:
        raise Unprovable("a device's noise depends on how the circuit is compiled")
    if isinstance(owner, QNN) and _is_plain(owner, QNN, *methods, "features", "circuit"):
        if getattr(function, "__func__", None) is QNN.features:
            return _qnn_evidence(owner, call._replace(function=_basis)(None))
        if bare and function in (owner, owner.forward):
            return _qnn_evidence(owner, None)
    batch, dtype = False, None
    if isinstance(function, QuantumModule) and bare and _is_plain(function, QuantumModule, *methods):
        qnode = function.qnode
        qnode.func = lambda x, **weights: function.call_circuit(function.circuit, x, weights)
        qnode.func.__module__ = (function._user.function if function._user else type(function)).__module__
        call = Call(qnode, (), {name: getattr(function, name) for name in function.weight_names})
        batch, dtype = function.broadcast, next(function.parameters(), torch.empty(0)).dtype
    if not isinstance(call.function, qp.QNode):
        raise Unprovable("it is not a QNode, a QNN or a QuantumModule on its own")
    circuit, weights, unsafe_types = trace(call, n_bits, batch=batch, dtype=dtype)
    return Evidence(Proof(circuit, n_bits), _CIRCUIT_REMEDY, weights, unsafe_types=unsafe_types)


def audit(
    model: Callable[..., Any], n_bits: int | None = None, *, args: Sequence[Any] = (), input: str | None = None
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
    call = _call(model, args, input)
    owner = getattr(call.function, "__self__", call.function)
    n_bits = _width(owner, n_bits)
    try:
        with unrecorded():
            return Report(_prove(call, owner, n_bits))
    except Unprovable as refusal:
        reason = str(refusal)
    module = owner if isinstance(owner, nn.Module) else None
    try:
        with unrecorded(), nullcontext() if module is None else evaluation_mode(module):
            samples = sample(call, n_bits, module)
    except Exception as error:
        error.add_note(f"audit ran the model on {n_bits} bits, because {reason}. Check n_bits and args.")
        raise
    remedy = _CIRCUIT_REMEDY if isinstance(call.function, qp.QNode) else ""
    return Report(Evidence(samples, remedy, {}, reason=reason))
