"""What a device will measure: the circuit that it would be sent, read back with the noise of its calibration."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor

from pl_negsym.circuit import Circuit, Gate, Parameters, gates
from pl_negsym.circuit.calibration import Calibration
from pl_negsym.circuit.gates import Channel
from pl_negsym.circuit.quantities import Distribution, Expectations, Probabilities, Samples
from pl_negsym.engines.choose import Job, NoEngine, Route, choose
from pl_negsym.engines.program import Estimate, Program, Unsupported, Workload
from pl_negsym.hardware.compile import Setting
from pl_negsym.hardware.executable import QISKIT_NAMES, Executable, executable_for
from pl_negsym.hardware.readouts import Readout, Readouts

_FIXED = {name: kind for kind, name in QISKIT_NAMES.items()}
# Qiskit's gates that are rotations, each with the place of its angle among the gate's. Phases do not matter.
_ROTATIONS: dict[str, Sequence[tuple[gates.PauliGate, int]]] = {
    "id": (),
    "rx": [(gates.RX, 0)],
    "ry": [(gates.RY, 0)],
    "rz": [(gates.RZ, 0)],
    "p": [(gates.RZ, 0)],
    "u": [(gates.RZ, 2), (gates.RY, 0), (gates.RZ, 1)],
}


class _NoisyReader:
    """Turns an executable into gates and channels. A qubit becomes a new wire at each reset, and bit k is wire k."""

    def __init__(self, executable: Executable, calibration: Calibration) -> None:
        self._circuit = executable.circuit
        self._rotation_of = dict(zip(self._circuit.parameters, executable.rotations, strict=True))
        self._calibration = calibration

    def _turned_by(self, kind: gates.PauliGate, angle: Any, wires: tuple[int, ...]) -> Iterator[Gate]:
        """Qiskit's angles are sums of a constant and of multiples of our parameters."""
        parameters = sorted(getattr(angle, "parameters", ()), key=str)
        for parameter in parameters:
            batched, slot, _ = self._rotation_of[parameter]
            yield Gate(kind.scaled(float(angle.gradient(parameter))), wires, slot, batched)
        if constant := float(angle.bind(dict.fromkeys(parameters, 0.0)) if parameters else angle):
            yield Gate(kind.at(constant), wires)

    def _ideal(self, operation: Any, wires: tuple[int, ...]) -> Iterator[Gate]:
        if operation.name in _FIXED:
            yield Gate(_FIXED[operation.name], wires)
        elif operation.name in _ROTATIONS:
            for kind, place in _ROTATIONS[operation.name]:
                yield from self._turned_by(kind, operation.params[place], wires)
        else:
            definition = operation.definition
            for part in definition.data:
                own_wires = tuple(wires[definition.find_bit(qubit).index] for qubit in part.qubits)
                yield from self._ideal(part.operation, own_wires)

    def _steps(self) -> list[tuple[Any, tuple[int, ...], bool]]:
        """Each instruction and its qubits, and whether a gate follows on the first of them before it is reset."""
        is_needed: dict[int, bool] = {}
        steps = []
        for own in reversed(self._circuit.data):
            qubits = tuple(self._circuit.find_bit(qubit).index for qubit in own.qubits)
            steps.append((own, qubits, is_needed.get(qubits[0], False)))
            if own.name != "delay":
                is_needed.update(dict.fromkeys(qubits, own.name != "reset"))
        return steps[::-1]

    def read(self) -> Circuit:
        calibration = self._calibration
        new_wires = itertools.count()
        wire_on: dict[int, int] = {}  # each qubit's wire, from its first gate after a reset
        wire_of_bit: dict[int, int] = {}
        found: list[Gate] = []

        def add_noise(noise: Channel | None, wires: tuple[int, ...]) -> None:
            if noise is not None:
                found.append(Gate(noise, wires))

        for own, qubits, is_needed in self._steps():
            if own.name == "reset":
                wire_on.pop(qubits[0], None)
                continue
            if own.name == "delay" and not (is_needed and qubits[0] in wire_on):
                continue
            wires = tuple(wire_on.setdefault(qubit, next(new_wires)) for qubit in qubits)
            if own.name == "delay":
                seconds = own.params[0] * (calibration.timing["dt"] or 0.0)
                add_noise(calibration.while_idle(qubits[0], seconds), wires)
            elif own.name == "measure":
                measured = next(new_wires) if is_needed else wires[0]
                if is_needed:  # routing moves a measured qubit, so a copy keeps its bit
                    found.append(Gate(gates.CNOT, (wires[0], measured)))
                add_noise(calibration.before_measuring(qubits[0]), (measured,))
                wire_of_bit[self._circuit.find_bit(own.clbits[0]).index] = measured
            else:
                found += self._ideal(own.operation, wires)
                add_noise(calibration.after_gate(own.name, qubits), wires)

        measured_first = [wire_of_bit[bit] for bit in range(len(wire_of_bit))]
        in_order = dict.fromkeys([*measured_first, *(wire for gate in found for wire in gate.wires)])
        number_of = {wire: number for number, wire in enumerate(in_order)}
        numbered = [gate._replace(wires=tuple(map(number_of.__getitem__, gate.wires))) for gate in found]
        return Circuit(len(in_order), lambda: numbered)


@functools.lru_cache(maxsize=64)
def noisy_circuit(circuit: Circuit, setting: Setting, calibration: Calibration) -> Circuit:
    """A circuit whose first wires, measured in Z, give the bits that the device would."""
    return _NoisyReader(executable_for(circuit, setting, calibration), calibration).read()


def _route_of(job: Job, setting: Setting, quantities: tuple[Any, ...], subject: str) -> Route:
    assert job.options.calibration is not None
    circuit = noisy_circuit(job.circuit, setting, job.options.calibration)
    options = job.options._replace(calibration=None)
    return choose(job._replace(circuit=circuit, quantities=quantities, options=options), subject=subject)


class _Predicted(Program):
    """Quantities that follow from the means of several settings, each of which is compiled on its own."""

    engine = "predicted"

    def __init__(self, job: Job, subject: str) -> None:
        super().__init__(job.circuit, job.quantities, job.dtype)
        self.readouts = Readouts([self.as_means(quantity) for quantity in job.quantities])
        self.routes = [_route_of(job, own.setting, own.quantities, subject) for own in self.readouts.each]

    def estimate(self, workload: Workload) -> Estimate:
        return Estimate(*map(sum, zip(*(route.estimate for route in self.routes), strict=True)))

    def prepare(self, parameters: Parameters) -> list[Tensor]:
        return [result for route in self.routes for result in route.run(parameters)]

    def means(self, state: list[Tensor], index: int) -> Tensor:
        return self.readouts.means(state, index)


@functools.lru_cache(maxsize=64)
def _readout_of_bits(wires: tuple[int, ...]) -> Readout:
    return Readout(dict.fromkeys(wires, "Z"))


def predicted_route(job: Job, subject: str) -> Route:
    """The route of a job whose options name a device's calibration."""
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
    is_asked_as_it_is = len(routes) == len(job.quantities) == 1 and isinstance(first, Expectations | Probabilities)
    if is_asked_as_it_is:
        return routes[0]
    seconds, n_bytes = sum(route.seconds for route in routes), sum(route.bytes for route in routes)
    return Route(program, program.estimate(job.workload), seconds, n_bytes)
