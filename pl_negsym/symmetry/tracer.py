"""Run a QNode's function on symbols, then check that real runs build the same circuit."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pennylane as qp
import torch
from numpy.typing import NDArray

from pl_negsym.plugin.channels import readout_error
from pl_negsym.symmetry.calls import Call, is_weight, like
from pl_negsym.symmetry.gates import Circuit, lower
from pl_negsym.symmetry.symbols import OUTSIDE_WEIGHT, Symbol, Symbols, Unprovable, is_symbolic, tracing

_PROBES = 16
_LEAST_REPLAYS = 3
_REPLAYED_GATES = 3000  # small circuits are replayed until they have made about this many
_REWRITES = (
    *("broadcast_expand", "cancel_inverses", "commute_controlled", "decompose", "merge_rotations"),
    *("remove_barrier", "split_non_commuting", "split_to_single_terms"),
)
# Those keep the results. Readout error is a Pauli channel.
_HARMLESS = [t.tape_transform for t in (readout_error, *(getattr(qp.transforms, name) for name in _REWRITES))]
_patching = threading.RLock()


class Trace(NamedTuple):
    """A circuit with symbolic angles, and for each argument the numbers of its weights, in its shape."""

    circuit: Circuit
    weights: dict[str, NDArray[np.int64]]


@contextmanager
def _symbolic_basis_states() -> Iterator[None]:
    """`BasisState` reads its bits to validate them, and offers no hook. Real runs still validate them."""
    with _patching:
        original = qp.BasisState.__init__

        def build(self: Any, state: Any, wires: Any, **options: Any) -> None:
            if is_symbolic(state):
                qp.operation.Operation.__init__(self, np.array(state, dtype=object), wires=wires)
            else:
                original(self, state, wires, **options)

        qp.BasisState.__init__ = build
        try:
            yield
        finally:
            qp.BasisState.__init__ = original


def _check_qnode(qnode: qp.QNode) -> None:
    """Refuse what stands between the function's gates and the result, unless it is known to be harmless."""
    if type(qnode) is not qp.QNode or hasattr(qnode.device, "original_device"):
        raise Unprovable("its QNode is a subclass, or its device is transformed")
    for transform in qnode.compile_pipeline:
        customised = transform.kwargs.keys() & {"atol", "fixed_decomps", "alt_decomps"}
        if transform.tape_transform not in _HARMLESS or customised:
            name = getattr(transform.tape_transform, "__name__", transform)
            raise Unprovable(f"the proof does not cover the transform {name}")


def _record(call: Call, x: Any) -> Circuit:
    with qp.queuing.AnnotatedQueue() as queue:
        returned = call(x)
    tape = qp.tape.QuantumScript.from_queue(queue)
    returned = list(returned) if isinstance(returned, list | tuple | np.ndarray) else [returned]
    if not returned or list(map(id, returned)) != list(map(id, tape.measurements)):
        raise Unprovable("it does not return its measurements as they were made")
    return lower(tape)


def _symbols(terms: list[dict], probes: NDArray, shape: tuple[int, ...]) -> Any:
    array = np.empty(len(terms), object)
    array[:] = [Symbol(*pair) for pair in zip(terms, probes.reshape(_PROBES, -1).T, strict=True)]
    return array.reshape(shape).view(Symbols)[()]


def _probe_bits(n_bits: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """A random row, all ones, all zeros, and others: among them every row of up to four bits."""
    codes = np.array([5, 15, 0, *(code for code in range(1, 15) if code != 5)])
    bits = rng.integers(2, size=(_PROBES, n_bits))
    bits[:, :4] = codes[:, None] >> np.arange(min(4, n_bits)) & 1
    bits[1], bits[2] = 1, 0
    return bits


def _agree(traced: Circuit, real: Circuit, probe: int) -> bool:
    if [word for word, _ in traced.rotations] != [word for word, _ in real.rotations]:
        return False
    if traced.outputs != real.outputs or len(traced.factors) != len(real.factors):
        return False
    values = (
        [*(angle for _, angle in c.rotations), *(getattr(f, "real", f) for f in c.factors)] for c in (traced, real)
    )
    for symbol, value in zip(*(map(Symbol.of, side) for side in values), strict=True):
        expected = symbol.probes[probe] if np.ndim(symbol.probes) else symbol.probes
        if abs(expected - value.probes) > 1e-5 * (1 + abs(expected)):
            return False
        if value.weights and OUTSIDE_WEIGHT not in symbol.weights:
            raise Unprovable("it mixes its input with a trainable value that is not in args")
    return True


def _replay(call: Call, traced: Circuit, bits: NDArray, weights: dict[str, NDArray]) -> None:
    """Symbols cannot notice tests of type or identity, randomness or state. Real runs show those."""
    styles = call.input_styles()
    wanted, runs = max(_LEAST_REPLAYS, _REPLAYED_GATES // (len(traced.rotations) + 20)), 0
    # Each pair of a probe and a style, in an order that varies both from the start.
    for probe, style in ((n % _PROBES, styles[n % len(styles)]) for n in range(_PROBES * len(styles))):
        concrete = call.replaced(lambda name, value: like(weights[name][probe], value))  # noqa: B023
        try:
            with warnings.catch_warnings(action="ignore"):  # they may be about a style that the user never passes
                real = _record(concrete, style(bits[probe]))
        except Unprovable:
            raise
        except Exception:
            continue  # the function does not take this style of input
        if not _agree(traced, real, probe):
            raise Unprovable("it builds other gates for real inputs than for traced ones, or at each call")
        if (runs := runs + 1) == wanted:
            break
    if not runs:
        raise Unprovable("it does not run on real bits and random weights")


@torch.inference_mode(False)  # also turns gradients on, by which trainable values outside args are known
def trace(call: Call, n_bits: int, *, batch: bool = False, replay: bool = True) -> Trace:
    """The gates of `call`, whose function is a QNode, for any bits and weights. Or raise `Unprovable`.

    With `batch` its input is (1, n_bits). Only a circuit of our own can do without `replay`.
    """
    qnode: Any = call.function
    _check_qnode(qnode)
    call, rng = call._replace(function=qnode.func), np.random.default_rng(0)
    numbers: dict[str, NDArray] = {}
    probes: dict[str, NDArray] = {}
    count = 0

    def symbolic(name: str, value: Any) -> Any:
        nonlocal count
        if not is_weight(value):
            raise Unprovable(f"{name} is neither a real number nor an array of them")
        shape = tuple(np.shape(value))
        own = range(count, count := count + int(np.prod(shape)))
        numbers[name], probes[name] = np.reshape(own, shape), rng.uniform(0.1, 0.9, (_PROBES, *shape))
        return _symbols([{0: frozenset([number])} for number in own], probes[name], shape)

    shape = (1, n_bits) if batch else (n_bits,)
    bits = _probe_bits(n_bits, rng).reshape(_PROBES, *shape)
    x = _symbols([{0: 0.5, 2 << k: -0.5} for k in range(n_bits)], bits.astype(float), shape)
    with _symbolic_basis_states(), tracing():
        circuit = _record(call.replaced(symbolic), x)
    if replay:
        _replay(call, circuit, bits, probes)
    return Trace(circuit, numbers)
