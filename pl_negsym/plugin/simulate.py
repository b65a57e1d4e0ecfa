"""Running one tape: on the template's engine, as a star, as a chain or, if it is narrow, on a full state."""

import dataclasses
from collections.abc import Callable
from typing import Any

import pennylane as qp
import torch
from pennylane.exceptions import DeviceError
from torch import Tensor

from pl_negsym.engines import star
from pl_negsym.engines.limits import memory_limit
from pl_negsym.engines.plan import Circuit
from pl_negsym.plugin import gates, measuring
from pl_negsym.plugin.chains import Chain
from pl_negsym.plugin.full_state import GATE_OVERHEAD, FullState
from pl_negsym.plugin.gates import Unsupported
from pl_negsym.plugin.measuring import Engine
from pl_negsym.plugin.star_circuit import StarCircuit
from pl_negsym.plugin.stars import read_star


def _template(tape: Any, device: torch.device) -> list[Tensor] | None:
    """A lone `StarCircuit`, measured in Paulis of one qubit each, on the QNN's own engine."""
    if len(tape.operations) != 1 or type(op := tape.operations[0]) is not StarCircuit or tape.shots:
        return None
    sites = {wire: site for site, wire in enumerate(op.wires)}
    for mp in tape.measurements:
        plain = type(mp) is qp.measurements.ExpectationMP and type(mp.obs) in (qp.X, qp.Y, qp.Z)
        if not plain or mp.wires[0] not in sites:
            return None
    x, weights, *bias = (gates.as_tensor(value).to(device, torch.float64) for value in op.data)
    if weights.ndim > 2 or (bias and bias[0].ndim):
        return None
    layers, noise = op.hyperparameters["layers"], op.hyperparameters["noise"]
    noise = noise and dataclasses.replace(noise, readout=0.0)  # readout error is no part of the template
    x, weights, offset = torch.atleast_2d(x), weights[None], bias[0][None] if bias else None
    wanted = [(mp.obs.name[-1], sites[mp.wires[0]]) for mp in tape.measurements]
    values, bits = {}, star.are_bits(x)
    for pauli, on_data in {(pauli, site > 0) for pauli, site in wanted}:
        circuit = Circuit(layers, pauli, bool(bias), noise)
        if on_data:
            values[pauli, True] = star.features(circuit, x, weights, pauli, bits)[:, 0].unbind(1)
        else:
            values[pauli, False] = star.expectation(circuit, x, weights, offset, bits).unbind(1)
    return [values[pauli, site > 0][max(site - 1, 0)] for pauli, site in wanted]


def _best_engine(tape: Any, rows: int) -> Engine:
    measuring.check(tape.measurements, sampled=bool(tape.shots))
    ops, wires = list(gates.elementary(tape.operations)), tape.wires.labels
    if not wires:
        raise Unsupported("the circuit has no wires")
    engines, reasons = [], []
    readers: list[Callable[..., Engine]] = [read_star, Chain]
    for read in readers:
        try:
            engines.append(read(ops, wires))
        except Unsupported as reason:
            reasons.append(str(reason))
        if engines and engines[0].work(rows) < GATE_OVERHEAD * len(wires):
            break
    if not engines:
        raise Unsupported("; and ".join(reasons))
    return min(engines, key=lambda engine: engine.work(rows))


def simulate(tape: Any, max_state_wires: int, postselect_mode: str | None = None) -> Any:
    """The tape's results, in PennyLane's layout: float64 tensors if it holds any tensor, else NumPy."""
    tensors = [value for op in [*tape.operations, *tape.observables] for value in getattr(op, "data", ())]
    tensors = [value for value in tensors if isinstance(value, Tensor)]
    device = next((tensor.device for tensor in tensors if not tensor.is_cpu), torch.device("cpu"))
    batch = gates.batch_size(tape.operations)
    rows = torch.arange(1 if batch is None else batch, device=device)

    def pack(results: list[Any]) -> Any:
        if not tensors:
            results = [value.numpy() if isinstance(value, Tensor) else value for value in results]
        results = results if batch is not None else [value[0] for value in results]
        return results[0] if len(results) == 1 else tuple(results)

    if (results := _template(tape, device)) is not None:
        return pack(results)
    full = FullState(tape, max_state_wires)
    try:
        engine = _best_engine(tape, len(rows))
    except Unsupported as reason:
        if full.available:
            return full.run("torch" if tensors else "numpy", postselect_mode)
        raise DeviceError(
            f"This circuit is not supported on negsym.qubit at {len(tape.wires)} wires: {reason}. "
            f"Use {'default.mixed' if full.mixed else 'lightning.qubit, or default.tensor for a wide circuit'}."
        ) from None
    if full.available and (full.work(len(rows)) < engine.work(len(rows)) or engine.memory(1) > memory_limit()):
        return full.run("torch" if tensors else "numpy", postselect_mode)
    if not tape.shots:
        return pack(measuring.exact(engine, tape.measurements, tape.wires, rows))
    entries = [pack(entry) for entry in measuring.sampled(engine, tape.measurements, tape.wires, rows, tape.shots)]
    return tuple(entries) if tape.shots.has_partitioned_shots else entries[0]
