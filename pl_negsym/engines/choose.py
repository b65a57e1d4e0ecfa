"""The one router. It asks each engine what a circuit would cost, takes the fastest that fits, or refuses.

A `Job` is the question. Each engine answers with an *offer*: a `Route`, which is its program with the job's cost, or
the reason why it does not take the circuit. A `Survey` lists all the offers, for `explain` and for error messages.
"""

import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import torch
from torch import Tensor

from pl_negsym.circuit import Circuit, Parameters
from pl_negsym.circuit.calibration import Calibration
from pl_negsym.circuit.quantities import Density, Distribution, Probabilities, Quantity, Samples, State
from pl_negsym.engines import limits
from pl_negsym.engines.cached_arrays import for_reuse
from pl_negsym.engines.limits import SizeError
from pl_negsym.engines.mpo import MpoProgram
from pl_negsym.engines.mps import MpsProgram
from pl_negsym.engines.network import NetworkProgram
from pl_negsym.engines.precision import in_single, rounds_products, widened
from pl_negsym.engines.program import Estimate, Program, Unsupported, Workload, rows_in_piece
from pl_negsym.engines.star import plan_star
from pl_negsym.engines.vector import plan_vector

Planner = Callable[[Circuit, tuple[Quantity, ...], torch.dtype], Program]


class _Engine(NamedTuple):
    """An engine, and when it is not worth asking.

    Attributes:
        plan: Makes its program, or raises `Unsupported`.
        least_seconds: It is not asked once a route faster than this is known. These are rough values.
        yields_to: Nor is it asked about a circuit that this other engine takes, unless it is forced.
        searches: Whether making its plan takes a search, which a program's `is_best_order` rules out.
    """

    plan: Planner
    least_seconds: float
    yields_to: str | None = None
    searches: bool = False


# In the order in which they are asked. Finding a network's order takes up to a second, once for each structure.
ENGINES = {
    "star": _Engine(plan_star, least_seconds=0.0),
    "mps": _Engine(MpsProgram, least_seconds=1e-3),
    "vector": _Engine(plan_vector, least_seconds=3e-4),
    "mpo": _Engine(MpoProgram, least_seconds=1e-3),
    # The star's sum is the best order for its network.
    "network": _Engine(NetworkProgram, least_seconds=1e-2, yields_to="star", searches=True),
}
_HEADROOM = 2  # a result is held twice while its pieces are joined
_MOST_WIRES_SHOWN = 6  # of a gate, in a message
_SMALLER = "Use fewer layers or fewer wires."


class Options(NamedTuple):
    """What the user has said about the choice.

    Attributes:
        engine: One of `ENGINES`, to force it.
        max_state_wires: The most wires in a state vector. A density matrix counts double.
        calibration: A device whose noise to simulate. The circuit is compiled for it before the router sees it.
    """

    engine: str | None = None
    max_state_wires: int | None = None
    calibration: Calibration | None = None


class Job(NamedTuple):
    """All that the choice of an engine depends on."""

    circuit: Circuit
    quantities: tuple[Quantity, ...]
    dtype: torch.dtype
    workload: Workload
    options: Options = Options()


class Route(NamedTuple):
    """An engine's program for a job, with the whole job's time and peak memory."""

    program: Program
    estimate: Estimate
    seconds: float
    bytes: int

    @property
    def engine(self) -> str:
        """The engine's name."""
        return self.program.engine

    def run(self, parameters: Parameters) -> list[Tensor]:
        """The job's quantities. They can be differentiated with respect to all parameters, in the light cone or not."""
        if rounds_products(parameters.shared):
            shared, batched, *arrays = [widened(tensor) for tensor in parameters.tensors]
            results = self.run(Parameters(shared, batched, tuple(arrays)))
            return [in_single(result) for result in results]
        results = self.program.run(parameters, self.estimate.row_bytes)
        unused = [tensor for tensor in self.program.unused(parameters) if tensor.requires_grad]
        if not (unused and torch.is_grad_enabled()):
            return results
        # A sum of none of their entries joins these tensors to the graph, so that their gradients are 0 and not None.
        zero = sum(tensor.real.flatten()[:0].sum() for tensor in unused)
        return [result if result.dtype == torch.bool else result + zero for result in results]

    def with_each_moved(self, parameters: Parameters, batched: bool, step: float) -> Tensor:
        """See `Program.with_each_moved`. A large batch goes in pieces."""
        pieces = parameters.split(rows_in_piece(self.estimate.row_bytes))
        return torch.cat([self.program.with_each_moved(piece, batched, step) for piece in pieces])


