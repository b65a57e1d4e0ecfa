"""How each column of a table reaches the qubits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, StandardScaler
from torch import Tensor

from pl_negsym.checks import RANGE_SLACK
from pl_negsym.engines.limits import require_memory
from pl_negsym.estimators.table import Table

_QUBITS_FOR_NUMBERS = 192  # in all; a wide table is learned from sums of columns, which need one qubit each
_USUAL_COPIES = 4
_QUBITS_FOR_FEW_NUMBERS, _MOST_COPIES = 96, 8  # a few columns can afford more, and so follow sharper curves
_FARTHEST_CENTRE = 2  # standard deviations from the mean, at which a column's outermost qubit is steepest
_MOST_CATEGORIES = 256  # of a column. The rarest beyond those count as unseen
_LEAST_COUNT = 2  # a category that was seen once, such as a name, can only be memorised
_FEW_CATEGORIES = 8  # a column with no more keeps those too, since its table may just be tiny
# A column is skewed if its standard deviation is this many times what its central 80% would give a normal one.
_SKEWED_SPREAD = 1.5
_NORMAL_CENTRAL_80 = 2.563
_QUANTILES = 101
_FARTHEST_RANK = 3  # standard deviations. The extremes of the training rows would otherwise be at 5
_COPIES = 6  # of the encoded rows: their held-out parts, and what training works out from them
_SAMPLED_VALUES = 2**21  # from which quantiles are taken


class _Summary(NamedTuple):
    """For each column: its extremes, whether it has gaps, and whether it has values between the extremes."""

    low: NDArray
    high: NDArray
    has_gaps: NDArray
    has_others: NDArray


def _require_finite(values: NDArray, names: Sequence[str]) -> None:
    """Of some columns (rows, columns) with these names."""
    if (infinite := np.flatnonzero(np.isinf(values).any(0))).size:
        raise ValueError(f"Column {names[infinite[0]]} holds infinity. Write a gap as NaN.")


def _summarise(table: Table) -> _Summary:
    low = np.fmin.reduce([np.fmin.reduce(piece.numbers) for piece in table.pieces()]).astype(float)
    high = np.fmax.reduce([np.fmax.reduce(piece.numbers) for piece in table.pieces()]).astype(float)
    _require_finite(np.stack([low, high]), table.names)
    has_gaps, has_others = np.zeros((2, len(low)), bool)
    for piece in table.pieces():
        if piece.numbers.dtype != bool:
            has_gaps |= np.isnan(piece.numbers).any(0)
            has_others |= ((piece.numbers > low) & (piece.numbers < high)).any(0)
    return _Summary(np.nan_to_num(low), np.nan_to_num(high), has_gaps, has_others)


def _shared_levels(summary: _Summary) -> tuple[float, float] | None:
    """The values that stand for 0 and 1, if the whole table holds no others."""
    levels = set(summary.low) | set(summary.high)
    if summary.has_others.any() or len(levels) > 2:
        return None
    if levels <= {0, 1}:
        return 0.0, 1.0
    return (min(levels), max(levels)) if len(levels) == 2 else None


def _symmetric_range(table: Table, summary: _Summary) -> tuple[float, float]:
    """The two values that negation swaps."""
    if table.texts:
        raise ValueError(
            f"With symmetric=True every column must be numbers, but {table.names[min(table.texts)]} is not."
        )
    low, high = summary.low.min(), summary.high.max()
    if low >= -RANGE_SLACK and high <= 1 + RANGE_SLACK:
        return 0.0, 1.0
    if low >= -1 - RANGE_SLACK and high <= 1 + RANGE_SLACK and _shared_levels(summary) != (-1, 0):
        return -1.0, 1.0
    if levels := _shared_levels(summary):
        return levels
    name = table.names[np.maximum(summary.high, -summary.low).argmax()]
    raise ValueError(
        f"With symmetric=True, X must hold two values, or lie in [0, 1] or in [-1, 1]. It runs from {low:g} to "
        f"{high:g}, and column {name} goes farthest. Scale or threshold it yourself."
    )


def _copies_for(n_numbers: int) -> int:
    usual = min(math.ceil(_QUBITS_FOR_NUMBERS / n_numbers), _USUAL_COPIES)
    return max(usual, min(_QUBITS_FOR_FEW_NUMBERS // n_numbers, _MOST_COPIES))


def _frequent_categories(texts: NDArray[np.str_]) -> list[str]:
    names, counts = np.unique(texts, return_counts=True)
    is_common = counts >= (_LEAST_COUNT if len(names) > _FEW_CATEGORIES else 1)
    by_count = np.argsort(-counts, kind="stable")[: min(is_common.sum(), _MOST_CATEGORIES)]
    return names[np.sort(by_count)].tolist()


def _quantile_transformer(values: NDArray) -> QuantileTransformer:
    """Fitted to quantiles (count, columns), it has those quantiles again. So they are all that must be saved."""
    count = min(_QUANTILES, len(values))
    return QuantileTransformer(n_quantiles=count, output_distribution="normal", subsample=None).fit(values)


@dataclass
class Encoding:
    """Turns a table into values in [0, 1]. All its fields are plain data, and columns are given by their places.

    The qubits are those of `numbers`, then of `bits`, then of `categories`, and then of `gaps`.

    Attributes:
        offset: What is taken from each column.
        scale: What it is then divided by.
        numbers: Columns that this standardises. Each of their qubits is steepest in another part of the range.
        number_copies: The qubits for each of those.
        bits: Columns that this takes to [0, 1].
        bit_copies: The qubits for each of those.
        bounded: Whether a value outside that range is an error. Otherwise it counts as the nearer end.
        skewed: Those of the numbers that are first replaced by the normal values of the same rank.
        quantiles: The quantiles (count, skewed columns) that give those ranks.
        categories: Each column of text with its categories, which get a qubit each. Two share one.
        gaps: Columns that had gaps in training, and so get a qubit that marks them.
    """

    offset: list[float]
    scale: list[float]
    numbers: list[int] = field(default_factory=list)
    number_copies: int = 1
    bits: list[int] = field(default_factory=list)
    bit_copies: int = 1
    bounded: bool = False
    skewed: list[int] = field(default_factory=list)
    quantiles: list[list[float]] = field(default_factory=list)
    categories: list[tuple[int, list[str]]] = field(default_factory=list)
    gaps: list[int] = field(default_factory=list)

    @classmethod
    def learn(cls, table: Table, *, symmetric: bool, copies: int | None) -> Self:
        """The encoding that suits these rows. `copies` is the estimator's `qubits_per_column`."""
        summary = _summarise(table)
        width = len(table.names)
        levels = _symmetric_range(table, summary) if symmetric else None if table.texts else _shared_levels(summary)
        gaps = np.flatnonzero(summary.has_gaps).tolist()
        if levels is not None:
            low, high = map(float, levels)
            # A mark on a gap would not flip with the rest, so under symmetry a gap is just half way.
            settings: dict[str, Any] = {"bit_copies": copies or 1, "bounded": True, "gaps": [] if symmetric else gaps}
            return cls([low] * width, [high - low] * width, bits=list(range(width)), **settings)

        numbers = np.flatnonzero(summary.has_others).tolist()
        encoding = cls(
            offset=summary.low.tolist(),
            scale=np.where(summary.high > summary.low, summary.high - summary.low, 0.0).tolist(),
            numbers=numbers,
            number_copies=copies or _copies_for(max(1, len(numbers))),
            bits=[place for place in np.flatnonzero(~summary.has_others).tolist() if place not in table.texts],
            bit_copies=copies or 1,
            categories=[(place, _frequent_categories(texts)) for place, texts in table.texts.items()],
            gaps=gaps,
        )
        if not encoding.n_qubits:
            raise ValueError(
                f"No value of the text columns {list(table.names)} comes twice, so nothing can be learned."
            )
        if numbers:
            encoding._learn_ranks(table)
            encoding._learn_standardising(table)
        return encoding

    def _learn_ranks(self, table: Table) -> None:
        """In a skewed column, standardising would leave most rows all but equal."""
        sample = table.rows(slice(None, None, 1 + table.n_rows * len(table.names) // _SAMPLED_VALUES))
        values = np.concatenate([piece.numbers[:, self.numbers] for piece in sample.pieces()], dtype=float)
        values.sort(0)  # gaps come last
        present = (~np.isnan(values)).sum(0)
        low, high = (
            np.take_along_axis(values, (share * (present - 1)).astype(int)[None], 0)[0] for share in (0.1, 0.9)
        )
        with np.errstate(over="ignore", invalid="ignore"):  # ranks also suit a column whose variance overflows
            spreads = np.sqrt(np.nan_to_num(StandardScaler().fit(np.where(present, values, 0)).var_, nan=np.inf))
        is_skewed = (high > low) & (spreads > _SKEWED_SPREAD * (high - low) / _NORMAL_CENTRAL_80)
        if is_skewed.any():
            self.skewed = np.array(self.numbers)[is_skewed].tolist()
            self.quantiles = _quantile_transformer(values[:, is_skewed]).quantiles_.tolist()

    def _learn_standardising(self, table: Table) -> None:
        scaler = StandardScaler()
        for piece in table.pieces():
            with np.errstate(over="ignore", invalid="ignore"):  # a column may be all gaps within one piece
                scaler.partial_fit(self._ranked(piece))
        if (overflowed := np.flatnonzero(~np.isfinite(scaler.var_))).size:
            name = table.names[self.numbers[overflowed[0]]]
            raise ValueError(f"Column {name} holds numbers whose squares overflow. Rescale it, and write a gap as NaN.")
        for place, mean, spread in zip(self.numbers, scaler.mean_.tolist(), scaler.scale_.tolist(), strict=True):
            self.offset[place] = mean
            self.scale[place] = spread

    @cached_property
    def _ranks(self) -> QuantileTransformer:
        return _quantile_transformer(np.array(self.quantiles))

    @cached_property
    def _one_hots(self) -> list[OneHotEncoder]:
        return [
            OneHotEncoder(categories=[names], handle_unknown="ignore", sparse_output=False, dtype=bool).fit([names[:1]])
            for _, names in self.categories
            if names
        ]

    @property
    def text_columns(self) -> list[int]:
        return [place for place, _ in self.categories]

    @property
    def copies(self) -> int:
        """The most qubits that a column of numbers or bits has."""
        return self.number_copies if self.numbers else self.bit_copies

    @property
    def n_qubits(self) -> int:
        of_categories = sum(1 if len(names) == 2 else len(names) for _, names in self.categories)
        return (
            len(self.numbers) * self.number_copies + len(self.bits) * self.bit_copies + of_categories + len(self.gaps)
        )

    def _ranked(self, piece: Table) -> NDArray[np.float64]:
        """The columns of `numbers`, before they are standardised."""
        values = piece.numbers[:, self.numbers].astype(float, order="C")
        _require_finite(values, [piece.names[place] for place in self.numbers])
        if self.skewed:
            among_numbers = np.searchsorted(self.numbers, self.skewed)
            values[:, among_numbers] = self._ranks.transform(values[:, among_numbers]).clip(
                -_FARTHEST_RANK, _FARTHEST_RANK
            )
        return values

    def _of_numbers(self, piece: Table, dtype: torch.dtype) -> Tensor:
        """A gap counts as the mean."""
        offset, scale = (np.array(own)[self.numbers] for own in (self.offset, self.scale))
        standard = torch.from_numpy((self._ranked(piece) - offset) / scale).to(dtype).nan_to_num_()
        reach = min(_FARTHEST_CENTRE, (self.number_copies - 1) / 2)
        centres = torch.linspace(-reach, reach, self.number_copies, dtype=dtype)
        return (standard[..., None] - centres).flatten(1).atan_().div_(math.pi).add_(0.5)

    def _of_bits(self, piece: Table) -> NDArray:
        """Booleans, unless some value is neither of its column's two."""
        values = piece.numbers if len(self.bits) == len(piece.names) else piece.numbers[:, self.bits]
        low, span = (np.array(own)[self.bits] for own in (self.offset, self.scale))
        if values.dtype == bool and not low.any() and (span == 1).all():
            return values
        is_high = (values == low + span) & (span > 0)
        if (is_high | (values == low)).all():
            return is_high
        is_gap = np.isnan(values)
        shares = np.divide(values - low, span, out=np.zeros(values.shape), where=(span > 0) & ~is_gap)
        is_outside = np.isinf(values) | (self.bounded & ((shares < -RANGE_SLACK) | (shares > 1 + RANGE_SLACK)))
        if is_outside.any():
            row, place = np.argwhere(is_outside)[0]
            raise ValueError(
                f"The model takes values in [{low[place]:g}, {low[place] + span[place]:g}], but column "
                f"{piece.names[self.bits[place]]} holds {values[row, place]:g}. Prepare X as the training data were."
            )
        # A gap that has a mark of its own is a 0, which keeps the row bits. Any other is half way.
        return np.where(is_gap & ~np.isin(self.bits, self.gaps) & (span > 0), 0.5, shares.clip(0, 1))

    def _of_categories(self, piece: Table) -> list[NDArray]:
        """An unseen category sets no qubit or, where two share one, sets it half way."""
        parts = []
        for (place, names), encoder in zip((own for own in self.categories if own[1]), self._one_hots, strict=True):
            marks = encoder.transform(piece.texts[place].astype(object)[:, None])
            if len(names) == 2:
                is_known = marks.any(1, keepdims=True)
                marks = marks[:, 1:] if is_known.all() else np.where(is_known, marks[:, 1:], 0.5)
            parts.append(marks)
        return parts

    def __call__(self, piece: Table, dtype: torch.dtype) -> Tensor:
        """One of a table's `pieces` as (rows, qubits): booleans if they are all bits, and otherwise of `dtype`."""
        arrays = []
        if self.bits:
            bits = self._of_bits(piece)
            arrays.append(bits.repeat(self.bit_copies, 1) if self.bit_copies > 1 else bits)
        arrays += self._of_categories(piece)
        if self.gaps:
            arrays.append(np.isnan(piece.numbers[:, self.gaps]))
        parts = [torch.from_numpy(np.concatenate(arrays, 1)).contiguous()] if arrays else []
        if self.numbers:
            parts.insert(0, self._of_numbers(piece, dtype))
        joined = torch.cat([part.to(dtype) for part in parts], 1) if len(parts) > 1 else parts[0]
        return joined if joined.dtype == torch.bool else joined.to(dtype)

    def of_all(self, table: Table, dtype: torch.dtype) -> Tensor:
        """The same for a whole table."""
        pieces = (self(piece, dtype) for piece in table.pieces())
        first = next(pieces)
        n_bytes = _COPIES * table.n_rows * self.n_qubits * first.itemsize
        job = f"A dense copy of {table.n_rows:,} rows on {self.n_qubits:,} qubits"
        require_memory(n_bytes, job, "Use fewer rows or columns, as TruncatedSVD gives.")
        return torch.cat([first, *pieces])
