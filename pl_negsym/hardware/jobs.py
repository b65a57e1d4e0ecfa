"""Sending circuits to a Qiskit backend, in as few jobs as its service allows."""

import contextlib
import hashlib
import itertools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm.auto import tqdm

from pl_negsym.circuit.calibration import Calibration, read_calibration
from pl_negsym.engines.limits import SizeError, require_memory
from pl_negsym.hardware.executable import Executable, import_qiskit
from pl_negsym.hardware.usage import Usage, total
from pl_negsym.randomness import draw_seed

# IBM's limits on a job, from the guides "Job limits" and "Maximum execution time".
MOST_SHOTS = 10_000_000
MOST_INSTRUCTIONS = 26_800_000  # of its control system, on one qubit
MOST_SECONDS = 3 * 3600
_INSTRUCTIONS = {"rz": 1, "delay": 1, "sx": 2, "x": 2, "measure": 10, "reset": 17}  # for each operation
_OTHER_INSTRUCTIONS = 5  # for any other gate, as for its two-qubit ones
_INITIAL_INSTRUCTIONS = 50  # for each circuit

_BYTES_FOR_EACH_BIT = 4  # while a job's bits are unpacked and turned into estimates


class JobError(RuntimeError):
    """A job has failed, or its results could not be fetched. Repeating the call sends only what is still missing.

    Attributes:
        job_id: Its name at the service, or `None` if the service did not take it.
        finished: The Qiskit results of the call's earlier jobs.
    """

    def __init__(self, message: str, job_id: str | None = None, finished: Sequence[Any] = ()) -> None:
        super().__init__(message)
        self.job_id = job_id
        self.finished = list(finished)


class Request(NamedTuple):
    """One executable at `size` sets of angles.

    Attributes:
        angles: Gives some of those sets (sets, parameters), by their numbers. A gradient's would not all fit in memory.
        statistic: Turns bits (sets, shots, bits) into what is wanted of each set.
    """

    executable: Executable
    shots: int
    size: int
    angles: Callable[[range], NDArray]
    statistic: Callable[[NDArray[np.bool_]], NDArray]


class Piece(NamedTuple):
    """Some sets of angles of the request with this number."""

    number: int
    request: Request
    sets: range


class Pub(NamedTuple):
    """What Qiskit's `SamplerV2` takes: a circuit, and values (sets, parameters) in the order of its `parameters`."""

    circuit: Any
    values: NDArray


def _runs(job: Sequence[Piece]) -> list[list[Piece]]:
    """The pieces that share a `Pub`."""
    alike: dict[tuple[Executable, int], list[Piece]] = {}
    for piece in job:
        alike.setdefault((piece.request.executable, piece.request.shots), []).append(piece)
    return list(alike.values())


def _pub(run: Sequence[Piece]) -> Pub:
    circuit = run[0].request.executable.circuit
    count = sum(len(piece.sets) for piece in run)
    n_bytes = count * (8 * circuit.num_parameters + _BYTES_FOR_EACH_BIT * run[0].request.shots * circuit.num_clbits)
    require_memory(n_bytes, f"A job of {count:,} circuits", "Send fewer rows or shots at once.")
    return Pub(circuit, np.concatenate([piece.request.angles(piece.sets) for piece in run]))


def is_qiskit_backend(device: Any) -> bool:
    return any(kind.__name__ == "BackendV2" and kind.__module__.startswith("qiskit.") for kind in type(device).__mro__)


def is_ibm_service(backend: Any) -> bool:
    return any(kind.__name__ == "IBMBackend" for kind in type(backend).__mro__)


