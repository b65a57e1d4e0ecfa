"""Sending circuits to a Qiskit backend, in as few jobs as its service allows.

A call is a list of `Request`s. They are cut into `Piece`s that fill one job after another, and the pieces of a job that
share a circuit go to Qiskit as one `Pub` ("primitive unified bloc").
"""

import contextlib
import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from pl_negsym.circuit.calibration import Calibration, read_calibration
from pl_negsym.engines.limits import SizeError, require_memory
from pl_negsym.hardware.executable import Executable, import_qiskit
from pl_negsym.hardware.usage import Usage, total
from pl_negsym.randomness import draw_seed

if TYPE_CHECKING:
    from qiskit import QuantumCircuit
    from qiskit.primitives import BasePrimitiveJob, BaseSamplerV2, PrimitiveResult
    from qiskit.providers import BackendV2

# Turns the bits (sets, shots, bits) of some sets of angles into what is wanted of each set.
Statistic = Callable[[NDArray[np.bool_]], NDArray]

# IBM's limits on a job, from the guides "Job limits" and "Maximum execution time".
MOST_SHOTS = 10_000_000
MOST_INSTRUCTIONS = 26_800_000  # of its control system, on one qubit
MOST_SECONDS = 3 * 3600
_INSTRUCTIONS = {"rz": 1, "delay": 1, "sx": 2, "x": 2, "measure": 10, "reset": 17}  # for each operation
_OTHER_INSTRUCTIONS = 5  # for any other gate, as for its two-qubit ones
_INITIAL_INSTRUCTIONS = 50  # for each circuit

_BYTES_FOR_EACH_BIT = 4  # while a job's bits are unpacked and turned into estimates
_BYTES_FOR_EACH_ANGLE = 8  # float64
_ROUNDING = 1e-9  # of shares of a limit; it must not cut a job that is exactly full


class JobError(RuntimeError):
    """A job has failed, or its results could not be fetched. Repeating the call sends only what is still missing.

    Attributes:
        job_id: Its name at the service, or `None` if the service did not take it.
        finished: The Qiskit results of the call's earlier jobs.
    """

    def __init__(self, message: str, job_id: str | None = None, finished: Sequence["PrimitiveResult"] = ()) -> None:
        super().__init__(message)
        self.job_id = job_id
        self.finished = list(finished)


class Request(NamedTuple):
    """One executable, to be run at `size` sets of angles.

    Attributes:
        angles: Gives some of those sets (sets, parameters), by their numbers. A gradient's would not all fit in memory.
        statistic: Turns bits (sets, shots, bits) into what is wanted of each set.
    """

    executable: Executable
    shots: int
    size: int
    angles: Callable[[range], NDArray]
    statistic: Statistic


class Piece(NamedTuple):
    """The part of a request that goes in one job.

    Attributes:
        number: The index of the request among those of the call.
        sets: Which of its sets of angles.
    """

    number: int
    request: Request
    sets: range


class Pub(NamedTuple):
    """A parametrised circuit with values for its parameters, as Qiskit's `SamplerV2` takes it.

    Attributes:
        circuit: The Qiskit circuit.
        values: An array (sets, parameters), whose columns are in the order of `circuit.parameters`.
    """

    circuit: "QuantumCircuit"
    values: NDArray


def _n_circuits(pieces: Sequence[Piece]) -> int:
    return sum(len(piece.sets) for piece in pieces)


def _grouped_by_pub(pieces: Sequence[Piece]) -> list[list[Piece]]:
    """The pieces in groups that have the same circuit and shots, and so can share a `Pub`."""
    groups: dict[tuple[Executable, int], list[Piece]] = {}
    for piece in pieces:
        key = (piece.request.executable, piece.request.shots)
        groups.setdefault(key, []).append(piece)
    return list(groups.values())


def _pub(group: Sequence[Piece]) -> Pub:
    request = group[0].request
    circuit = request.executable.circuit
    count = _n_circuits(group)
    angle_bytes = _BYTES_FOR_EACH_ANGLE * circuit.num_parameters
    result_bytes = _BYTES_FOR_EACH_BIT * request.shots * circuit.num_clbits
    require_memory(
        count * (angle_bytes + result_bytes), f"A job of {count:,} circuits", "Send fewer rows or shots at once."
    )
    return Pub(circuit, np.concatenate([piece.request.angles(piece.sets) for piece in group]))


def _control_instructions(executable: Executable) -> int:
    """How many instructions of IBM's control system one circuit takes, on its busiest qubit."""
    on_each_qubit = [
        sum(count * _INSTRUCTIONS.get(name, _OTHER_INSTRUCTIONS) for name, count in counts.items())
        for counts in executable.operations_on.values()
    ]
    return _INITIAL_INSTRUCTIONS + max(on_each_qubit)


def _has_base_class(value: object, name: str, package: str = "") -> bool:
    """`isinstance` by the name of a class, so that its package need not be imported or even installed."""
    return any(cls.__name__ == name and cls.__module__.startswith(package) for cls in type(value).__mro__)


