"""Run a QNode's function on symbols, then check that real runs build the same circuit."""

import itertools
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pennylane as qp
import torch
from numpy.typing import NDArray

from pl_negsym.plugin.channels import gate_noise, readout_error
from pl_negsym.plugin.samples import samples_from_counts
from pl_negsym.plugin.transforms import expand_templates, name_measured_wires, with_measured_wires
from pl_negsym.symmetry.branches import Route, following
from pl_negsym.symmetry.calls import Call, Style, is_weight, like
from pl_negsym.symmetry.integers import BIT, NARROW_TYPES, Whole
from pl_negsym.symmetry.rotations import Rotations, lower
from pl_negsym.symmetry.symbols import OUTSIDE_WEIGHT, Symbol, Symbols, Unprovable, tracing

_PROBES = 16
_LEAST_REPLAYS = 3
_REPLAYED_GATES = 3000  # small circuits are replayed until they have made about this many
_REWRITES = (
    *(
        "broadcast_expand",
        "cancel_inverses",
        "commute_controlled",
        "decompose",
        "defer_measurements",
        "merge_rotations",
    ),
    *("remove_barrier", "split_non_commuting", "split_to_single_terms"),
)
_OURS = (expand_templates, name_measured_wires, samples_from_counts, readout_error, gate_noise)
# Those keep the results. Readout error is a Pauli channel, and `_with_gate_noise` shows the proof the other channels.
_HARMLESS = [t.tape_transform for t in (*_OURS, *(getattr(qp.transforms, name) for name in _REWRITES))]


class Trace(NamedTuple):
    """A circuit with symbolic angles.

    Attributes:
        weights: For each argument, the numbers of its weights, in its shape.
        unsafe_types: Types of input in which the circuit's arithmetic may give other angles.
    """

    circuit: Rotations
    weights: dict[str, NDArray[np.int64]]
    unsafe_types: tuple[str, ...]


def _check_qnode(qnode: qp.QNode) -> None:
    """Refuse what stands between the function's gates and the result, unless it is known to be harmless."""
    if type(qnode) is not qp.QNode or hasattr(qnode.device, "original_device"):
        raise Unprovable("its QNode is a subclass, or its device is transformed")
    for transform in qnode.compile_pipeline:
        customised = transform.kwargs.keys() & {"atol", "fixed_decomps", "alt_decomps"}
        if transform.tape_transform not in _HARMLESS or customised:
            name = getattr(transform.tape_transform, "__name__", transform)
            raise Unprovable(f"the proof does not cover the transform {name}")


def _with_gate_noise(tape: qp.tape.QuantumScript, qnode: qp.QNode) -> qp.tape.QuantumScript:
    for transform in qnode.compile_pipeline:
        if transform.tape_transform is gate_noise.tape_transform:
            (tape,), _ = gate_noise(tape, *transform.args)
    return tape


def _record(call: Call, x: Any, device_wires: Any) -> qp.tape.QuantumScript:
    with qp.queuing.AnnotatedQueue() as queue:
        returned = call(x)
    tape = qp.tape.QuantumScript.from_queue(queue)
    returned = list(returned) if isinstance(returned, list | tuple | np.ndarray) else [returned]
    if not returned or list(map(id, returned)) != list(map(id, tape.measurements)):
        raise Unprovable("it does not return its measurements as they were made")
    return with_measured_wires(tape, device_wires)


def _follow(call: Call, x: Any, device_wires: Any) -> tuple[qp.tape.QuantumScript, Rotations, Route]:
    """The tape for this input, its outline, and the way by which the user's code comes to them."""
    with following(call.function) as route:
        tape = _record(call, x, device_wires)
        outline = lower(tape, outline=True)
    return tape, outline, route


def _symbols(terms: list[dict], probes: NDArray, shape: tuple[int, ...], whole: Whole | None = None) -> Any:
    array = np.empty(len(terms), object)
    array[:] = [Symbol(*pair, whole) for pair in zip(terms, probes.reshape(_PROBES, -1).T, strict=True)]
    return array.reshape(shape).view(Symbols)[()]


