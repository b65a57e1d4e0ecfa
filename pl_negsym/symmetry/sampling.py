"""Look for symmetries by running a model. What this finds is evidence, never proof."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pennylane as qp
import torch
from numpy.typing import NDArray

from pl_negsym.engines.limits import SizeError
from pl_negsym.plugin.simulators import require_state
from pl_negsym.symmetry.calls import Call, is_weight, like
from pl_negsym.symmetry.flips import SIGN, Flips, pack

_EXHAUSTIVE_BITS = 8
_ROWS = 24
_SINGLE_FLIP_BITS = 32  # past this, a model that takes one row at a time is only tried on negation
_RANDOM_WEIGHTS = 2
_REPEATED_ROWS = 16
_TOLERANCES = {False: (1e-9, 1e-13), True: (2e-5, 5e-7)}  # relative and absolute, in double and single precision


class Counterexample(NamedTuple):
    """An input (n_bits,), with the outputs (outputs,) on it and on its negation."""

    x: NDArray[np.int64]
    output: NDArray[np.float64]
    negated_output: NDArray[np.float64]


class Samples(NamedTuple):
    """The flips found for each output, how, and the outputs (rows, outputs) with the model's own weights."""

    groups: list[Flips]
    method: str
    rows: NDArray[np.bool_]
    values: NDArray[np.float64]
    negated: NDArray[np.float64]
    tolerance: NDArray[np.float64]

    def counterexample(self, outputs: slice) -> Counterexample | None:
        """The row that is furthest from both even and odd or, failing that, from even."""
        values, negated = self.values[:, outputs], self.negated[:, outputs]
        even, odd = ((abs(values - sign * negated) - self.tolerance[outputs]).max(1) for sign in (1, -1))
        for gap in (np.minimum(even, odd), even):
            if gap[row := gap.argmax()] > 0:
                return Counterexample(self.rows[row].astype(np.int64), values[row], negated[row])
        return None


def _leaves(result: Any) -> Iterator[NDArray]:
    if isinstance(result, list | tuple | dict):
        for part in result.values() if isinstance(result, dict) else result:
            yield from _leaves(part)
        return
    if isinstance(result, torch.Tensor):
        result = (result.float() if result.dtype == torch.bfloat16 else result).numpy(force=True)
    array = np.asarray(result)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"audit needs a model that returns real numbers, but it returned {result!r:.60}.")
    yield array


class _Runner:
    """Runs a call on rows (rows, n_bits), and knows how far apart two equal results may be."""

    def __init__(self, call: Call, convert: Callable[[NDArray], Any], batched: bool, rows: NDArray) -> None:
        self.call, self.convert, self.batched = call, convert, batched
        given = [convert(rows[:1]), *call.leaves()]
        self.single = any(getattr(value, "dtype", None) in (torch.float32, np.float32) for value in given)
        self.values = self(rows)
        relative, absolute = _TOLERANCES[self.single]
        noise = np.sqrt(np.mean((self(rows[:_REPEATED_ROWS]) - self.values[:_REPEATED_ROWS]) ** 2, 0))
        self.tolerance = relative * abs(self.values).max(0) + absolute + 6 * noise
        self.noisy = bool((noise > absolute).any())

    def __call__(self, rows: NDArray) -> NDArray[np.float64]:
        results = []
        for piece in [rows] if self.batched else rows:
            parts = list(_leaves(self.call(self.convert(piece))))
            self.single |= any(part.dtype in (np.float32, np.float16) for part in parts)
            results.append(np.hstack([part.reshape(len(rows) if self.batched else 1, -1) for part in parts]))
        values = np.vstack(results).astype(np.float64)
        if not np.isfinite(values).all():
            raise ValueError("audit needs finite outputs, but the model returned NaN or infinity on bits.")
        return values

    def signs(self, values: NDArray, flipped: NDArray) -> NDArray[np.bool_]:
        """(2, rows, outputs): where `flipped` equals `values`, and where it equals their negative."""
        return np.stack([abs(flipped - sign * values) <= self.tolerance for sign in (1, -1)])


def _require_state(call: Call, x: Any) -> None:
    """A proof works at any width, so a QNode may arrive here that its simulator cannot hold."""
    qnode: Any = call.function
    name, tape = qnode.device.name, call._replace(function=qp.tape.make_qscript(qnode.func))(x)
    n_wires = max(len(tape.wires), 0 if name == "default.qubit" else len(qnode.device.wires or ()))
    require_state(name, n_wires)


