"""The one router. It asks each engine what a circuit would cost, takes the fastest that fits, or refuses."""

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
from pl_negsym.engines.constants import for_reuse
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
        worth_trying_past: It is not asked to beat a route of fewer seconds.
        yields_to: Nor is it asked about a circuit that this other engine takes, unless it is forced.
        searches: Whether making its plan takes a search, which a program's `is_best_order` rules out.
    """

    plan: Planner
    worth_trying_past: float
    yields_to: str | None = None
    searches: bool = False


# In the order in which they are asked. Finding a network's order takes up to a second, once for each structure.
ENGINES = {
    "star": _Engine(plan_star, 0.0),
    "mps": _Engine(MpsProgram, 1e-3),
    "vector": _Engine(plan_vector, 3e-4),
    "mpo": _Engine(MpoProgram, 1e-3),
    # The star's sum is the best order for its network.
    "network": _Engine(NetworkProgram, 1e-2, yields_to="star", searches=True),
}
_HEADROOM = 2  # a result is held twice while its pieces are joined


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
        return self.program.engine

    def run(self, parameters: Parameters) -> list[Tensor]:
        """The job's quantities. They can be differentiated with respect to all parameters, in the light cone or not."""
        if rounds_products(parameters.shared):
            wide = Parameters(
                widened(parameters.shared), widened(parameters.batched), tuple(map(widened, parameters.arrays))
            )
            return list(map(in_single, self.run(wide)))
        results = self.program.run(parameters, self.estimate.row_bytes)
        unused = [tensor for tensor in self.program.unused(parameters) if tensor.requires_grad]
        if not (unused and torch.is_grad_enabled()):
            return results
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
    try:
        with for_reuse():
            return ENGINES[engine].plan(circuit, quantities, dtype)
    except Unsupported as refusal:
        return refusal.with_traceback(None)


def _result_bytes(job: Job) -> int:
    """For one row."""
    total = 0
    for quantity in job.quantities:
        if isinstance(quantity, Samples):
            total += 8 * quantity.shots * len(quantity.wires)  # as the int64 that users get
        elif isinstance(quantity, Probabilities):
            total += job.dtype.itemsize << len(quantity.wires)
        elif isinstance(quantity, Density | State):
            total += 2 * job.dtype.itemsize << len(quantity.wires) * (2 if isinstance(quantity, Density) else 1)
        elif not isinstance(quantity, Distribution):
            total += job.dtype.itemsize * len(quantity.words)
    return total


def _offer(engine: str, job: Job) -> Route | Unsupported:
    other = ENGINES[engine].yields_to if job.options.engine is None else None
    if other and isinstance(_plan(other, job.circuit, job.quantities, job.dtype), Program):
        return Unsupported(f"it would be no cheaper than the {other}")
    program = _plan(engine, job.circuit, job.quantities, job.dtype)
    if isinstance(program, Unsupported):
        return program
    cap = job.options.max_state_wires
    if cap is not None and program.state_wires > cap:
        return Unsupported(f"its state has {program.state_wires} wires, past max_state_wires={cap}")
    workload = job.workload
    estimate = program.estimate(workload)
    # A distribution is used whole, so its rows cannot go in pieces.
    rows_at_once = workload.rows if isinstance(job.quantities[0], Distribution) else 1
    results = _HEADROOM * workload.rows * workload.copies * _result_bytes(job)
    copies = 1 if program.takes_copies else workload.copies
    seconds = copies * (estimate.seconds + workload.rows * estimate.row_seconds)
    n_bytes = (copies if workload.gradient else 1) * (estimate.bytes + rows_at_once * estimate.row_bytes)
    return Route(program, estimate, seconds, n_bytes + results)


def _fits(route: Route, most_bytes: int, most_seconds: float) -> bool:
    return route.bytes <= most_bytes and route.seconds <= most_seconds


@functools.lru_cache(maxsize=1024)
def _fastest(job: Job, most_bytes: int, most_seconds: float) -> Route | None:
    best = None
    for name, engine in ENGINES.items():
        if job.options.engine not in (None, name) or (best is not None and best.seconds < engine.worth_trying_past):
            continue
        if engine.searches and best is not None and best.program.is_best_order:
            continue
        offer = _offer(name, job)
        if isinstance(offer, Route) and _fits(offer, most_bytes, most_seconds):
            best = offer if best is None or offer.seconds < best.seconds else best
    return best


def _verdict(offer: Route | Unsupported, labels: Sequence[Hashable]) -> str:
    if isinstance(offer, Route):
        return f"would need {limits.as_size(offer.bytes)} and {limits.as_duration(offer.seconds)}"
    shown = [labels[wire] if labels else wire for wire in offer.wires[:6]]
    return str(offer).replace("{wires}", repr(shown))


class Survey(NamedTuple):
    """The route that a job takes, if any, and what each engine says to it."""

    route: Route | None
    offers: dict[str, Route | Unsupported]
    labels: Sequence[Hashable]

    def verdicts(self) -> dict[str, str]:
        return {name: _verdict(offer, self.labels) for name, offer in self.offers.items()}


def _survey(job: Job, route: Route | None, labels: Sequence[Hashable]) -> Survey:
    offers = {name: _offer(name, job) for name in ENGINES if job.options.engine in (None, name)}
    return Survey(route, offers, labels)


def _refusal(job: Job, survey: Survey, subject: str) -> Exception:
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


_SMALLER = "Use fewer layers or fewer wires."


def _fits_in_pieces(job: Job, engine: str) -> bool:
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
