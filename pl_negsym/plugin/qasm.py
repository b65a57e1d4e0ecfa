"""Circuits as OpenQASM 2, in the gates of the standard's own `qelib1.inc`.

PennyLane's writer numbers the qubits by first use, and writes gates, conditions and numbers that the standard lacks.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from numbers import Integral

import numpy as np
import pennylane as qp
import torch
from pennylane.measurements import MeasurementProcess
from pennylane.operation import Operator
from pennylane.tape import QuantumScript

from pl_negsym.circuit import Gate, gates
from pl_negsym.circuit.structure import as_cnots_and_rotations
from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.reader import Reader, Step, in_simpler_gates
from pl_negsym.plugin.star_circuit import PAULI_OBSERVABLES
from pl_negsym.plugin.transforms import in_double, standard_order

_NAMES = {
    gates.X: "x",
    gates.Y: "y",
    gates.Z: "z",
    gates.H: "h",
    gates.CNOT: "cx",
    gates.CZ: "cz",
    gates.TOFFOLI: "ccx",
    gates.S: "s",
    gates.S.adjoint: "sdg",
    gates.T: "t",
    gates.T.adjoint: "tdg",
    gates.RX: "rx",
    gates.RY: "ry",
    gates.RZ: "rz",
    gates.PHASE: "u1",
}


class _ExportReader(Reader):
    """Decomposes down to the gate table."""

    def add_other(self, op: Operator) -> None:
        parts = in_simpler_gates(op)
        if parts is None:
            raise ValueError(f"OpenQASM 2 cannot express {op.name}. Take it out of the circuit.")
        self.add_all(parts)


def _measured_observables(mp: MeasurementProcess) -> list[Operator]:
    """The observables in whose bases a measurement reads its wires."""
    if mp.obs is None:
        return [qp.Z(wire) for wire in mp.wires if mp.mv is None]
    if mp.obs.pauli_rep is None:
        return [mp.obs]
    return [PAULI_OBSERVABLES[pauli](wire) for word in mp.obs.pauli_rep for wire, pauli in word.items()]


def _basis_changes(measurements: Sequence[MeasurementProcess]) -> list[Operator]:
    """The gates after which measuring every qubit in Z measures what the circuit asks for."""
    observables: dict[Hashable, Operator] = {}
    for mp in measurements:
        for observable in _measured_observables(mp):
            for wire in observable.wires:
                if not qp.equal(observables.setdefault(wire, observable), observable):
                    raise ValueError(
                        f"OpenQASM holds one circuit, but wire {wire!r} is measured as both {observables[wire]} and "
                        f"{observable}. Export each basis on its own."
                    )
    distinct = {observable.wires: observable for observable in observables.values()}
    return [gate for observable in distinct.values() for gate in observable.diagonalizing_gates()]


def _qubits(tape: QuantumScript, wires: Sequence[Hashable] | None) -> list[Hashable]:
    """The label of the wire that each qubit of the register stands for."""
    if wires:
        if missing := [wire for wire in tape.wires if wire not in wires]:
            raise ValueError(f"The circuit uses the wires {missing}, which are not among the module's.")
        return list(wires)
    if all(isinstance(wire, Integral) and int(wire) >= 0 for wire in tape.wires):
        return list(range(max(tape.wires, default=0) + 1))
    return standard_order(tape)


def _number(angle: float) -> str:
    if not math.isfinite(angle):
        raise ValueError(f"A gate's angle is {angle}, which OpenQASM cannot hold.")
    return np.format_float_positional(float(angle), trim="0")  # the standard demands a decimal point


class _Writer:
    """Writes operations as statements. Each mid-circuit measurement gets a register of one bit."""

    def __init__(self, labels: Sequence[Hashable]) -> None:
        self.qubits = {label: index for index, label in enumerate(labels)}
        self.registers: dict[qp.ops.MidMeasure, str] = {}

    def _qubits_of(self, labels: Sequence[Hashable]) -> tuple[int, ...]:
        """The qubits of these wires. A work wire that a decomposition brings in gets a new one."""
        return tuple(self.qubits.setdefault(label, len(self.qubits)) for label in labels)

    def _gate_statements(self, step: Step) -> Iterator[str]:
        assert isinstance(step.kind, gates.PauliGate)
        gate = Gate(step.kind, self._qubits_of(step.wires))
        angle = step.values[0] if step.values else 1.0  # a fixed gate's coefficients are its angles
        parts = [gate] if gate.kind in _NAMES else as_cnots_and_rotations(gate)
        for part in parts:
            assert isinstance(part.kind, gates.PauliGate)
            targets = ",".join(f"q[{wire}]" for wire in part.wires)
            if part.kind not in _NAMES:  # a rotation about Z, by a multiple of the angle
                _, coefficient = part.kind.terms[0]
                yield f"rz({_number(coefficient * angle)}) {targets};"
            elif part.kind.takes_angle:
                yield f"{_NAMES[part.kind]}({_number(angle)}) {targets};"
            else:
                yield f"{_NAMES[part.kind]} {targets};"

    def _measurement_statements(self, op: qp.ops.MidMeasure) -> list[str]:
        if op.postselect is not None:
            raise ValueError("OpenQASM 2 cannot express postselection. Measure, and drop the shots afterwards.")
        (qubit,) = self._qubits_of(op.wires)
        self.registers[op] = f"m{len(self.registers)}"
        statements = [f"measure q[{qubit}] -> {self.registers[op]}[0];"]
        if op.reset:
            statements.append(f"reset q[{qubit}];")
        return statements

    def _conditional_statements(self, op: qp.ops.Conditional) -> list[str]:
        measurement, *others = op.meas_val.measurements
        if others:
            raise ValueError(
                "A condition in OpenQASM 2 can test one measurement only. Apply qp.defer_measurements to the QNode."
            )
        outcomes = [bit for (bit,), holds in op.meas_val.branches.items() if holds]
        register = self.registers[measurement]
        return [f"if({register}=={bit}) {statement}" for bit in outcomes for statement in self.statements(op.base)]

    def statements(self, op: Operator) -> list[str]:
        """The lines of OpenQASM for one operation."""
        if isinstance(op, qp.ops.MidMeasure):
            return self._measurement_statements(op)
        if isinstance(op, qp.ops.Conditional):
            return self._conditional_statements(op)
        steps = _ExportReader().add_all([op]).steps
        return [statement for step in steps for statement in self._gate_statements(step)]


def to_qasm(make_tape: Callable[[], QuantumScript], wires: Sequence[Hashable] | None) -> str:
    """Write a circuit as OpenQASM 2 that ends by measuring every qubit, in the basis that the circuit asks for.

    Args:
        make_tape: Gives the circuit. It is called without gradients, and outside any other circuit.
        wires: The wire of each qubit, or `None` for PennyLane's own order.
    """
    with unrecorded(), torch.no_grad():
        tape = make_tape()
        if tape.batch_size is not None:
            raise ValueError(f"OpenQASM holds one circuit, but this is a batch of {tape.batch_size}. Pass one row.")
        values = [in_double(value) for value in qp.math.unwrap(tape.get_parameters(trainable_only=False))]
        tape = tape.bind_new_parameters(values, range(len(values)))
        device_wires = qp.wires.Wires(wires) if wires else None
        (tape,), _ = qp.devices.preprocess.device_resolve_dynamic_wires(tape, device_wires)
        operations = [*tape.operations, *_basis_changes(tape.measurements)]
        writer = _Writer(_qubits(tape, wires))
        body = [statement for op in operations for statement in writer.statements(op)]
    n_qubits = len(writer.qubits)
    header = ["OPENQASM 2.0;", 'include "qelib1.inc";', f"qreg q[{n_qubits}];", f"creg c[{n_qubits}];"]
    header += [f"creg {register}[1];" for register in writer.registers.values()]
    measurements = [f"measure q[{qubit}] -> c[{qubit}];" for qubit in range(n_qubits)]
    return "\n".join([*header, *body, *measurements]) + "\n"
