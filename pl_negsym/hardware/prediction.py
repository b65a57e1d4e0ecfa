"""What a device will measure: the circuit that it would be sent, read back with the noise of its calibration."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from torch import Tensor

from pl_negsym.circuit import Circuit, Gate, Parameters, gates
from pl_negsym.circuit.calibration import Calibration
from pl_negsym.circuit.gates import Channel
from pl_negsym.circuit.quantities import Distribution, Expectations, Probabilities, Quantity, Samples
from pl_negsym.engines.choose import Job, NoEngine, Route, choose
from pl_negsym.engines.program import Estimate, Program, Unsupported, Workload
from pl_negsym.hardware.compile import Setting, on_qubits
from pl_negsym.hardware.executable import QISKIT_NAMES, Executable, executable_for
from pl_negsym.hardware.readouts import Readout, ReadoutMeasurer

if TYPE_CHECKING:
    from qiskit.circuit import CircuitInstruction, Instruction, ParameterExpression

_FIXED = {name: kind for kind, name in QISKIT_NAMES.items()}
# Qiskit's gates that are rotations, each with the index of its angle among the gate's. Phases do not matter.
_ROTATIONS: dict[str, Sequence[tuple[gates.PauliGate, int]]] = {
    "id": (),
    "rx": [(gates.RX, 0)],
    "ry": [(gates.RY, 0)],
    "rz": [(gates.RZ, 0)],
    "p": [(gates.RZ, 0)],
    "u": [(gates.RZ, 2), (gates.RY, 0), (gates.RZ, 1)],
}


class _Step(NamedTuple):
    """An instruction of the compiled circuit.

    Attributes:
        qubits: The device's qubits that it acts on.
        is_used_later: Whether a gate or a measurement follows on the first of those, before it is reset.
    """

    instruction: "CircuitInstruction"
    qubits: tuple[int, ...]
    is_used_later: bool


class _NoisyReader:
    """Turns an executable into gates and channels. A qubit becomes a new wire at each reset, and bit k is wire k."""

    def __init__(self, executable: Executable, calibration: Calibration) -> None:
        self._circuit = executable.circuit
        self._rotation_of = dict(zip(self._circuit.parameters, executable.rotations, strict=True))
        self._calibration = calibration
        self._new_wires = itertools.count()
        self._wire_of_qubit: dict[int, int] = {}  # from the qubit's first gate after a reset
        self._wire_of_bit: dict[int, int] = {}
        self._gates: list[Gate] = []

    def _rotations(
        self, kind: gates.PauliGate, angle: "ParameterExpression | float", wires: tuple[int, ...]
    ) -> Iterator[Gate]:
        """A rotation by one of Qiskit's angles, which is a constant plus multiples of our parameters: one for each."""
        parameters = sorted(getattr(angle, "parameters", ()), key=str)
        if parameters:
            expression: ParameterExpression = angle
            for parameter in parameters:
                rotation = self._rotation_of[parameter]
                multiple = float(expression.gradient(parameter))
                yield Gate(kind.scaled(multiple), wires, rotation.slot, rotation.batched)
            angle = expression.bind(dict.fromkeys(parameters, 0.0))
        constant = float(angle)
        if constant:
            yield Gate(kind.at(constant), wires)

    def _ideal_gates(self, operation: "Instruction", wires: tuple[int, ...]) -> Iterator[Gate]:
        """One of Qiskit's gates as ours, without noise."""
        if operation.name in _FIXED:
            yield Gate(_FIXED[operation.name], wires)
        elif operation.name in _ROTATIONS:
            for kind, index in _ROTATIONS[operation.name]:
                yield from self._rotations(kind, operation.params[index], wires)
        else:
            definition = operation.definition
            for part in definition.data:
                part_wires = tuple(wires[definition.find_bit(qubit).index] for qubit in part.qubits)
                yield from self._ideal_gates(part.operation, part_wires)

    def _steps(self) -> list[_Step]:
        is_used_later: dict[int, bool] = {}
        steps = []
        for instruction in reversed(self._circuit.data):
            qubits = tuple(self._circuit.find_bit(qubit).index for qubit in instruction.qubits)
            steps.append(_Step(instruction, qubits, is_used_later.get(qubits[0], False)))
            if instruction.name != "delay":
                for qubit in qubits:
                    is_used_later[qubit] = instruction.name != "reset"
        return steps[::-1]

    def _wires_of(self, qubits: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(self._wire_of_qubit.setdefault(qubit, next(self._new_wires)) for qubit in qubits)

    def _add_noise(self, noise: Channel | None, wires: tuple[int, ...]) -> None:
        if noise is not None:
            self._gates.append(Gate(noise, wires))

    def _add_delay(self, step: _Step) -> None:
        """Decay matters only to a qubit that has left |0> and is used again."""
        qubit = step.qubits[0]
        if step.is_used_later and qubit in self._wire_of_qubit:
            seconds = step.instruction.params[0] * (self._calibration.timing["dt"] or 0.0)
            self._add_noise(self._calibration.while_idle(qubit, seconds), self._wires_of(step.qubits))

    def _add_measurement(self, step: _Step) -> None:
        (wire,) = self._wires_of(step.qubits)
        if step.is_used_later:  # routing moves a measured qubit, so a copy keeps its bit
            copy = next(self._new_wires)
            self._gates.append(Gate(gates.CNOT, (wire, copy)))
            wire = copy
        self._add_noise(self._calibration.before_measuring(step.qubits[0]), (wire,))
        bit = self._circuit.find_bit(step.instruction.clbits[0]).index
        self._wire_of_bit[bit] = wire

    def _add_gate(self, step: _Step) -> None:
        wires = self._wires_of(step.qubits)
        self._gates += self._ideal_gates(step.instruction.operation, wires)
        self._add_noise(self._calibration.after_gate(step.instruction.name, step.qubits), wires)

    def _with_measured_wires_first(self) -> Circuit:
        measured = [self._wire_of_bit[bit] for bit in range(len(self._wire_of_bit))]
        acted_on = [wire for gate in self._gates for wire in gate.wires]
        in_order = dict.fromkeys(measured + acted_on)
        number_of = {wire: number for number, wire in enumerate(in_order)}
        renumbered = [on_qubits(gate, number_of) for gate in self._gates]
        return Circuit(len(in_order), lambda: renumbered)

    def read(self) -> Circuit:
        """The noisy circuit. Call this once."""
        for step in self._steps():
            name = step.instruction.name
            if name == "reset":
                self._wire_of_qubit.pop(step.qubits[0], None)
            elif name == "delay":
                self._add_delay(step)
            elif name == "measure":
                self._add_measurement(step)
            else:
                self._add_gate(step)
        return self._with_measured_wires_first()


@functools.lru_cache(maxsize=64)
def noisy_circuit(circuit: Circuit, setting: Setting, calibration: Calibration) -> Circuit:
    """A circuit whose first wires, measured in Z, give the bits that the device would."""
    return _NoisyReader(executable_for(circuit, setting, calibration), calibration).read()


def _route_of(job: Job, setting: Setting, quantities: tuple[Quantity, ...], subject: str) -> Route:
    """The route for some quantities of the bits that the device would measure in one setting."""
    assert job.options.calibration is not None
    circuit = noisy_circuit(job.circuit, setting, job.options.calibration)
    options = job.options._replace(calibration=None)
    return choose(job._replace(circuit=circuit, quantities=quantities, options=options), subject=subject)


class _Predicted(ReadoutMeasurer, Program):
    """Quantities that follow from the means of several settings, each of which is compiled on its own."""

    engine = "predicted"

    def __init__(self, job: Job, subject: str) -> None:
        super().__init__(job.circuit, job.quantities, job.dtype)
        self.routes = [_route_of(job, readout.setting, readout.quantities, subject) for readout in self.readouts]

    def estimate(self, workload: Workload) -> Estimate:
        """The cost of all the settings together."""
        estimates = [route.estimate for route in self.routes]
        totals = [sum(field) for field in zip(*estimates, strict=True)]
        return Estimate(*totals)

    def prepare(self, parameters: Parameters) -> list[Tensor]:
        """The exact results of all the readouts."""
        return [result for route in self.routes for result in route.run(parameters)]


@functools.lru_cache(maxsize=64)
def _readout_of_bits(wires: tuple[int, ...]) -> Readout:
    return Readout(dict.fromkeys(wires, "Z"))


def predicted_route(job: Job, subject: str) -> Route:
    """Choose how to simulate a job on the device whose calibration its options name. `subject` is for refusals."""
    subject = f"{subject or 'This circuit'}, compiled for a device,"
    first = job.quantities[0]
    if isinstance(first, Samples | Distribution):
        readout = _readout_of_bits(first.wires)
        on_bits = replace(first, wires=tuple(readout.bit_of[wire] for wire in first.wires))
        return _route_of(job, readout.setting, (on_bits,), subject)
    try:
        program = _Predicted(job, subject)
    except Unsupported as refusal:
        raise NoEngine(f"{subject} is not supported: {refusal}.") from None
    routes = program.routes
    needs_no_rearranging = len(routes) == len(job.quantities) == 1 and isinstance(first, Expectations | Probabilities)
    if needs_no_rearranging:
        return routes[0]
    seconds = sum(route.seconds for route in routes)
    n_bytes = sum(route.bytes for route in routes)
    return Route(program, program.estimate(job.workload), seconds, n_bytes)
