"""Run a QNode's function on symbols, then check that real runs build the same circuit.

Symbols cannot notice every test of type or identity, nor a function's own state. So each symbol also carries its
value on a few *probes*, which are concrete choices of the bits and the weights. A *replay* runs the function on one
probe, and must come to the same gates and angles.
"""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pennylane as qp
import torch
from numpy.typing import NDArray
from pennylane.tape import QuantumScript
from pennylane.typing import TensorLike
from pennylane.wires import Wires

from pl_negsym.plugin.channels import gate_noise, readout_error
from pl_negsym.plugin.results import returns_as_recorded
from pl_negsym.plugin.samples import samples_from_counts
from pl_negsym.plugin.transforms import expand_templates, name_measured_wires, with_measured_wires
from pl_negsym.symmetry import polynomials
from pl_negsym.symmetry.branches import ExecutionPath, recording_path
from pl_negsym.symmetry.calls import Call, InputFormat, floats_like, is_weight
from pl_negsym.symmetry.integers import BIT, NARROW_TYPES, Bounds
from pl_negsym.symmetry.polynomials import OUTSIDE_WEIGHT, Polynomial
from pl_negsym.symmetry.rotations import RotationCircuit, as_rotations
from pl_negsym.symmetry.session import Unprovable
from pl_negsym.symmetry.symbols import Symbol, SymbolArray, Symbolic, tracing

_ENUMERATED_BITS = 4  # among them, the probes have every pattern of the first so many bits
_N_PROBES = 2**_ENUMERATED_BITS
_PROBE_WEIGHT_RANGE = (0.1, 0.9)  # inside the domain of each function that symbols follow, such as log and arcsin
_LEAST_REPLAYS = 3
_REPLAYED_GATES = 3000  # small circuits are replayed until they have made about this many
_REPLAY_OVERHEAD = 20  # a rough allowance, in gates, for the fixed cost of a replay
_ANGLE_TOLERANCE = 1e-5  # a replay may compute in single precision

# These keep the results, but for two that add noise. Readout error is a Pauli channel, and `_with_gate_noise` shows
# the proof the other channels.
_HARMLESS_TRANSFORMS = (
    expand_templates,
    name_measured_wires,
    samples_from_counts,
    readout_error,
    gate_noise,
    qp.transforms.broadcast_expand,
    qp.transforms.cancel_inverses,
    qp.transforms.commute_controlled,
    qp.transforms.decompose,
    qp.transforms.defer_measurements,
    qp.transforms.merge_rotations,
    qp.transforms.remove_barrier,
    qp.transforms.split_non_commuting,
    qp.transforms.split_to_single_terms,
)
_HARMLESS_FUNCTIONS = [transform.tape_transform for transform in _HARMLESS_TRANSFORMS]
_RISKY_OPTIONS = {"atol", "fixed_decomps", "alt_decomps"}  # with these, such a transform can change a result


class Trace(NamedTuple):
    """A circuit with symbolic angles.

    Attributes:
        circuit: Its gates and measurements.
        weight_numbers: For each argument, in its shape, the numbers by which symbols know its weights.
        unsafe_types: Types of input in which the circuit's arithmetic may give other angles.
    """

    circuit: RotationCircuit
    weight_numbers: dict[str, NDArray[np.int64]]
    unsafe_types: tuple[str, ...]


def _check_qnode(qnode: qp.QNode) -> None:
    """Refuse what stands between the function's gates and the result, unless it is known to be harmless."""
    if type(qnode) is not qp.QNode or hasattr(qnode.device, "original_device"):
        raise Unprovable("its QNode is a subclass, or its device is transformed")
    for transform in qnode.compile_pipeline:
        if transform.tape_transform not in _HARMLESS_FUNCTIONS or transform.kwargs.keys() & _RISKY_OPTIONS:
            name = getattr(transform.tape_transform, "__name__", transform)
            raise Unprovable(f"the proof does not cover the transform {name}")


def _with_gate_noise(tape: QuantumScript, qnode: qp.QNode) -> QuantumScript:
    """The tape with the channels that the QNode would add after its gates."""
    for transform in qnode.compile_pipeline:
        if transform.tape_transform is gate_noise.tape_transform:
            (tape,), _ = gate_noise(tape, *transform.args)
    return tape


