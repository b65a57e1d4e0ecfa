"""PennyLane's own simulators, for circuits of any shape that are narrow enough."""

from dataclasses import replace
from typing import Any

import pennylane as qp
import torch

from pl_negsym.engines.limits import require_memory
from pl_negsym.plugin.derivatives import DoublePrecision, probs_from_density_matrix
from pl_negsym.plugin.gates import is_channel
from pl_negsym.randomness import draw_seed

GATE_OVERHEAD = 5000  # default.qubit's cost of a gate, in amplitudes


class FullState:
    """A tape on a state vector or, with noise, on a density matrix, which counts as twice the wires."""

    def __init__(self, tape: Any, max_wires: int) -> None:
        self.tape = tape
        self.mixed = any(
            is_channel(op) or getattr(op.hyperparameters.get("noise"), "has_channels", False) for op in tape.operations
        )
        self.qubits = len(tape.wires) * (2 if self.mixed else 1)
        self.available = self.qubits <= max_wires

    def work(self, rows: int) -> int:
        """Roughly, the numbers that evaluating it touches."""
        return sum(len(op.wires) for op in self.tape.operations) * (GATE_OVERHEAD + rows * 2**self.qubits)

    def run(self, interface: str, postselect_mode: str | None = None) -> Any:
        """The results, computed in the interface's own arrays so that it can backpropagate."""
        seed = draw_seed() if self.tape.shots else 0
        simulator = qp.device("default.mixed" if self.mixed else "default.qubit", seed=seed)
        backprop = interface != "numpy"
        mcm_config = qp.devices.MCMConfig("deferred", postselect_mode)
        config = qp.devices.ExecutionConfig(interface=interface, mcm_config=mcm_config)
        config = simulator.setup_execution_config(config, self.tape)
        config = replace(config, gradient_method="backprop" if backprop else None)
        steps = simulator.preprocess_transforms(config)
        if self.mixed and interface == "torch" and not self.tape.shots:
            steps.insert(0, probs_from_density_matrix)
        tapes, finish = steps([self.tape])
        kept = 2 * len(tapes[0].operations) if backprop and torch.is_grad_enabled() else 0
        require_memory(
            16 * 2**self.qubits * (self.tape.batch_size or 1) * (5 + kept),
            f"The full state of this circuit on {len(self.tape.wires)} wires",
            "Send fewer rows at once, or use lightning.qubit.",
        )
        with DoublePrecision():
            return finish(simulator.execute(tapes, config))[0]
