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

from pl_negsym.plugin.gates import in_double
from pl_negsym.plugin.queuing import unrecorded
from pl_negsym.plugin.transforms import standard_order

_NAMES = (
    {qp.X: "x", qp.Y: "y", qp.Z: "z", qp.H: "h", qp.S: "s", qp.T: "t"}
    | {qp.RX: "rx", qp.RY: "ry", qp.RZ: "rz", qp.PhaseShift: "u1", qp.U1: "u1", qp.U2: "u2", qp.U3: "u3"}
    | {qp.CNOT: "cx", qp.CZ: "cz", qp.Toffoli: "ccx"}
)
_TURNS = {"X": qp.X, "Y": qp.Y, "Z": qp.Z}


def _standard_gates(op: Any) -> Iterator[Any]:
    """`op`, up to a global phase, as gates that have a name, mid-circuit measurements and conditions on those."""
    if type(op) in _NAMES or isinstance(op, qp.ops.MidMeasure):
        yield op
    elif isinstance(op, qp.ops.Conditional):
        yield from (qp.ops.Conditional(op.meas_val, gate) for gate in _standard_gates(op.base))
    elif isinstance(op, qp.GlobalPhase | qp.Identity):
        return
    elif op.has_decomposition:
        for part in op.decomposition():
            yield from _standard_gates(part)
    elif op.has_matrix and not isinstance(op, qp.Projector | qp.QubitUnitary):
        yield from _standard_gates(qp.QubitUnitary(op.matrix(), op.wires, unitary_check=True))
    else:
        raise ValueError(f"OpenQASM 2 cannot express {op.name}. Take it out of the circuit.")


def _turns_to_measured_bases(measurements: Sequence[Any]) -> list[Any]:
    """The gates after which measuring every qubit in Z measures what the circuit asks for."""
    observables: dict[Hashable, Any] = {}
    for mp in measurements:
        if mp.obs is None:
            wanted = [qp.Z(wire) for wire in mp.wires if mp.mv is None]
        elif mp.obs.pauli_rep is None:
            wanted = [mp.obs]
        else:
            wanted = [_TURNS[pauli](wire) for word in mp.obs.pauli_rep for wire, pauli in word.items()]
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


def _statements(op: Any, qubits: dict[Hashable, int], registers: dict[Any, str]) -> list[str]:
    """One of `_standard_gates` as text. Each mid-circuit measurement has a register of one bit."""
    targets = ",".join(f"q[{qubits[wire]}]" for wire in op.wires)
    if isinstance(op, qp.ops.MidMeasure):
        if op.postselect is not None:
            raise ValueError("OpenQASM 2 cannot express postselection. Measure, and drop the shots afterwards.")
        measure = f"measure {targets} -> {registers[op]}[0];"
        return [measure, f"reset {targets};"] if op.reset else [measure]
    if isinstance(op, qp.ops.Conditional):
        measurement, *others = op.meas_val.measurements
        if others:
            raise ValueError(
                "A condition in OpenQASM 2 can test one measurement only. Apply qp.defer_measurements to the QNode."
            )
        outcomes = [bit for (bit,), holds in op.meas_val.branches.items() if holds]
        (gate,) = _statements(op.base, qubits, registers)
        return [f"if({registers[measurement]}=={bit}) {gate}" for bit in outcomes]
    angles = f"({','.join(map(_number, op.data))})" if op.data else ""
    return [f"{_NAMES[type(op)]}{angles} {targets};"]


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
        gates = [gate for op in operations for gate in _standard_gates(op)]
        labels = _qubits(tape, wires)
        labels = list(dict.fromkeys([*labels, *qp.tape.QuantumScript(gates).wires]))  # with any work wires
    qubits = {wire: index for index, wire in enumerate(labels)}
    measured_midway = [gate for gate in gates if isinstance(gate, qp.ops.MidMeasure)]
    registers = {measurement: f"m{index}" for index, measurement in enumerate(measured_midway)}
    lines = ["OPENQASM 2.0;", 'include "qelib1.inc";', f"qreg q[{len(qubits)}];", f"creg c[{len(qubits)}];"]
    lines += [f"creg {register}[1];" for register in registers.values()]
    lines += [statement for gate in gates for statement in _statements(gate, qubits, registers)]
    lines += [f"measure q[{index}] -> c[{index}];" for index in qubits.values()]
    return "\n".join(lines) + "\n"