def _record(call: Call, x: object, device_wires: Wires | None) -> QuantumScript:
    """The tape that a quantum function makes for this input."""
    with qp.queuing.AnnotatedQueue() as queue:
        result = call(x)
    tape = QuantumScript.from_queue(queue)
    returned = list(result) if isinstance(result, list | tuple | np.ndarray) else [result]
    if not returns_as_recorded(returned, tape):
        raise Unprovable("it does not return its measurements as they were made")
    return with_measured_wires(tape, device_wires)


class _Run(NamedTuple):
    """One run of a quantum function: its tape, that tape's outline, and the way that the user's code took."""

    tape: QuantumScript
    outline: RotationCircuit
    path: ExecutionPath


def _record_with_path(call: Call, x: object, device_wires: Wires | None) -> _Run:
    with recording_path(call.function) as path:
        tape = _record(call, x, device_wires)
        outline = as_rotations(tape, outline=True)  # it may call the decomposition of a user's operation
    return _Run(tape, outline, path)


def _symbols(entries: Sequence[Polynomial], probes: NDArray, bounds: Bounds | None = None) -> Symbolic:
    """An array of symbols, from their polynomials and their values (probes, *shape). A scalar is a bare symbol."""
    values_by_entry = probes.reshape(_N_PROBES, -1).T
    array = np.empty(len(entries), object)
    array[:] = [Symbol(terms, values, bounds) for terms, values in zip(entries, values_by_entry, strict=True)]
    symbols = array.reshape(probes.shape[1:]).view(SymbolArray)
    return symbols if symbols.ndim else symbols.item()


