"""A compiled circuit as a parametrised Qiskit circuit, in a device's own gates and on its best qubits."""

import functools
import math
from collections import Counter
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from pl_negsym.circuit import Circuit, Gate, gates
from pl_negsym.circuit.calibration import Calibration
from pl_negsym.circuit.structure import as_cnots_and_rotations
from pl_negsym.hardware.compile import Compiled, Measure, Reset, Setting, compile_circuit

if TYPE_CHECKING:
    from qiskit import QuantumCircuit
    from qiskit.transpiler import Target

# The gates of the table that Qiskit has a method for, by its name.
QISKIT_NAMES = {
    gates.X: "x",
    gates.H: "h",
    gates.SX: "sx",
    gates.CNOT: "cx",
    gates.CZ: "cz",
    gates.SWAP: "swap",
    gates.TOFFOLI: "ccx",
}
_OPTIMISATION_LEVEL = 2  # Qiskit's default, and the lowest that looks for good qubits


class DoesNotFit(ValueError):
    """A device lacks the qubits or the operations for a circuit."""


class Rotation(NamedTuple):
    """The one rotation that a parameter enters, by `coefficient` times the value in a slot of the circuit."""

    batched: bool
    slot: int
    coefficient: float


def import_qiskit(module: str = "qiskit") -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f'This needs {module}. In a clone, run: pip install ".[qiskit]"') from error


def _simple_parts(gate: Gate) -> Iterator[Gate]:
    """A gate as ones that Qiskit has a name for, and rotations of one qubit."""
    if gate.kind in QISKIT_NAMES or len(gate.wires) == 1:
        return iter([gate])
    return iter(as_cnots_and_rotations(gate))


def _as_qiskit(compiled: Compiled, n_bits: int) -> tuple["QuantumCircuit", dict[Any, Rotation]]:
    """Each rotation gets a parameter of its own, so that the two-term shift rule holds for each."""
    qiskit = import_qiskit()
    circuit = qiskit.QuantumCircuit(compiled.n_qubits, n_bits)
    rotations = {}
    uses: Counter[str] = Counter()

    def angle_of(gate: Gate, coefficient: float) -> Any:
        if gate.slot is None:
            return coefficient
        name = f"{'x' if gate.batched else 'w'}_{gate.slot}"
        parameter = qiskit.circuit.Parameter(f"{name}_{uses[name]}" if uses[name] else name)
        uses[name] += 1
        rotations[parameter] = Rotation(gate.batched, gate.slot, coefficient)
        return coefficient * parameter

    for operation in compiled.operations:
        if isinstance(operation, Measure):
            circuit.measure(*operation)
        elif isinstance(operation, Reset):
            circuit.reset(*operation)
        else:
            for gate in _simple_parts(operation):
                assert isinstance(gate.kind, gates.PauliGate)
                if gate.kind in QISKIT_NAMES:
                    getattr(circuit, QISKIT_NAMES[gate.kind])(*gate.wires)
                    continue
                for letter, coefficient in gate.kind.terms:
                    if letter != "I":
                        getattr(circuit, f"r{letter.lower()}")(angle_of(gate, coefficient), *gate.wires)
    return circuit, rotations


@functools.lru_cache(maxsize=8)
def _target_of(calibration: Calibration) -> "Target":
    """Running and predicting both compile for this target, and so get the same circuit."""
    transpiler = import_qiskit("qiskit.transpiler")
    standard = import_qiskit("qiskit.circuit.library").get_standard_gate_name_mapping()
    target = transpiler.Target(num_qubits=len(calibration.qubits), **calibration.timing)
    by_name: dict[str, dict[tuple[int, ...], Any]] = {}
    for name, qubits, duration, error in calibration.instructions.values():
        by_name.setdefault(name, {})[qubits] = transpiler.InstructionProperties(duration, error)
    for name, properties in by_name.items():
        target.add_instruction(standard[name], properties)
    return target


def _best_pair(circuit: "QuantumCircuit", calibration: Calibration) -> list[int]:
    """The device's qubits for a circuit of two.

    Qiskit weighs only the errors of gates. Here one qubit also waits while the other is reset, for most of the circuit.
    """
    counts = Counter((own.name, circuit.find_bit(own.qubits[0]).index) for own in circuit.data)
    entanglers = circuit.num_nonlocal_gates()
    errors: dict[tuple[int, ...], float]
    errors = {own.qubits: own.error or 0.0 for own in calibration.instructions.values() if len(own.qubits) == 2}
    errors = {pair[::-1]: error for pair, error in errors.items()} | errors

    def seconds(name: str, qubit: int) -> float:
        return getattr(calibration.instructions.get((name, (qubit,))), "duration", None) or 0.0

    def expected_errors(pair: tuple[int, ...]) -> float:
        total = entanglers * errors[pair]
        for place, other in ((0, 1), (1, 0)):
            qubit = calibration.qubits[pair[place]]
            waiting = sum(counts[name, other] * seconds(name, pair[other]) for name in ("reset", "measure"))
            total += waiting / min(qubit.t2 or math.inf, 2 * (qubit.t1 or math.inf)) / 2
            total += counts["measure", place] * (qubit.misread_zero + qubit.misread_one) / 2
        return total

    return list(min(errors, key=expected_errors))


