"""Look for symmetries by running a model. What this finds is evidence, never proof."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pennylane as qp
import torch
from numpy.typing import NDArray
from pennylane.typing import TensorLike
from torch import nn

from pl_negsym.engines.limits import SizeError
from pl_negsym.plugin.other_devices import require_state
from pl_negsym.symmetry.calls import Call, floats_like, is_weight
from pl_negsym.symmetry.flips import SIGN, FlipGroup, flip_from_mask

_EXHAUSTIVE_BITS = 8  # up to this, the model runs on every input: 256 of them
_SAMPLED_ROWS = 24  # the number of inputs past that
_SINGLE_FLIP_BITS = 32  # past this, a model that takes one row at a time is only tried on negation
_RANDOM_WEIGHT_DRAWS = 2
_REPEATED_ROWS = 16  # these run twice, to measure the model's own noise
_NOISE_DEVIATIONS = 6  # results within so many standard deviations of each other count as equal

_Convert = Callable[[NDArray], object]  # turns bits into what the model takes


class _Tolerance(NamedTuple):
    """What rounding may do to an output. `relative` is a share of its largest value."""

    relative: float
    absolute: float


_DOUBLE_PRECISION = _Tolerance(relative=1e-9, absolute=1e-13)
_SINGLE_PRECISION = _Tolerance(relative=2e-5, absolute=5e-7)


class Counterexample(NamedTuple):
    """An input on which a model is not symmetric under negation.

    Attributes:
        x: The input's bits (n_bits,).
        output: The model's outputs (outputs,) on `x`.
        negated_output: Its outputs (outputs,) on `1 - x`.
    """

    x: NDArray[np.int64]
    output: NDArray[np.float64]
    negated_output: NDArray[np.float64]


class Samples(NamedTuple):
    """What running a model has shown.

    Attributes:
        groups: The flips that were found for each output.
        method: What was tried, in words that complete "Sampled".
        rows: The inputs (rows, n_bits).
        values: The outputs (rows, outputs) on those, with the model's own weights.
        negated: The outputs (rows, outputs) on their negations.
        tolerance: For each output, how far apart two equal results may be.
    """

    groups: list[FlipGroup]
    method: str
    rows: NDArray[np.bool_]
    values: NDArray[np.float64]
    negated: NDArray[np.float64]
    tolerance: NDArray[np.float64]

    def counterexample(self, output: int | None) -> Counterexample | None:
        """The row that is furthest from both even and odd or, failing that, from even, in one output or in any."""
        columns = slice(None) if output is None else slice(output, output + 1)
        values = self.values[:, columns]
        negated = self.negated[:, columns]
        tolerance = self.tolerance[columns]
        gap_from_even = (abs(values - negated) - tolerance).max(1)
        gap_from_odd = (abs(values + negated) - tolerance).max(1)
        for gap in (np.minimum(gap_from_even, gap_from_odd), gap_from_even):
            row = gap.argmax()
            if gap[row] > 0:
                return Counterexample(self.rows[row].astype(np.int64), values[row], negated[row])
        return None


def _as_real_array(value: object) -> NDArray:
    if isinstance(value, torch.Tensor):
        tensor = value.float() if value.dtype == torch.bfloat16 else value  # NumPy has no such type
        value = tensor.numpy(force=True)
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"audit needs a model that returns real numbers, but it returned {value!r:.60}.")
    return array


def _arrays_in(result: object) -> Iterator[NDArray]:
    """The arrays in a model's result. `qp.pytrees` would not look inside a named tuple or an `OrderedDict`."""
    if isinstance(result, dict):
        result = list(result.values())
    if isinstance(result, list | tuple):
        for part in result:
            yield from _arrays_in(part)
    else:
        yield _as_real_array(result)