def _first_runner(call: Call, module: torch.nn.Module | None, rows: NDArray) -> _Runner:
    """Find the form of input that the model takes. If it takes none, its first error is the one to see."""
    styles = list(call.input_styles().values())
    if module is not None:
        weights = [p for p in module.parameters() if p.is_floating_point()]
        styles = [partial(like, original=weights[0] if weights else torch.zeros(())), *styles]
    forms = [(style, module is not None) for style in styles]
    forms += [(lambda row, style=style: style(row[None]), False) for style in styles]
    errors = []
    for convert, batched in forms:
        try:
            if isinstance(call.function, qp.QNode):
                _require_state(call, convert(rows[0]))
            return _Runner(call, convert, batched, rows)
        except SizeError:
            raise
        except Exception as error:
            errors.append(error)
    raise errors[0]


def _runners(call: Call, module: torch.nn.Module | None, rows: NDArray, rng: np.random.Generator) -> list[_Runner]:
    """The call as it is, then with other weights where it accepts them, since zeros hide much."""
    first = _first_runner(call, module, rows)
    runners = [first]

    def redraw(integers: bool, _: str, value: Any) -> Any:
        is_integer = is_weight(value) and next(_leaves(value)).dtype.kind != "f"
        if not is_weight(value) or (is_integer and not integers):
            return value
        return like(rng.uniform(0, 2 * np.pi, np.shape(value)), value)

    for _ in range(_RANDOM_WEIGHTS if any(map(is_weight, call.leaves())) else 0):
        for integers in (True, False):  # an integer may be a weight or a setting
            with suppress(Exception):
                runner = _Runner(call.replaced(partial(redraw, integers)), first.convert, first.batched, rows)
                runners += [runner] if runner.values.shape == first.values.shape else []
                break
    return runners


def _masks(runners: list[_Runner], rows: NDArray) -> tuple[NDArray[np.bool_], str]:
    """The flips worth trying on all rows, negation first, and their description."""
    n_bits, first = rows.shape[1], runners[0]
    if n_bits <= _EXHAUSTIVE_BITS:
        return rows[:0:-1], "every flip of every input"
    negation = np.ones((1, n_bits), bool)
    if not first.batched and n_bits > _SINGLE_FLIP_BITS:
        return negation, f"the negation of {len(rows)} inputs"
    singles = np.eye(n_bits, dtype=bool)
    plausible = first.signs(first.values[-1], first(rows[-1] ^ singles)).any((0, 2))
    return np.vstack([negation, singles[plausible]]), f"the negation and single flips of {len(rows)} inputs"


@torch.no_grad()
def sample(call: Call, n_bits: int, module: torch.nn.Module | None) -> Samples:
    """Try flips on `call`, which belongs to `module` if it takes batches."""
    rng, exhaustive = np.random.default_rng(0), n_bits <= _EXHAUSTIVE_BITS
    if exhaustive:
        rows = (np.arange(2**n_bits)[:, None] >> np.arange(n_bits) & 1).astype(bool)
    else:
        rows = rng.random((_ROWS, n_bits)) < np.r_[0, 1, rng.random(_ROWS - 3), 0.5][:, None]
    runners = _runners(call, module, rows, rng)

    def flipped(runner: _Runner, mask: NDArray) -> NDArray:
        return runner.values[np.arange(len(rows)) ^ pack(mask) >> 1] if exhaustive else runner(rows ^ mask)

    masks, method = _masks(runners, rows)
    first = runners[0]
    found: list[list[int]] = [[] for _ in first.tolerance]
    for mask in masks:
        holds = np.ones((2, len(found)), bool)
        for runner in runners:
            if holds.any():
                holds &= runner.signs(runner.values, flipped(runner, mask)).all(1)
        flip = pack(mask)
        for sign, output in zip(*holds.nonzero(), strict=True):
            found[output].append(flip | int(sign))

    zero = np.all([abs(runner.values) <= runner.tolerance for runner in runners], (0, 1))
    constant = np.all([abs(runner.values - runner.values[0]) <= runner.tolerance for runner in runners], (0, 1))
    span = cache(partial(Flips.spanned_by, n_bits))
    groups = [
        Flips(n_bits, [] if is_zero else [[SIGN]]) if is_constant and flips else span(tuple(flips))
        for flips, is_zero, is_constant in zip(found, zero, constant, strict=True)
    ]
    method += ", with the given and with random weights" if len(runners) > 1 else ", with the present weights"
    if first.noisy:
        method += f", to within the model's own noise of {first.tolerance.max():.2g}"
    return Samples(groups, method, rows, first.values, flipped(first, masks[0]), first.tolerance)