def is_qiskit_backend(device: object) -> bool:
    """Whether this is a Qiskit backend, real or simulated."""
    return _has_base_class(device, "BackendV2", package="qiskit.")


def is_ibm_service(backend: object) -> bool:
    """Whether this is one of IBM's real devices."""
    return _has_base_class(backend, "IBMBackend")


class Service:
    """Runs requests on a Qiskit backend, and keeps the jobs of a call that fails so that they are not paid for twice.

    Args:
        backend: The Qiskit backend, or `None` for a rehearsal on no device in particular.

    Attributes:
        device: What circuits are compiled for: the backend's calibration as it was at the start, or else the backend.
    """

    def __init__(self, backend: "BackendV2 | None") -> None:
        self.backend: BackendV2 = backend
        self.device: Calibration | BackendV2 | None = backend
        if backend is not None:
            with contextlib.suppress(ValueError):
                self.device = read_calibration(backend)
        configuration = backend.configuration() if backend is not None and hasattr(backend, "configuration") else None
        self._seconds_between_shots = getattr(configuration, "default_rep_delay", None) or 0.0
        self._unclaimed: dict[Hashable, _Sent] = {}  # jobs of calls that did not end, by what they hold

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_unclaimed": {}}

    def _device_seconds(self, executable: Executable, shots: int) -> float:
        return shots * ((executable.duration or 0.0) + self._seconds_between_shots)

    def _shares_of_limits(self, request: Request) -> NDArray:
        """The share that one set of angles takes of each limit on a job: shots, instructions, time and circuits."""
        instructions = _control_instructions(request.executable)
        seconds = self._device_seconds(request.executable, request.shots)
        most_circuits = getattr(self.backend, "max_circuits", None) or np.inf
        return np.array(
            [request.shots / MOST_SHOTS, instructions / MOST_INSTRUCTIONS, seconds / MOST_SECONDS, 1 / most_circuits]
        )

    def jobs_for(self, requests: Sequence[Request]) -> list[list[Piece]]:
        """Pack the requests into jobs, in order. A request is cut only where a job is full."""
        jobs: list[list[Piece]] = [[]]
        whole = np.full(4, 1 + _ROUNDING)
        room = whole  # the share of each limit that is left in the last job
        for number, request in enumerate(requests):
            shares = self._shares_of_limits(request)
            if (shares > whole).any():
                raise ValueError(
                    f"One circuit of {request.shots:,} shots is past the limits on a job: {MOST_SHOTS:,} shots, "
                    f"{MOST_INSTRUCTIONS:,} instructions on a qubit and {MOST_SECONDS // 3600} hours. Take fewer shots."
                )
            is_limited = shares > 0
            done = 0
            while done < request.size:
                sets_that_fit = int((room[is_limited] / shares[is_limited]).min())
                count = min(request.size - done, sets_that_fit)
                if count:
                    jobs[-1].append(Piece(number, request, range(done, done + count)))
                    room = room - count * shares
                    done += count
                else:
                    jobs.append([])
                    room = whole
        return [job for job in jobs if job]

    def usage_of(self, job: Sequence[Piece]) -> Usage:
        """What one job takes of the device."""
        parts = [Usage(jobs=1, duration=0.0)]  # the job itself, which takes no time
        for piece in job:
            executable = piece.request.executable
            shots = len(piece.sets) * piece.request.shots
            usage = Usage(
                circuits=len(piece.sets),
                shots=shots,
                qubits=len(executable.operations_on),
                two_qubit_gates=executable.circuit.num_nonlocal_gates(),
                depth=executable.depth,
                duration=executable.duration,
                device_seconds=self._device_seconds(executable, shots),
            )
            parts.append(usage)
        return total(parts)

    def _sampler(self, job: Sequence[Piece]) -> "BaseSamplerV2":
        if is_ibm_service(self.backend):
            # These are off unless asked for, but a default can change, and each would alter what is run and billed.
            no_mitigation = {
                "dynamical_decoupling": {"enable": False},
                "twirling": {"enable_gates": False, "enable_measure": False},
            }
            return import_qiskit("qiskit_ibm_runtime").SamplerV2(self.backend, no_mitigation)
        # IBM's sampler would copy a fake device, and build its noise model anew, for each job.
        options: dict[str, object] = {"seed_simulator": self._seed()}
        if self._fake_would_refuse(job):
            noise_model = import_qiskit("qiskit_aer.noise").NoiseModel.from_backend(self.backend)
            options["run_options"] = {"noise_model": noise_model}
        return import_qiskit("qiskit.primitives").BackendSamplerV2(backend=self.backend, options=options)

    def _fake_would_refuse(self, job: Sequence[Piece]) -> bool:
        """IBM's fakes raise where a qubit with an impossible T2 waits. Aer's own model of them shortens that T2."""
        if not _has_base_class(self.backend, "FakeBackendV2"):
            return False
        used = {qubit for piece in job for qubit in piece.request.executable.operations_on}
        return isinstance(self.device, Calibration) and any(self.device.qubits[qubit].is_impossible for qubit in used)

    def _seed(self) -> int:
        """A simulator follows `torch.manual_seed`, unless it has a seed of its own."""
        seed = getattr(self.backend.options, "seed_simulator", None)
        return draw_seed() if seed is None else seed

    def _send(self, job: Sequence[Piece], number: int) -> "_Sent":
        """Send a job, unless a call that did not end has sent the same one."""
        pubs = [(*_pub(group), group[0].request.shots) for group in _grouped_by_pub(job)]
        contents = [(id(circuit), hashlib.sha256(values.tobytes()).digest(), shots) for circuit, values, shots in pubs]
        key = (number, *contents)
        if key in self._unclaimed:
            return self._unclaimed.pop(key)
        circuits = [circuit for circuit, _, _ in pubs]
        return _Sent(self._sampler(job).run(pubs), key, circuits)

    def _results(self, jobs: Sequence[Sequence[Piece]]) -> list["PrimitiveResult"]:
        """Send the jobs and wait for their results, one after another, so that none is billed after one has failed."""
        sent: list[_Sent] = []
        results = []
        try:
            with tqdm(total=sum(map(_n_circuits, jobs)), unit="circuit", leave=False) as bar:
                for number, job in enumerate(jobs, 1):
                    sent.append(self._send(job, number))
                    bar.set_description(f"{self.backend.name}, job {number} of {len(jobs)} ({sent[-1].job.job_id()})")
                    results.append(sent[-1].result())
                    bar.update(_n_circuits(job))
        except BaseException as error:
            self._unclaimed |= {taken.key: taken for taken in sent if not taken.has_failed()}
            is_interrupt = not isinstance(error, Exception)
            if is_interrupt or isinstance(error, SizeError | ImportError):
                raise
            job_id = sent[-1].job.job_id() if len(sent) > len(results) else None
            raise JobError(
                f"Job {len(results) + 1} of {len(jobs)} on {self.backend.name} ({job_id or 'not accepted'}) gave no "
                f"results: {error}\nThe {len(results)} that finished before it are kept. Repeat the call on the same "
                "module, and only the rest is sent.",
                job_id,
                results,
            ) from error
        return results

    def run(self, requests: Sequence[Request]) -> list[NDArray]:
        """Run the requests on the backend, and return the statistic (sets, ...) of each."""
        jobs = self.jobs_for(requests)
        parts: list[list[NDArray]] = [[] for _ in requests]
        for job, results in zip(jobs, self._results(jobs), strict=True):
            for group, result in zip(_grouped_by_pub(job), results, strict=True):
                bits = result.join_data().to_bool_array(order="little")
                start = 0
                for piece in group:
                    end = start + len(piece.sets)
                    parts[piece.number].append(piece.request.statistic(bits[start:end]))
                    start = end
        return [np.concatenate(of_request) for of_request in parts]