class _Runner:
    """Runs a call on inputs, and knows how far apart two equal results may be.

    Args:
        call: The model, with one choice of weights.
        convert: Turns bits into what the model takes.
        batched: Whether the model takes all the rows at once.
        rows: The sample inputs (rows, n_bits), on which it runs at once.

    Attributes:
        values: The outputs (rows, outputs) on those rows.
        tolerance: For each output, what rounding and the model's own noise can explain.
        is_noisy: Whether the model gives other results each time, as with shots.
    """

    def __init__(self, call: Call, convert: _Convert, batched: bool, rows: NDArray) -> None:
        self.call = call
        self.convert = convert
        self.batched = batched
        arguments = [convert(rows[:1]), *call.possible_weights()]
        self._is_single_precision = any(
            getattr(argument, "dtype", None) in (torch.float32, np.float32) for argument in arguments
        )
        self.values = self.run(rows)  # its results may show single precision too

        rounding = _SINGLE_PRECISION if self._is_single_precision else _DOUBLE_PRECISION
        change = self.run(rows[:_REPEATED_ROWS]) - self.values[:_REPEATED_ROWS]
        noise = np.sqrt(np.mean(change**2, 0))
        largest = abs(self.values).max(0)
        self.tolerance = rounding.relative * largest + rounding.absolute + _NOISE_DEVIATIONS * noise
        self.is_noisy = bool((noise > rounding.absolute).any())

    def _call_once(self, x: NDArray, n_rows: int) -> NDArray:
        arrays = list(_arrays_in(self.call(self.convert(x))))
        if any(array.dtype in (np.float32, np.float16) for array in arrays):
            self._is_single_precision = True
        return np.hstack([array.reshape(n_rows, -1) for array in arrays])

    def run(self, rows: NDArray) -> NDArray[np.float64]:
        """The outputs (rows, outputs) on these inputs."""
        if self.batched:
            values = self._call_once(rows, len(rows))
        else:
            values = np.vstack([self._call_once(row, 1) for row in rows])
        values = values.astype(np.float64)
        if not np.isfinite(values).all():
            raise ValueError("audit needs finite outputs, but the model returned NaN or infinity on bits.")
        return values

    def is_close(self, first: NDArray, second: NDArray | float) -> NDArray[np.bool_]:
        """Where two results are equal, to within the tolerance."""
        return abs(first - second) <= self.tolerance

    def even_and_odd(self, values: NDArray, flipped: NDArray) -> NDArray[np.bool_]:
        """Where `flipped` equals `values`, and where it equals their negative, as (2, rows, outputs)."""
        return np.stack([self.is_close(flipped, values), self.is_close(flipped, -values)])


def _require_state(call: Call, x: object) -> None:
    """Refuse a QNode that its simulator cannot hold. One may arrive here, since a proof works at any width."""
    qnode: qp.QNode = call.function
    make_tape = call._replace(function=qp.tape.make_qscript(qnode.func))
    tape: qp.tape.QuantumScript = make_tape(x)
    n_wires = len(tape.wires)
    if qnode.device.name != "default.qubit":  # another may hold its unused wires too
        n_wires = max(n_wires, len(qnode.device.wires or ()))
    require_state(qnode.device.name, n_wires)


def _as_batch_of_one(convert: _Convert, row: NDArray) -> object:
    return convert(row[None])


def _first_runner(call: Call, module: nn.Module | None, rows: NDArray) -> _Runner:
    """Find the form of input that the model takes. If it takes none, its first error is the one to see."""
    converters = [input_format.convert for input_format in call.input_formats()]
    if module is not None:
        weights = [weight for weight in module.parameters() if weight.is_floating_point()]
        example = weights[0] if weights else torch.zeros(())
        converters.insert(0, partial(floats_like, original=example))
    takes_batches = module is not None
    attempts = [(convert, takes_batches) for convert in converters]
    attempts += [(partial(_as_batch_of_one, convert), False) for convert in converters]

    errors = []
    for convert, batched in attempts:
        try:
            if isinstance(call.function, qp.QNode):
                _require_state(call, convert(rows[0]))
            return _Runner(call, convert, batched, rows)
        except SizeError:
            raise
        except Exception as error:
            errors.append(error)
    raise errors[0]


def _random_angles(name: str, value: TensorLike, *, rng: np.random.Generator, redraw_integers: bool) -> object:
    """Random angles in the shape of `value`, if it is a weight."""
    if not is_weight(value):
        return value
    is_integer = _as_real_array(value).dtype.kind != "f"
    if is_integer and not redraw_integers:
        return value
    return floats_like(rng.uniform(0, 2 * np.pi, np.shape(value)), value)


def _with_random_weights(first: _Runner, rows: NDArray, rng: np.random.Generator) -> _Runner | None:
    """A runner like `first` but with other weights, or `None` if the model does not accept them."""
    for redraw_integers in (True, False):  # an integer may be a weight or a setting
        try:
            call = first.call.replace_weights(partial(_random_angles, rng=rng, redraw_integers=redraw_integers))
            runner = _Runner(call, first.convert, first.batched, rows)
        except Exception:
            continue
        return runner if runner.values.shape == first.values.shape else None
    return None


def _runners(call: Call, module: nn.Module | None, rows: NDArray, rng: np.random.Generator) -> list[_Runner]:
    """The call as it is, then with other weights where it accepts them, since zeros hide much."""
    first = _first_runner(call, module, rows)
    runners = [first]
    if any(map(is_weight, call.possible_weights())):
        for _ in range(_RANDOM_WEIGHT_DRAWS):
            runner = _with_random_weights(first, rows, rng)
            if runner is not None:
                runners.append(runner)
    return runners


