"""Circuits as OpenQASM 2, in the gates of the standard's own `qelib1.inc`.

PennyLane's writer numbers the qubits by first use, and writes gates, conditions and numbers that the standard lacks.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pennylane as qp
import torch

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
}
_NAMES |= {gates.S: "s", gates.S.adjoint: "sdg", gates.T: "t", gates.T.adjoint: "tdg"}
_NAMES |= {gates.RX: "rx", gates.RY: "ry", gates.RZ: "rz", gates.PHASE: "u1"}


class _ExportReader(Reader):
    """Decomposes down to the gate table."""

    def add_other(self, op: Any) -> None:
        parts = in_simpler_gates(op)
        if parts is None:
            raise ValueError(f"OpenQASM 2 cannot express {op.name}. Take it out of the circuit.")
        self.add_all(parts)


def _turns_to_measured_bases(measurements: Sequence[Any]) -> list[Any]:
    """The gates after which measuring every qubit in Z measures what the circuit asks for."""
    observables: dict[Hashable, Any] = {}
    for mp in measurements:
        if mp.obs is None:
            wanted = [qp.Z(wire) for wire in mp.wires if mp.mv is None]
        elif mp.obs.pauli_rep is None:
            wanted = [mp.obs]
        else:
            wanted = [PAULI_OBSERVABLES[pauli](wire) for word in mp.obs.pauli_rep for wire, pauli in word.items()]
        for observable in wanted:
            for wire in observable.wires:
                if not qp.equal(observables.setdefault(wire, observable), observable):
                    raise ValueError(
                        f"OpenQASM holds one circuit, but wire {wire!r} is measured as both {observables[wire]} and "
                        f"{observable}. Export each basis on its own."
                    )
    distinct = {observable.wires: observable for observable in observables.values()}
    return [gate for observable in distinct.values() for gate in observable.diagonalizing_gates()]


def _qubits(tape: Any, wires: Sequence[Hashable] | None) -> list[Hashable]:
    """The wire of each qubit."""
    if wires:
        if missing := [wire for wire in tape.wires if wire not in wires]:
            raise ValueError(f"The circuit uses the wires {missing}, which are not among the module's.")
        return list(wires)
    if all(isinstance(wire, Integral) and int(wire) >= 0 for wire in tape.wires):
        return list(range(max(tape.wires, default=0) + 1))
    return standard_order(tape)


def _number(angle: Any) -> str:
    if not math.isfinite(angle):
        raise ValueError(f"A gate's angle is {angle}, which OpenQASM cannot hold.")
    return np.format_float_positional(float(angle), trim="0")  # the standard demands a decimal point


class _Writer:
    """Writes operations as statements. Each mid-circuit measurement gets a register of one bit."""

    def __init__(self, labels: Sequence[Hashable]) -> None:
        self.qubits = {label: index for index, label in enumerate(labels)}
        self.registers: dict[Any, str] = {}

    def _numbers(self, labels: Sequence[Hashable]) -> tuple[int, ...]:
        return tuple(self.qubits.setdefault(label, len(self.qubits)) for label in labels)  # a work wire is a new one

    def _gates(self, step: Step) -> Iterator[str]:
        gate = Gate(step.kind, self._numbers(step.wires))  # type: ignore[arg-type]
        angle = step.values[0] if step.values else 1.0
        for part in [gate] if gate.kind in _NAMES else as_cnots_and_rotations(gate):
            assert isinstance(part.kind, gates.PauliGate)
            targets = ",".join(f"q[{wire}]" for wire in part.wires)
            if part.kind not in _NAMES:  # a rotation about Z, by a multiple of the angle
                yield f"rz({_number(part.kind.terms[0][1] * angle)}) {targets};"
            elif part.kind.takes_angle:
                yield f"{_NAMES[part.kind]}({_number(angle)}) {targets};"
            else:
                yield f"{_NAMES[part.kind]} {targets};"

    def statements(self, op: Any) -> list[str]:
        if isinstance(op, qp.ops.MidMeasure):
            if op.postselect is not None:
                raise ValueError("OpenQASM 2 cannot express postselection. Measure, and drop the shots afterwards.")
            (qubit,) = self._numbers(op.wires)
            self.registers[op] = f"m{len(self.registers)}"
            measure = f"measure q[{qubit}] -> {self.registers[op]}[0];"
            return [measure, f"reset q[{qubit}];"] if op.reset else [measure]
        if isinstance(op, qp.ops.Conditional):
            measurement, *others = op.meas_val.measurements
            if others:
                raise ValueError(
                    "A condition in OpenQASM 2 can test one measurement only. Apply qp.defer_measurements to the QNode."
                )
            outcomes = [bit for (bit,), holds in op.meas_val.branches.items() if holds]
            register = self.registers[measurement]
            return [f"if({register}=={bit}) {statement}" for bit in outcomes for statement in self.statements(op.base)]
        return [statement for step in _ExportReader().add_all([op]).steps for statement in self._gates(step)]


def to_qasm(make_tape: Callable[[], Any], wires: Sequence[Hashable] | None) -> str:
    """A tape as OpenQASM 2 that measures `wires`, in that order, in the circuit's bases."""
    with unrecorded(), torch.no_grad():
        tape = make_tape()
        if tape.batch_size is not None:
            raise ValueError(f"OpenQASM holds one circuit, but this is a batch of {tape.batch_size}. Pass one row.")
        values = [in_double(value) for value in qp.math.unwrap(tape.get_parameters(trainable_only=False))]
        tape = tape.bind_new_parameters(values, range(len(values)))
        (tape,), _ = qp.devices.preprocess.device_resolve_dynamic_wires(tape, wires and qp.wires.Wires(wires))
        operations = [*tape.operations, *_turns_to_measured_bases(tape.measurements)]
        writer = _Writer(_qubits(tape, wires))
        body = [statement for op in operations for statement in writer.statements(op)]
    count = len(writer.qubits)
    header = ["OPENQASM 2.0;", 'include "qelib1.inc";', f"qreg q[{count}];", f"creg c[{count}];"]
    header += [f"creg {register}[1];" for register in writer.registers.values()]
    return "\n".join([*header, *body, *(f"measure q[{index}] -> c[{index}];" for index in range(count))]) + "\n"