@dataclass
class _Sent:
    """A job that the service has taken.

    Attributes:
        job: Qiskit's handle for it.
        key: Equal for jobs with the same contents, and the same place in their call.
        circuits: Its circuits. They are kept alive, since their ids are in the key.
    """

    job: "BasePrimitiveJob"
    key: Hashable
    circuits: list["QuantumCircuit"]
    _result: "PrimitiveResult | None" = None

    def result(self) -> "PrimitiveResult":
        """Wait for the results, and keep them."""
        if self._result is None:
            self._result = self.job.result()
        return self._result

    def has_failed(self) -> bool:
        """Whether it is known to be over without results. If only the connection is lost, it may still finish."""
        with contextlib.suppress(Exception):
            return self._result is None and self.job.in_final_state() and not self.job.done()
        return False


class Rehearsal(Service):
    """Notes the jobs that a service would send, and answers as if every bit were 0.

    Attributes:
        jobs: Those so far.
    """

    def __init__(self, service: Service) -> None:
        vars(self).update(vars(service))
        self.jobs: list[list[Piece]] = []

    def run(self, requests: Sequence[Request]) -> list[NDArray]:
        """Note the requests' jobs, and return each request's statistic for bits that are all 0."""
        self.jobs += self.jobs_for(requests)
        results = []
        for request in requests:
            zeros = np.zeros((1, request.shots, request.executable.circuit.num_clbits), bool)
            one_set = request.statistic(zeros)
            results.append(np.broadcast_to(one_set, (request.size, *one_set.shape[1:])).copy())
        return results

    @property
    def usage(self) -> Usage:
        """What the jobs so far would take of the device."""
        return total([self.usage_of(job) for job in self.jobs])

    @property
    def pubs(self) -> list[Pub]:
        """The circuits so far, each with all the values that it was asked for, however many jobs those would fill."""
        pieces = [piece for job in self.jobs for piece in job]
        return [_pub(group) for group in _grouped_by_pub(pieces)]
