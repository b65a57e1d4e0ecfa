"""A compiled circuit as a parametrised Qiskit circuit, in a device's own gates and on its best qubits."""

import functools
import math
from collections import Counter
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from pl_negsym.circuit import Circuit, Gate, gates
from pl_negsym.circuit.calibration import Calibration
from pl_negsym.circuit.structure import as_cnots_and_rotations
from pl_negsym.hardware.compile import Compiled, Measure, Reset, Setting, compile_circuit

if TYPE_CHECKING:
    from qiskit import QuantumCircuit
    from qiskit.circuit import Parameter, ParameterExpression
    from qiskit.providers import BackendV2
    from qiskit.transpiler import InstructionProperties, Target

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
    """Import Qiskit or one of its companions, with an error that says how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f'This needs {module}. In a clone, run: pip install ".[qiskit]"') from error


def _simple_parts(gate: Gate) -> list[Gate]:
    """A gate as ones that Qiskit has a name for, and rotations of one qubit."""
    if gate.kind in QISKIT_NAMES or len(gate.wires) == 1:
        return [gate]
    return list(as_cnots_and_rotations(gate))


class _QiskitWriter:
    """Writes a compiled circuit for Qiskit.

    Each rotation gets a parameter of its own, even where two share a slot, so that the two-term shift rule holds.

    Attributes:
        circuit: The Qiskit circuit.
        rotation_of: What each of its parameters stands for.
    """

    def __init__(self, compiled: Compiled, n_bits: int) -> None:
        self._qiskit = import_qiskit()
        self._uses: Counter[str] = Counter()
        self.circuit: QuantumCircuit = self._qiskit.QuantumCircuit(compiled.n_qubits, n_bits)
        self.rotation_of: dict[Parameter, Rotation] = {}
        for operation in compiled.operations:
            if isinstance(operation, Measure):
                self.circuit.measure(operation.qubit, operation.bit)
            elif isinstance(operation, Reset):
                self.circuit.reset(operation.qubit)
            else:
                for gate in _simple_parts(operation):
                    self._write(gate)

    def _write(self, gate: Gate) -> None:
        assert isinstance(gate.kind, gates.PauliGate)
        if gate.kind in QISKIT_NAMES:
            apply_gate = getattr(self.circuit, QISKIT_NAMES[gate.kind])
            apply_gate(*gate.wires)
            return
        for letter, coefficient in gate.kind.terms:
            if letter != "I":
                rotate = getattr(self.circuit, f"r{letter.lower()}")
                rotate(self._angle(gate, coefficient), *gate.wires)

    def _angle(self, gate: Gate, coefficient: float) -> "ParameterExpression | float":
        """The angle of one term of a gate. Its parameter is x_3 for slot 3 of the batch, or w_3 for a shared one."""
        if gate.slot is None:
            return coefficient
        prefix = "x" if gate.batched else "w"
        name = f"{prefix}_{gate.slot}"
        earlier_uses = self._uses[name]
        self._uses[name] += 1
        if earlier_uses:
            name = f"{name}_{earlier_uses}"
        parameter = self._qiskit.circuit.Parameter(name)
        self.rotation_of[parameter] = Rotation(gate.batched, gate.slot, coefficient)
        return coefficient * parameter


@functools.lru_cache(maxsize=8)
def _target_of(calibration: Calibration) -> "Target":
    """A calibration as a target for Qiskit. Running and predicting both compile for it, and so get the same circuit."""
    transpiler = import_qiskit("qiskit.transpiler")
    standard = import_qiskit("qiskit.circuit.library").get_standard_gate_name_mapping()
    target = transpiler.Target(num_qubits=len(calibration.qubits), **calibration.timing)
    by_name: dict[str, dict[tuple[int, ...], InstructionProperties]] = {}
    for name, qubits, duration, error in calibration.instructions.values():
        by_name.setdefault(name, {})[qubits] = transpiler.InstructionProperties(duration, error)
    for name, properties in by_name.items():
        target.add_instruction(standard[name], properties)
    return target


def _best_pair(circuit: "QuantumCircuit", calibration: Calibration) -> list[int]:
    """The two qubits of the device on which a circuit of two qubits is expected to make the fewest errors.

    Qiskit weighs only the errors of gates. Here one qubit also waits while the other is reset, for most of the circuit.
    """
    # How often each instruction starts on each of the circuit's two qubits.
    counts = Counter((step.name, circuit.find_bit(step.qubits[0]).index) for step in circuit.data)
    n_entanglers = circuit.num_nonlocal_gates()
    entanglers = [instruction for instruction in calibration.instructions.values() if len(instruction.qubits) == 2]
    listed_errors = {entangler.qubits: entangler.error or 0.0 for entangler in entanglers}
    # A pair that is listed in one direction only has the same error in the other.
    gate_errors = {pair[::-1]: error for pair, error in listed_errors.items()} | listed_errors

    def seconds(name: str, qubit: int) -> float:
        instruction = calibration.instructions.get((name, (qubit,)))
        if instruction is None:
            return 0.0
        return instruction.duration or 0.0

    def expected_errors(pair: tuple[int, ...]) -> float:
        total = n_entanglers * gate_errors[pair]
        for this, other in ((0, 1), (1, 0)):
            qubit = calibration.qubits[pair[this]]
            waiting = sum(counts[name, other] * seconds(name, pair[other]) for name in ("reset", "measure"))
            coherence_time = min(qubit.t2 or math.inf, 2 * (qubit.t1 or math.inf))
            total += waiting / coherence_time / 2  # the chance of a phase flip, to first order
            total += counts["measure", this] * (qubit.misread_zero + qubit.misread_one) / 2
        return total

    return list(min(gate_errors, key=expected_errors))


def _without_idle_qubits(circuit: "QuantumCircuit") -> "QuantumCircuit":
    """Drop the delays of unused qubits. Scheduling gives every qubit one, and a simulator would then hold them all."""
    used = {qubit for step in circuit.data if step.name != "delay" for qubit in step.qubits}
    trimmed = circuit.copy_empty_like()
    for step in circuit.data:
        if step.qubits[0] in used:
            trimmed.append(step, copy=False)
    return trimmed


def _most_neighbours(target: "Target") -> int | None:
    """The most qubits that any one is joined to, or `None` if the device sets no such limit."""
    coupling = target.build_coupling_map()
    if coupling is None:
        return None
    pairs = {frozenset(edge) for edge in coupling.get_edges()}
    n_neighbours = Counter(qubit for pair in pairs for qubit in pair)
    return max(n_neighbours.values(), default=0)


def _should_reset(circuit: Circuit, device: "Calibration | BackendV2", target: "Target") -> bool:
    """Whether to reuse qubits. A device whose resets are slow does better without, if it has the qubits for that."""
    if "reset" not in target.operation_names:
        return False
    resets_slowly = isinstance(device, Calibration) and device.resets_slowly
    return not (resets_slowly and circuit.n_wires <= target.num_qubits)


def _compiled_for(circuit: Circuit, setting: Setting, device: "Calibration | BackendV2", target: "Target") -> Compiled:
    """`compile_circuit` for what a device can do. It raises `DoesNotFit` if the result cannot run there."""
    if "measure" not in target.operation_names:
        raise DoesNotFit(f"{device.name} lists no measurement among its operations. Choose another device.")
    can_reset = _should_reset(circuit, device, target)
    compiled = compile_circuit(circuit, setting, can_reset=can_reset, neighbours=_most_neighbours(target))
    if target.num_qubits and compiled.n_qubits > target.num_qubits:
        raise DoesNotFit(
            f"Compiled, the circuit needs {compiled.n_qubits:,} qubits, but {device.name} has {target.num_qubits}. "
            "Choose a larger device or a smaller model. A QNN with one ZZ layer needs 2 qubits, and a Born machine "
            "depth + 1, if the device can reset a qubit."
        )
    return compiled


def _transpiled(
    logical: "QuantumCircuit", device: "Calibration | BackendV2", target: "Target"
) -> tuple["QuantumCircuit", float | None]:
    """A circuit in the device's own gates and on its qubits, and the seconds of one shot if they are known."""
    transpile = functools.partial(import_qiskit().transpile, optimization_level=_OPTIMISATION_LEVEL, seed_transpiler=0)
    if not isinstance(device, Calibration):
        return transpile(logical, device), None
    operations = [instruction for instruction in device.instructions.values() if instruction.name != "delay"]
    is_timed = all(operation.duration is not None for operation in operations)
    is_scheduled = is_timed and target.dt is not None and "delay" in target.operation_names
    circuit = transpile(
        logical,
        target=target,
        initial_layout=_best_pair(logical, device) if logical.num_qubits == 2 else None,
        scheduling_method="alap" if is_scheduled else None,
    )
    duration = circuit.estimate_duration(target) if is_timed else None
    return _without_idle_qubits(circuit), duration