def _sample_inputs(n_bits: int, rng: np.random.Generator) -> NDArray[np.bool_]:
    """The inputs (rows, n_bits) to run. If they are all that there are, row i holds the bits of i, from the lowest."""
    if n_bits <= _EXHAUSTIVE_BITS:
        numbers = np.arange(2**n_bits)
        return ((numbers[:, None] >> np.arange(n_bits)) & 1).astype(bool)
    draws = rng.random((_SAMPLED_ROWS, n_bits))
    # All zeros, all ones, rows of any density, and last a balanced one.
    densities = np.array([0, 1, *rng.random(_SAMPLED_ROWS - 3), 0.5])
    return draws < densities[:, None]


def _flipped_values(runner: _Runner, rows: NDArray, mask: NDArray) -> NDArray[np.float64]:
    """The outputs on the rows with the bits of `mask` flipped. If the rows are all inputs, it looks them up."""
    if len(mask) > _EXHAUSTIVE_BITS:
        return runner.run(rows ^ mask)
    mask_as_number = flip_from_mask(mask) >> 1  # without the sign bit
    return runner.values[np.arange(len(rows)) ^ mask_as_number]


def _candidate_masks(runner: _Runner, rows: NDArray) -> tuple[NDArray[np.bool_], str]:
    """The flips worth trying on all rows, negation first, and their description."""
    n_bits = rows.shape[1]
    if n_bits <= _EXHAUSTIVE_BITS:
        return rows[1:][::-1], "every flip of every input"
    negation = np.ones((1, n_bits), bool)
    if not runner.batched and n_bits > _SINGLE_FLIP_BITS:
        return negation, f"the negation of {len(rows)} inputs"
    # Try each single flip on the last row alone, and keep those that some output does not see.
    singles = np.eye(n_bits, dtype=bool)
    flipped = runner.run(rows[-1] ^ singles)
    is_plausible = runner.even_and_odd(runner.values[-1], flipped).any(axis=(0, 2))
    return np.vstack([negation, singles[is_plausible]]), f"the negation and single flips of {len(rows)} inputs"


def _flips_that_hold(runners: Sequence[_Runner], rows: NDArray, masks: NDArray) -> list[list[int]]:
    """For each output, the signed flips among `masks` that hold on every row and with every choice of weights."""
    n_outputs = runners[0].values.shape[1]
    found: list[list[int]] = [[] for _ in range(n_outputs)]
    for mask in masks:
        holds = np.ones((2, n_outputs), bool)  # as an even flip, and as an odd one
        for runner in runners:
            if holds.any():
                flipped = _flipped_values(runner, rows, mask)
                holds &= runner.even_and_odd(runner.values, flipped).all(axis=1)
        flip = flip_from_mask(mask)
        for is_odd, output in zip(*holds.nonzero(), strict=True):
            found[output].append(flip | SIGN if is_odd else flip)
    return found


def _groups(runners: Sequence[_Runner], flips_by_output: Sequence[list[int]], n_bits: int) -> list[FlipGroup]:
    """The group of each output. One that has never changed is taken to be blind to the untried flips too."""
    zero_outputs = np.all([runner.is_close(runner.values, 0.0) for runner in runners], axis=(0, 1))
    constant_outputs = np.all([runner.is_close(runner.values, runner.values[0]) for runner in runners], axis=(0, 1))
    spanned_by = cache(partial(FlipGroup.spanned_by, n_bits))  # many outputs have the same flips
    groups = []
    for flips, is_zero, is_constant in zip(flips_by_output, zero_outputs, constant_outputs, strict=True):
        if not (is_constant and flips):
            groups.append(spanned_by(tuple(flips)))
        elif is_zero:
            groups.append(FlipGroup(n_bits))
        else:
            groups.append(FlipGroup(n_bits, [[SIGN]]))  # every even flip
    return groups


@torch.no_grad()
def sample(call: Call, n_bits: int, module: nn.Module | None) -> Samples:
    """Find the flips that a model does not see on sample inputs.

    Args:
        call: The model.
        n_bits: The length of its input.
        module: The torch module that it belongs to, if any. It is then given whole batches.
    """
    rng = np.random.default_rng(0)
    rows = _sample_inputs(n_bits, rng)
    runners = _runners(call, module, rows, rng)
    first = runners[0]
    masks, method = _candidate_masks(first, rows)
    groups = _groups(runners, _flips_that_hold(runners, rows, masks), n_bits)

    method += ", with the given and with random weights" if len(runners) > 1 else ", with the present weights"
    if first.is_noisy:
        method += f", to within the model's own noise of {first.tolerance.max():.2g}"
    negated = _flipped_values(first, rows, masks[0])
    return Samples(groups, method, rows, first.values, negated, first.tolerance)