class NoEngine(Exception):
    """Every engine refuses the circuit for its shape. `SizeError` is raised where one refuses it for its cost."""


@functools.lru_cache(maxsize=256)
def _plan(engine: str, circuit: Circuit, quantities: tuple[Quantity, ...], dtype: torch.dtype) -> Program | Unsupported:
    """An engine's program, or its refusal. Both are kept, and a refusal lets go of its traceback's frames."""
    try:
        with for_reuse():
            return ENGINES[engine].plan(circuit, quantities, dtype)
    except Unsupported as refusal:
        return refusal.with_traceback(None)


def _quantity_bytes(quantity: Quantity, real_bytes: int) -> int:
    complex_bytes = 2 * real_bytes
    if isinstance(quantity, Samples):
        return torch.int64.itemsize * quantity.shots * len(quantity.wires)  # as users get them
    if isinstance(quantity, Probabilities):
        return real_bytes * 2 ** len(quantity.wires)
    if isinstance(quantity, State):
        return complex_bytes * 2 ** len(quantity.wires)
    if isinstance(quantity, Density):
        return complex_bytes * 4 ** len(quantity.wires)
    if isinstance(quantity, Distribution):
        return 0  # it is in the engine's own form, which the engine's estimate counts
    return real_bytes * len(quantity.words)


def _result_bytes(job: Job) -> int:
    """The memory that the results take for one row."""
    return sum(_quantity_bytes(quantity, job.dtype.itemsize) for quantity in job.quantities)


def _route(program: Program, job: Job) -> Route:
    """A program with the cost of the whole job."""
    workload = job.workload
    estimate = program.estimate(workload)
    runs = 1 if program.takes_copies else workload.copies
    seconds = runs * (estimate.seconds + workload.rows * estimate.row_seconds)

    # A distribution is used whole. Other rows can go in pieces, down to one at a time.
    rows_at_once = workload.rows if isinstance(job.quantities[0], Distribution) else 1
    runs_kept = runs if workload.gradient else 1
    working_bytes = runs_kept * (estimate.bytes + rows_at_once * estimate.row_bytes)
    result_bytes = _HEADROOM * workload.rows * workload.copies * _result_bytes(job)
    return Route(program, estimate, seconds, working_bytes + result_bytes)


def _offer(engine: str, job: Job) -> Route | Unsupported:
    """What one engine says to a job, whatever the limits on memory and time."""
    rival = ENGINES[engine].yields_to
    is_forced = job.options.engine is not None
    if rival and not is_forced and isinstance(_plan(rival, job.circuit, job.quantities, job.dtype), Program):
        return Unsupported(f"it would be no cheaper than the {rival}")
    program = _plan(engine, job.circuit, job.quantities, job.dtype)
    if isinstance(program, Unsupported):
        return program
    most_wires = job.options.max_state_wires
    if most_wires is not None and program.state_wires > most_wires:
        return Unsupported(f"its state has {program.state_wires} wires, past max_state_wires={most_wires}")
    return _route(program, job)


def _allowed_engines(job: Job) -> list[str]:
    return [name for name in ENGINES if job.options.engine in (None, name)]


def _fits(route: Route, most_bytes: int, most_seconds: float) -> bool:
    return route.bytes <= most_bytes and route.seconds <= most_seconds


def _could_gain(engine: _Engine, best: Route) -> bool:
    """Whether to ask one more engine, when a route is already known."""
    if best.seconds < engine.least_seconds:
        return False
    return not (engine.searches and best.program.is_best_order)