class Service:
    """A Qiskit backend, or `None` for a rehearsal on no device in particular.

    Attributes:
        device: What circuits are compiled for: the backend's calibration as it was at the start, or else the backend.
    """

    def __init__(self, backend: Any) -> None:
        self.backend = self.device = backend
        if backend is not None:
            with contextlib.suppress(ValueError):
                self.device = read_calibration(backend)
        configuration = backend.configuration() if hasattr(backend, "configuration") else None
        self._pause = getattr(configuration, "default_rep_delay", None) or 0.0
        self._unclaimed: dict[Hashable, _Sent] = {}  # jobs of calls that did not end, by what they hold

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_unclaimed": {}}

    def _shares_of_limits(self, request: Request) -> NDArray:
        """How much of each limit on a job one set of angles takes."""
        executable = request.executable
        instructions = _INITIAL_INSTRUCTIONS + max(
            sum(count * _INSTRUCTIONS.get(name, _OTHER_INSTRUCTIONS) for name, count in counts.items())
            for counts in executable.operations_on.values()
        )
        seconds = request.shots * ((executable.duration or 0.0) + self._pause)
        most_circuits = getattr(self.backend, "max_circuits", None) or np.inf
        return np.array(
            [request.shots / MOST_SHOTS, instructions / MOST_INSTRUCTIONS, seconds / MOST_SECONDS, 1 / most_circuits]
        )

    def jobs_for(self, requests: Sequence[Request]) -> list[list[Piece]]:
        """The requests in order, cut only where a job is full."""
        jobs: list[list[Piece]] = [[]]
        whole = np.full(4, 1 + 1e-9)  # rounding must not cut a job that is exactly full
        room = whole
        for number, request in enumerate(requests):
            shares = self._shares_of_limits(request)
            if (shares > whole).any():
                raise ValueError(
                    f"One circuit of {request.shots:,} shots is past the limits on a job: {MOST_SHOTS:,} shots, "
                    f"{MOST_INSTRUCTIONS:,} instructions on a qubit and {MOST_SECONDS // 3600} hours. Take fewer shots."
                )
            done = 0
            while done < request.size:
                count = min(request.size - done, int((room[shares > 0] / shares[shares > 0]).min()))
                if count:
                    jobs[-1].append(Piece(number, request, range(done, done + count)))
                    room = room - count * shares
                    done += count
                else:
                    jobs.append([])
                    room = whole
        return [job for job in jobs if job]

    def usage_of(self, job: Sequence[Piece]) -> Usage:
        parts: list[Usage] = []
        for _, request, sets in job:
            executable = request.executable
            shots = len(sets) * request.shots
            seconds = shots * ((executable.duration or 0.0) + self._pause)
            sizes = len(executable.operations_on), executable.circuit.num_nonlocal_gates(), executable.depth
            parts.append(Usage(len(sets), shots, int(not parts), *sizes, executable.duration, seconds))
        return total(parts)

    def _sampler(self, job: Sequence[Piece]) -> Any:
        if is_ibm_service(self.backend):
            # These are off unless asked for, but a default can change, and each would alter what is run and billed.
            plain = {"dynamical_decoupling": {"enable": False}}
            plain["twirling"] = {"enable_gates": False, "enable_measure": False}
            return import_qiskit("qiskit_ibm_runtime").SamplerV2(self.backend, plain)
        # IBM's sampler would copy a fake device, and build its noise model anew, for each job.
        options: dict[str, Any] = {"seed_simulator": self._seed()}
        if self._fake_would_refuse(job):
            options["run_options"] = {
                "noise_model": import_qiskit("qiskit_aer.noise").NoiseModel.from_backend(self.backend)
            }
        return import_qiskit("qiskit.primitives").BackendSamplerV2(backend=self.backend, options=options)

    def _fake_would_refuse(self, job: Sequence[Piece]) -> bool:
        """IBM's fakes raise where a qubit with an impossible T2 waits. Aer's own model of them shortens that T2."""
        if not any(kind.__name__ == "FakeBackendV2" for kind in type(self.backend).__mro__):
            return False
        used = {qubit for piece in job for qubit in piece.request.executable.operations_on}
        return isinstance(self.device, Calibration) and any(self.device.qubits[qubit].is_impossible for qubit in used)

    def _seed(self) -> int:
        """A simulator follows `torch.manual_seed`, unless it has a seed of its own."""
        own = getattr(self.backend.options, "seed_simulator", None)
        return draw_seed() if own is None else own

    def _send(self, job: Sequence[Piece], number: int) -> "_Sent":
        """Send a job, unless a call that did not end has sent the same one."""
        pubs = [(*_pub(run), run[0].request.shots) for run in _runs(job)]
        contents = [(id(circuit), hashlib.sha256(values.tobytes()).digest(), shots) for circuit, values, shots in pubs]
        key = (number, *contents)
        return self._unclaimed.pop(key, None) or _Sent(self._sampler(job).run(pubs), key, [pub[0] for pub in pubs])

    def _results(self, jobs: Sequence[Sequence[Piece]]) -> list[Any]:
        """Jobs go one after another, so that none is billed after one has failed."""
        sent: list[_Sent] = []
        results = []
        try:
            with tqdm(total=sum(len(piece.sets) for job in jobs for piece in job), unit="circuit", leave=False) as bar:
                for number, job in enumerate(jobs, 1):
                    sent.append(self._send(job, number))
                    bar.set_description(f"{self.backend.name}, job {number} of {len(jobs)} ({sent[-1].job.job_id()})")
                    results.append(sent[-1].result())
                    bar.update(sum(len(piece.sets) for piece in job))
        except BaseException as error:
            self._unclaimed |= {own.key: own for own in sent if not own.has_failed()}
            if isinstance(error, SizeError | ImportError) or not isinstance(error, Exception):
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
        """Each request's statistic (sets, ...)."""
        jobs = self.jobs_for(requests)
        parts: list[list[NDArray]] = [[] for _ in requests]
        for job, results in zip(jobs, self._results(jobs), strict=True):
            for run, result in zip(_runs(job), results, strict=True):
                bits = result.join_data().to_bool_array(order="little")
                ends = itertools.accumulate(len(piece.sets) for piece in run)
                for piece, own in zip(run, np.split(bits, list(ends)), strict=False):
                    parts[piece.number].append(piece.request.statistic(own))
        return [np.concatenate(own) for own in parts]


@dataclass
class _Sent:
    """A job that the service has taken.

    Attributes:
        key: What it holds.
        circuits: They are kept alive, since their ids are in the key.
    """

    job: Any
    key: Hashable
    circuits: list[Any]
    _result: Any = None

    def result(self) -> Any:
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
        self.jobs += self.jobs_for(requests)
        results = []
        for request in requests:
            one = request.statistic(np.zeros((1, request.shots, request.executable.circuit.num_clbits), bool))
            results.append(np.broadcast_to(one, (request.size, *one.shape[1:])).copy())
        return results

    @property
    def usage(self) -> Usage:
        return total([self.usage_of(job) for job in self.jobs])

    @property
    def pubs(self) -> list[Pub]:
        return [_pub(run) for run in _runs([piece for job in self.jobs for piece in job])]