def _probe_bits(n_bits: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """A random row, all ones, all zeros, and others: among them every row of up to four bits."""
    codes = np.array([5, 15, 0, *(code for code in range(1, 15) if code != 5)])
    bits = rng.integers(2, size=(_PROBES, n_bits))
    bits[:, :4] = codes[:, None] >> np.arange(min(4, n_bits)) & 1
    bits[1], bits[2] = 1, 0
    return bits


def _agree(traced: Rotations, real: Rotations, probe: int) -> bool:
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


def _replay(
    call: Call,
    device_wires: Any,
    traced: Rotations,
    route: Route,
    styles: dict[str, Style],
    bits: NDArray,
    weights: dict[str, NDArray],
) -> set[str]:
    """Symbols cannot notice every test of type or identity, nor a function's own state. Real runs show those.

    Every style of input runs at least once, and must take the traced `route`. Returns the `NARROW_TYPES` in which it
    came to other angles, as when NumPy takes the cosine of a byte in float16.
    """
    wanted = max(_LEAST_REPLAYS, _REPLAYED_GATES // (len(traced.rotations) + 20))
    runs = 0
    unsafe_types = set()
    for lap, (index, name) in itertools.product(range(_PROBES), enumerate(styles)):
        if lap and runs >= wanted:
            break
        probe = (lap + index) % _PROBES  # each pair once, in an order that varies both from the start
        concrete = call.replaced(lambda name, value: like(weights[name][probe], value))  # noqa: B023
        x = styles[name](bits[probe])
        try:
            if lap:
                real, real_route = lower(_record(concrete, x, device_wires), outline=True), route
            else:
                _, real, real_route = _follow(concrete, x, device_wires)
        except Unprovable:
            raise
        except Exception:
            continue  # the function does not take this style of input
        if real_route.steps != route.steps:
            raise Unprovable("it tests the type of its input, or takes another branch at each call")
        type_name = name.split()[-1]
        if _agree(traced, real, probe):
            runs += 1
        elif type_name in NARROW_TYPES:
            unsafe_types.add(type_name)
        else:
            raise Unprovable("it builds other gates for real inputs than for traced ones, or at each call")
    if not runs:
        raise Unprovable("it does not run on real bits and random weights")
    return unsafe_types


@torch.inference_mode(False)  # also turns gradients on, by which trainable values outside args are known
def trace(
    call: Call, n_bits: int, *, batch: bool = False, dtype: torch.dtype | None = None, own: bool = False
) -> Trace:
    """The gates of `call`, whose function is a QNode, for any bits and weights. Or raise `Unprovable`.

    Args:
        batch: Its input is (1, n_bits).
        dtype: It only ever gets tensors of this type, as inside a module.
        own: It is a circuit of ours, which needs no check against real runs.
    """
    qnode: Any = call.function
    _check_qnode(qnode)
    wires = qnode.device.wires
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
    terms = [{0: 0.5, 2 << k: -0.5} for k in range(n_bits)]

    def symbolic_bits() -> Any:
        return _symbols(terms, bits.astype(float), shape, None if dtype else BIT)

    symbolic_call = call.replaced(symbolic)
    if own:
        with tracing():
            return Trace(lower(_record(symbolic_call, symbolic_bits(), wires)), numbers, ())
    with tracing() as session:
        tape, outline, route = _follow(symbolic_call, symbolic_bits(), wires)
        circuit = lower(_with_gate_noise(tape, qnode))
    if route.is_random:
        raise Unprovable("it can draw random numbers")
    styles: dict[str, Style] = {"torch float": partial(torch.tensor, dtype=dtype)} if dtype else call.input_styles()
    unsafe_types = session.arithmetic.unsafe_types() | _replay(call, wires, outline, route, styles, bits, probes)
    return Trace(circuit, numbers, tuple(name for name in NARROW_TYPES if name in unsafe_types))