@functools.lru_cache(maxsize=1024)
def _fastest(job: Job, most_bytes: int, most_seconds: float) -> Route | None:
    """The fastest route that fits. The limits are arguments so that the cache notices when they change."""
    best = None
    for name in _allowed_engines(job):
        if best is not None and not _could_gain(ENGINES[name], best):
            continue
        offer = _offer(name, job)
        if not isinstance(offer, Route) or not _fits(offer, most_bytes, most_seconds):
            continue
        if best is None or offer.seconds < best.seconds:
            best = offer
    return best


def _verdict(offer: Route | Unsupported, labels: Sequence[Hashable]) -> str:
    if isinstance(offer, Route):
        return f"would need {limits.as_size(offer.bytes)} and {limits.as_duration(offer.seconds)}"
    shown = [labels[wire] if labels else wire for wire in offer.wires[:_MOST_WIRES_SHOWN]]
    return str(offer).replace("{wires}", repr(shown))


class Survey(NamedTuple):
    """The route that a job takes, if any, and what each engine says to it."""

    route: Route | None
    offers: dict[str, Route | Unsupported]
    labels: Sequence[Hashable]

    def verdicts(self) -> dict[str, str]:
        """Each engine's offer in words, with the wires under the user's labels."""
        return {name: _verdict(offer, self.labels) for name, offer in self.offers.items()}


def _survey(job: Job, route: Route | None, labels: Sequence[Hashable]) -> Survey:
    offers = {name: _offer(name, job) for name in _allowed_engines(job)}
    return Survey(route, offers, labels)


def _refusal(job: Job, survey: Survey, subject: str) -> Exception:
    """The error for a job that has no route. It gives each engine's reason, and a way out."""
    verdicts = "".join(f"\n  {name}: {verdict}" for name, verdict in survey.verdicts().items())
    routes = [offer for offer in survey.offers.values() if isinstance(offer, Route)]
    advice = []
    if job.options != Options():
        advice.append("Leave out engine= and max_state_wires= to let every engine try.")
    if not routes:
        return NoEngine(f"{subject} is not supported by any engine.{verdicts}\n{' '.join(advice) or _SMALLER}")
    if any(_fits_in_pieces(job, name) for name in survey.offers):
        advice.append("Send fewer rows at once.")
    elif _result_bytes(job) * _HEADROOM > limits.memory_limit():
        advice.append("The result alone is too large: measure fewer wires, or take samples.")
    else:
        advice.append(_SMALLER)
    return SizeError(
        f"{subject} is past the limit of {limits.as_size(limits.memory_limit())} or of "
        f"{limits.as_duration(limits.time_limit())} on every engine.{verdicts}\n{' '.join(advice)} "
        f"To raise the limits, set {limits.MEMORY_VARIABLE} and {limits.TIME_VARIABLE}."
    )


def _fits_in_pieces(job: Job, engine: str) -> bool:
    """Whether an engine could run the job on one row."""
    offer = _offer(engine, job._replace(workload=job.workload._replace(rows=1)))
    return isinstance(offer, Route) and _fits(offer, limits.memory_limit(), limits.time_limit())


class Surveyed(BaseException):
    """Stops a computation under `surveying`. It is no `Exception`, so that nothing on the way can catch it."""

    def __init__(self, survey: Survey) -> None:
        self.survey = survey


_is_surveying: ContextVar[bool] = ContextVar("is_surveying", default=False)


is_surveying = _is_surveying.get


@contextmanager
def surveying() -> Iterator[None]:
    """Make the next choice of a route raise `Surveyed`, in place of running anything."""
    token = _is_surveying.set(True)
    try:
        yield
    finally:
        _is_surveying.reset(token)


def choose(job: Job, labels: Sequence[Hashable] = (), subject: str = "") -> Route:
    """The fastest route within the limits on memory and time.

    Args:
        job: What to compute.
        labels: The user's names for the wires, for messages.
        subject: What to call the circuit in a message.

    Raises:
        SizeError: Each engine that takes the circuit is past a limit.
        NoEngine: None takes it.
    """
    route = _fastest(job, limits.memory_limit(), limits.time_limit())
    if _is_surveying.get():
        raise Surveyed(_survey(job, route, labels))
    if route is None:
        raise _refusal(job, _survey(job, None, labels), subject or f"This circuit on {job.circuit.n_wires:,} wires")
    return route