def _probe_bits(n_bits: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """The bits (probes, n_bits) of each probe: a mixed row, all ones, all zeros, and then others."""
    first_patterns = [0b0101, 0b1111, 0b0000]
    other_patterns = [pattern for pattern in range(_N_PROBES) if pattern not in first_patterns]
    patterns = np.array(first_patterns + other_patterns)
    places = np.arange(min(_ENUMERATED_BITS, n_bits))
    bits = rng.integers(2, size=(_N_PROBES, n_bits))
    bits[:, places] = (patterns[:, None] >> places) & 1
    bits[1] = 1
    bits[2] = 0
    return bits


class _Probes:
    """Makes the symbols for a call's bits and weights, and keeps their values on each probe.

    Attributes:
        bits: The input (probes, *input shape) of each probe.
        weight_numbers: For each argument, in its shape, the numbers by which symbols know its weights.
    """

    def __init__(self, n_bits: int, batched: bool) -> None:
        self._rng = np.random.default_rng(0)
        bits = _probe_bits(n_bits, self._rng)
        self.bits = bits[:, None, :] if batched else bits
        self.weight_numbers: dict[str, NDArray[np.int64]] = {}
        self._weight_values: dict[str, NDArray[np.float64]] = {}
        self._n_weights = 0

    def symbolic_bits(self, bounds: Bounds | None) -> Symbolic:
        entries = [polynomials.of_bit(index) for index in range(self.bits.shape[-1])]
        return _symbols(entries, self.bits.astype(float), bounds)

    def symbolic_weights(self, name: str, value: TensorLike) -> Symbolic:
        """Symbols in the shape of the argument `value`, each for a new weight."""
        if not is_weight(value):
            raise Unprovable(f"{name} is neither a real number nor an array of them")
        shape = tuple(np.shape(value))
        numbers = range(self._n_weights, self._n_weights + math.prod(shape))
        self._n_weights = numbers.stop
        self.weight_numbers[name] = np.reshape(numbers, shape)
        self._weight_values[name] = self._rng.uniform(*_PROBE_WEIGHT_RANGE, (_N_PROBES, *shape))
        return _symbols([polynomials.of_weight(number) for number in numbers], self._weight_values[name])

    def concrete_call(self, call: Call, probe: int) -> Call:
        """The call with the weights of one probe."""
        return call.replace_weights(lambda name, value: floats_like(self._weight_values[name][probe], value))


def _same_structure(first: RotationCircuit, second: RotationCircuit) -> bool:
    return (
        [rotation.word for rotation in first.rotations] == [rotation.word for rotation in second.rotations]
        and first.outputs == second.outputs
        and len(first.factors) == len(second.factors)
    )


def _angles_and_factors(circuit: RotationCircuit) -> list[TensorLike]:
    return [rotation.angle for rotation in circuit.rotations] + circuit.real_factors()


def _agree(traced: RotationCircuit, replayed: RotationCircuit, probe: int) -> bool:
    """Whether a replay has built the circuit that the trace predicts for its probe."""
    if not _same_structure(traced, replayed):
        return False
    for traced_value, replayed_value in zip(_angles_and_factors(traced), _angles_and_factors(replayed), strict=True):
        symbol = Symbol.from_scalar(traced_value)
        actual = Symbol.from_scalar(replayed_value)
        expected = symbol.value_on(probe)
        if abs(expected - actual.probes) > _ANGLE_TOLERANCE * (1 + abs(expected)):
            return False
        if actual.weights and OUTSIDE_WEIGHT not in symbol.weights:
            raise Unprovable("it mixes its input with a trainable value that is not in args")
    return True


def _replay(
    call: Call, device_wires: Wires | None, traced: _Run, probes: _Probes, formats: Sequence[InputFormat]
) -> set[str]:
    """Check a trace against real runs, or raise `Unprovable`.

    In the first round every format of input runs once, and must take the traced path. Further rounds, for small
    circuits, compare only the gates.

    Returns:
        The `NARROW_TYPES` in which it came to other angles, as when NumPy takes the cosine of a byte in float16.
    """
    cost_of_replay = len(traced.outline.rotations) + _REPLAY_OVERHEAD
    n_wanted = max(_LEAST_REPLAYS, _REPLAYED_GATES // cost_of_replay)
    n_agreed = 0
    unsafe_types = set()
    for round_number, (index, input_format) in itertools.product(range(_N_PROBES), enumerate(formats)):
        is_first_round = round_number == 0
        if not is_first_round and n_agreed >= n_wanted:
            break
        probe = (round_number + index) % _N_PROBES  # each pair once, in an order that varies both from the start
        concrete_call = probes.concrete_call(call, probe)
        x = input_format.convert(probes.bits[probe])
        try:
            if is_first_round:
                _, outline, path = _record_with_path(concrete_call, x, device_wires)
            else:
                outline = as_rotations(_record(concrete_call, x, device_wires), outline=True)
        except Unprovable:
            raise
        except Exception:
            continue  # the function does not take this format of input
        if is_first_round and path.instructions != traced.path.instructions:
            raise Unprovable("it tests the type of its input, or takes another branch at each call")
        if _agree(traced.outline, outline, probe):
            n_agreed += 1
        elif input_format.type_name in NARROW_TYPES:
            unsafe_types.add(input_format.type_name)
        else:
            raise Unprovable("it builds other gates for real inputs than for traced ones, or at each call")
    if not n_agreed:
        raise Unprovable("it does not run on real bits and random weights")
    return unsafe_types


@torch.inference_mode(False)  # also turns gradients on, by which trainable values outside args are known
def trace(
    call: Call, n_bits: int, *, batched: bool = False, dtype: torch.dtype | None = None, trusted: bool = False
) -> Trace:
    """Find the gates that a QNode applies for any bits and weights, or raise `Unprovable`.

    Args:
        call: A call whose function is a QNode.
        n_bits: The length of its input.
        batched: Whether its input has the shape (1, n_bits), and not (n_bits,).
        dtype: The float type of its input, if it only ever gets tensors of one, as inside a module.
        trusted: Whether it is a circuit of ours, which needs no check against real runs.
    """
    qnode: qp.QNode = call.function
    _check_qnode(qnode)
    device_wires = qnode.device.wires
    call = call._replace(function=qnode.func)
    probes = _Probes(n_bits, batched)
    symbolic_call = call.replace_weights(probes.symbolic_weights)
    symbolic_x = probes.symbolic_bits(BIT if dtype is None else None)  # floats cannot overflow

    if trusted:
        with tracing():
            circuit = as_rotations(_record(symbolic_call, symbolic_x, device_wires))
        return Trace(circuit, probes.weight_numbers, unsafe_types=())

    with tracing() as session:
        traced = _record_with_path(symbolic_call, symbolic_x, device_wires)
        circuit = as_rotations(_with_gate_noise(traced.tape, qnode))
    if traced.path.is_random:
        raise Unprovable("it can draw random numbers")

    formats = call.input_formats() if dtype is None else [InputFormat("float", partial(torch.tensor, dtype=dtype))]
    unsafe_types = session.arithmetic.unsafe_types() | _replay(call, device_wires, traced, probes, formats)
    in_order = tuple(name for name in NARROW_TYPES if name in unsafe_types)
    return Trace(circuit, probes.weight_numbers, in_order)
