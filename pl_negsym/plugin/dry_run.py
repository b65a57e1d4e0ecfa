"""Stand-ins for a backend, which note what it would be sent and run nothing."""

import pennylane as qp

from pl_negsym.hardware.jobs import Pub, Rehearsal, Service
from pl_negsym.hardware.usage import Usage
from pl_negsym.plugin.backend import Backend
from pl_negsym.plugin.options import DiffMethod
from pl_negsym.plugin.qiskit_device import QiskitDevice

# null.qubit claims to backpropagate, but its results have no gradient. So "best" counts what a device would need, and
# "backprop" is counted as the other method that runs each circuit once.
_STAND_IN_METHODS: dict[DiffMethod, DiffMethod] = {"best": "parameter-shift", "backprop": "adjoint"}


class CountedTapes:
    """A stand-in for a PennyLane device.

    Gates are counted as PennyLane hands them over, before any compiling that the real device would do.

    Attributes:
        backend: What to run on in the real one's place.
    """

    def __init__(self, real: Backend) -> None:
        device = qp.device("null.qubit")
        self._tracker = qp.Tracker(device)
        self._tracker.active = True
        self._sends_one_by_one = real.name == "qiskit.remote"
        diff_method = real.diff_method
        if not real.shots:
            diff_method = _STAND_IN_METHODS.get(diff_method, diff_method)
        self.backend = real.replace(device, shots=real.shots, noise=None, diff_method=diff_method)

    @property
    def usage(self) -> Usage:
        """What the real device would have been sent so far."""
        totals = self._tracker.totals
        resources = self._tracker.history.get("resources", [])
        circuits = totals.get("executions", 0)
        return Usage(
            circuits=circuits,
            shots=totals.get("shots", 0),
            jobs=circuits if self._sends_one_by_one else totals.get("batches", 0),
            qubits=max((circuit.num_allocs for circuit in resources), default=0),
            two_qubit_gates=max((circuit.gate_sizes.get(2, 0) for circuit in resources), default=0),
            depth=max((circuit.depth for circuit in resources), default=0),
        )


class CountedJobs:
    """A stand-in for a Qiskit backend. Given any other backend, it compiles for no device in particular.

    Attributes:
        backend: What to run on in the real one's place.
    """

    def __init__(self, real: Backend) -> None:
        if real.is_remote:
            self._rehearsal = Rehearsal(real.open_device(seed=0).service)
            self.backend = real.replace(QiskitDevice(self._rehearsal))
        else:
            self._rehearsal = Rehearsal(Service(None))
            self.backend = Backend(QiskitDevice(self._rehearsal), real.wires, shots=1)

    @property
    def usage(self) -> Usage:
        """What the real device would have been sent so far."""
        return self._rehearsal.usage

    @property
    def pubs(self) -> list[Pub]:
        """The Qiskit circuits so far, each with the values of its parameters."""
        return self._rehearsal.pubs


def stand_in_for(real: Backend) -> CountedTapes | CountedJobs:
    """A stand-in that counts what would be sent to this backend."""
    return CountedJobs(real) if real.is_remote else CountedTapes(real)
