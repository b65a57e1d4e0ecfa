"""Stand-ins for a backend, which note what it would be sent and run nothing."""

import pennylane as qp

from pl_negsym.hardware.jobs import Pub, Rehearsal, Service
from pl_negsym.hardware.usage import Usage
from pl_negsym.plugin.backend import Backend
from pl_negsym.plugin.remote import QiskitDevice


class CountedTapes:
    """For a PennyLane device. Its gates are counted as PennyLane hands them over, before any compiling of its own.

    Attributes:
        backend: What to run on in the real one's place.
    """

    def __init__(self, real: Backend) -> None:
        device = qp.device("null.qubit")
        self._tracker = qp.Tracker(device)
        self._tracker.active = True
        self._sends_one_by_one = real.name == "qiskit.remote"
        self.backend = real.replace(device, shots=real.shots, noise=None)

    @property
    def usage(self) -> Usage:
        totals = self._tracker.totals
        each = self._tracker.history.get("resources", [])
        circuits = totals.get("executions", 0)
        return Usage(
            circuits=circuits,
            shots=totals.get("shots", 0),
            jobs=circuits if self._sends_one_by_one else totals.get("batches", 0),
            qubits=max((own.num_allocs for own in each), default=0),
            two_qubit_gates=max((own.gate_sizes.get(2, 0) for own in each), default=0),
            depth=max((own.depth for own in each), default=0),
        )


class CountedJobs:
    """For a Qiskit backend or, if the real one is none, for no device in particular.

    Attributes:
        backend: What to run on in the real one's place.
    """

    def __init__(self, real: Backend) -> None:
        self._rehearsal = Rehearsal(real.opened(seed=0).service if real.is_remote else Service(None))
        device = QiskitDevice(self._rehearsal)
        self.backend = real.replace(device) if real.is_remote else Backend(device, real.wires, shots=1)

    @property
    def usage(self) -> Usage:
        return self._rehearsal.usage

    @property
    def pubs(self) -> list[Pub]:
        return self._rehearsal.pubs


def stand_in_for(real: Backend) -> CountedTapes | CountedJobs:
    return CountedJobs(real) if real.is_remote else CountedTapes(real)