class Executable:
    """What is sent to a device for one circuit in one setting. Get one from `executable_for`.

    Args:
        circuit: Its gates must be those of the gate table.
        setting: What to measure.
        device: A `Calibration`, a Qiskit backend that has none, or `None` for no device in particular.

    Attributes:
        circuit: The Qiskit circuit. Where the device's durations are known, it has a delay wherever a qubit waits.
        rotations: What each of `circuit.parameters` stands for, in their order.
        duration: The seconds of one shot, if they are known.
    """

    def __init__(self, circuit: Circuit, setting: Setting, device: "Calibration | BackendV2 | None") -> None:
        self.duration: float | None = None
        if device is None:
            compiled = compile_circuit(circuit, setting, can_reset=True, neighbours=None)
            written = _QiskitWriter(compiled, len(setting))
            self.circuit = written.circuit
        else:
            target = _target_of(device) if isinstance(device, Calibration) else device.target
            compiled = _compiled_for(circuit, setting, device, target)
            written = _QiskitWriter(compiled, len(setting))
            self.circuit, self.duration = _transpiled(written.circuit, device, target)
        self.rotations = [written.rotation_of[parameter] for parameter in self.circuit.parameters]

    @functools.cached_property
    def operations_on(self) -> dict[int, Counter[str]]:
        """For each qubit that is used, how often each instruction acts on it."""
        counts: dict[int, Counter[str]] = {}
        for step in self.circuit.data:
            for qubit in step.qubits:
                index = self.circuit.find_bit(qubit).index
                counts.setdefault(index, Counter())[step.name] += 1
        return counts

    @functools.cached_property
    def depth(self) -> int:
        """The most operations that follow each other, without the delays."""
        return self.circuit.depth(lambda step: step.name != "delay")


# Transpiling is slow, and a training loop asks for the same circuit at every step.
executable_for = functools.lru_cache(maxsize=64)(Executable)
