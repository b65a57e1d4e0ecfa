"""Circuits as OpenQASM."""

from collections.abc import Hashable, Sequence
from typing import Any

import pennylane as qp
import torch

from pl_negsym.plugin.backend import expand_templates


def to_qasm(qnode: Any, wires: Sequence[Hashable] | None, /, *args: Any, **kwargs: Any) -> str:
    """`qnode(*args, **kwargs)` as OpenQASM 2 that measures `wires`, in that order, in the circuit's bases."""
    with torch.no_grad():
        tape = qp.workflow.construct_tape(qnode, level="user")(*args, **kwargs)
    if tape.batch_size is not None:
        raise ValueError(f"OpenQASM holds one circuit, but this is a batch of {tape.batch_size}. Pass one row.")
    values = [
        value.detach().cpu().double().numpy() if torch.is_tensor(value) else value
        for value in tape.get_parameters(False)
    ]
    tape = tape.bind_new_parameters(values, range(len(values)))
    for transform in (expand_templates, qp.transforms.diagonalize_measurements):
        (tape,), _ = transform(tape)
    # Without both arguments PennyLane numbers the qubits by first use, or measures the wrong ones.
    return qp.to_openqasm(tape, wires=qp.wires.Wires(wires or tape.wires), measure_all=True)