def _without_idle_qubits(circuit: "QuantumCircuit") -> "QuantumCircuit":
    """Scheduling gives every qubit of the device a delay, and a simulator would then hold them all."""
    used = {qubit for own in circuit.data if own.name != "delay" for qubit in own.qubits}
    trimmed = circuit.copy_empty_like()
    for own in circuit.data:
        if own.qubits[0] in used:
            trimmed.append(own, copy=False)
    return trimmed


def _most_neighbours(target: "Target") -> int | None:
    coupling = target.build_coupling_map()
    if coupling is None:
        return None
    pairs = {frozenset(edge) for edge in coupling.get_edges()}
    return max(Counter(qubit for pair in pairs for qubit in pair).values(), default=0)


class Executable:
    """What is sent to a device for one circuit in one setting. Get one from `executable_for`.

    Args:
        device: A `Calibration`, a Qiskit backend that has none, or `None` for no device in particular.

    Attributes:
        circuit: The Qiskit circuit. Where the device's durations are known, it has a delay wherever a qubit waits.
        rotations: What each of `circuit.parameters` stands for, in their order.
        duration: The seconds of one shot, if they are known.
    """

    def __init__(self, circuit: Circuit, setting: Setting, device: Any) -> None:
        self.duration: float | None = None
        self._device = device
        if device is None:
            compiled = compile_circuit(circuit, setting, can_reset=True, neighbours=None)
            self.circuit, rotations = _as_qiskit(compiled, len(setting))
        else:
            target = _target_of(device) if isinstance(device, Calibration) else device.target
            if "measure" not in target.operation_names:
                raise DoesNotFit(f"{device.name} lists no measurement among its operations. Choose another device.")
            is_better_wide = isinstance(device, Calibration) and device.resets_slowly
            can_reset = "reset" in target.operation_names and not (
                is_better_wide and circuit.n_wires <= target.num_qubits
            )
            compiled = compile_circuit(circuit, setting, can_reset=can_reset, neighbours=_most_neighbours(target))
            self._require_qubits(compiled.n_qubits, target.num_qubits)
            logical, rotations = _as_qiskit(compiled, len(setting))
            self.circuit = self._transpiled(logical, target)
        self.rotations = [rotations[parameter] for parameter in self.circuit.parameters]

    def _require_qubits(self, needed: int, present: int | None) -> None:
        if present and needed > present:
            raise DoesNotFit(
                f"Compiled, the circuit needs {needed:,} qubits, but {self._device.name} has {present}. Choose a "
                "larger device or a smaller model. A QNN with one ZZ layer needs 2 qubits, and a Born machine "
                "depth + 1, if the device can reset a qubit."
            )

    def _transpiled(self, logical: "QuantumCircuit", target: "Target") -> "QuantumCircuit":
        transpile = functools.partial(
            import_qiskit().transpile, optimization_level=_OPTIMISATION_LEVEL, seed_transpiler=0
        )
        device = self._device
        if not isinstance(device, Calibration):
            return transpile(logical, device)
        is_timed = all(own.duration is not None for own in device.instructions.values() if own.name != "delay")
        is_scheduled = is_timed and target.dt is not None and "delay" in target.operation_names
        circuit = transpile(
            logical,
            target=target,
            initial_layout=_best_pair(logical, device) if logical.num_qubits == 2 else None,
            scheduling_method="alap" if is_scheduled else None,
        )
        self.duration = circuit.estimate_duration(target) if is_timed else None
        return _without_idle_qubits(circuit)

    @functools.cached_property
    def operations_on(self) -> dict[int, Counter[str]]:
        """For each qubit that is used, how often each instruction acts on it."""
        counts: dict[int, Counter[str]] = {}
        for own in self.circuit.data:
            for qubit in own.qubits:
                counts.setdefault(self.circuit.find_bit(qubit).index, Counter())[own.name] += 1
        return counts

    @functools.cached_property
    def depth(self) -> int:
        return self.circuit.depth(lambda own: own.name != "delay")


executable_for = functools.lru_cache(maxsize=64)(Executable)
