"""How each column of a table reaches the qubits."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, StandardScaler
from torch import Tensor

from pl_negsym.checks import RANGE_SLACK
from pl_negsym.engines.limits import require_memory
from pl_negsym.estimators import columns
from pl_negsym.estimators.table import Table

# A column of numbers gets several qubits, its copies. There are the usual number, as far as a budget for all allows.
_USUAL_COPIES = 4
_QUBITS_FOR_NUMBERS = 192  # a wide table is learned from sums of columns, which need only one qubit each
# A few columns can afford more within a smaller budget, and so follow sharper curves.
_MOST_COPIES = 8
_QUBITS_FOR_FEW_NUMBERS = 96

_FARTHEST_CENTRE = 2  # standard deviations from the mean, at which a column's outermost qubit is steepest
_N_QUANTILES = 101  # of a skewed column: every percentile
_FARTHEST_RANK = 3  # standard deviations. The extremes of the training rows would otherwise be at 5
_HALF_WAY = 0.5  # the input of a qubit whose bit is unknown
_TIMES_IN_MEMORY = 6  # the encoded rows, their held-out parts, and what training works out from them


@dataclass
class Encoding:
    """How an estimator turns each row of a table into the inputs of its qubits, which are values in [0, 1].

    Each column is one of numbers, of bits (it has just two values) or of categories. A missing value is called a gap.
    The qubits are those of `numbers`, then of `bits`, then of `categories`, and then of `gaps`. All the fields are
    plain data, and columns are given by their indices.

    Attributes:
        offset: For each column, what is subtracted from it.
        scale: For each column, what it is then divided by.
        numbers: The columns that this standardises. Each of their qubits is steepest in another part of the range.
        number_copies: The number of qubits for each of those.
        bits: The columns that this takes to [0, 1].
        bit_copies: The number of qubits for each of those.
        bounded: Whether a value outside that range is an error. Otherwise it counts as the nearer end.
        skewed: Those of the numbers that are first replaced by the normal values of the same rank.
        quantiles: The quantiles (count, skewed columns) that give those ranks.
        categories: Each column of text with its categories, which get a qubit each. If there are two, they share one.
        gaps: The columns that had gaps in training, and so get a qubit that marks them.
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

    @property
    def text_columns(self) -> list[int]:
        """The columns that hold categories."""
        return [column for column, _ in self.categories]

    @property
    def copies(self) -> int:
        """The most qubits that a column of numbers or bits has."""
        return self.number_copies if self.numbers else self.bit_copies

    @property
    def n_qubits(self) -> int:
        """The number of data qubits in all."""
        for_numbers = len(self.numbers) * self.number_copies
        for_bits = len(self.bits) * self.bit_copies
        for_categories = sum(1 if len(names) == 2 else len(names) for _, names in self.categories)
        return for_numbers + for_bits + for_categories + len(self.gaps)

    # Learning it

    @classmethod
    def learn(cls, table: Table, *, symmetric: bool, copies: int | None) -> Self:
        """The encoding that suits a table.

        Args:
            table: The training rows.
            symmetric: Whether the negation of a row must give the negation of the qubits' inputs.
            copies: The estimator's `qubits_per_column`.
        """
        summary = columns.summarise(table)
        gaps = np.flatnonzero(summary.has_gaps).tolist()
        if symmetric:
            # A mark on a gap would not flip with the rest, so under symmetry a gap is just half way.
            return cls._all_bits(table, columns.symmetric_levels(table, summary), copies, gaps=[])
        levels = None if table.texts else columns.shared_levels(summary)
        if levels is not None:
            return cls._all_bits(table, levels, copies, gaps)
        return cls._column_by_column(table, summary, copies, gaps)

    @classmethod
    def _all_bits(cls, table: Table, levels: columns.Levels, copies: int | None, gaps: list[int]) -> Self:
        """The encoding that takes the same two levels to 0 and 1 in every column."""
        n_columns = len(table.names)
        low, high = map(float, levels)
        return cls(
            offset=[low] * n_columns,
            scale=[high - low] * n_columns,
            bits=list(range(n_columns)),
            bit_copies=copies or 1,
            bounded=True,
            gaps=gaps,
        )

    @classmethod
    def _column_by_column(cls, table: Table, summary: columns.Summary, copies: int | None, gaps: list[int]) -> Self:
        """The encoding that treats each column as what it is: numbers, bits or categories."""
        numbers = np.flatnonzero(summary.has_values_between).tolist()
        two_valued = np.flatnonzero(~summary.has_values_between).tolist()
        encoding = cls(
            offset=summary.low.tolist(),
            scale=np.where(summary.high > summary.low, summary.high - summary.low, 0.0).tolist(),
            numbers=numbers,
            number_copies=copies or _default_copies(max(1, len(numbers))),
            bits=[column for column in two_valued if column not in table.texts],
            bit_copies=copies or 1,
            categories=[(column, columns.frequent_categories(texts)) for column, texts in table.texts.items()],
            gaps=gaps,
        )
        if encoding.n_qubits == 0:
            raise ValueError(
                f"No value of the text columns {list(table.names)} comes twice, so nothing can be learned."
            )
        if numbers:
            encoding._learn_ranks(table)
            encoding._learn_standardising(table)
        return encoding

    def _learn_ranks(self, table: Table) -> None:
        """Set `skewed` and `quantiles`. In a skewed column, standardising alone would leave most rows all but equal."""
        values = columns.sorted_sample(table, self.numbers)
        is_skewed = columns.are_skewed(values)
        if is_skewed.any():
            self.skewed = np.array(self.numbers)[is_skewed].tolist()
            self.quantiles = _quantile_transformer(values[:, is_skewed]).quantiles_.tolist()

    def _learn_standardising(self, table: Table) -> None:
        """Set the `offset` and `scale` of each column of numbers to its mean and standard deviation."""
        scaler = StandardScaler()
        for piece in table.pieces():
            with np.errstate(over="ignore", invalid="ignore"):  # a column may be all gaps within one piece
                scaler.partial_fit(self._unstandardised(piece))
        overflowed = np.flatnonzero(~np.isfinite(scaler.var_))
        if overflowed.size:
            name = table.names[self.numbers[overflowed[0]]]
            raise ValueError(f"Column {name} holds numbers whose squares overflow. Rescale it, and write a gap as NaN.")
        for column, mean, spread in zip(self.numbers, scaler.mean_.tolist(), scaler.scale_.tolist(), strict=True):
            self.offset[column] = mean
            self.scale[column] = spread

    # Applying it

    def encode_table(self, table: Table, dtype: torch.dtype) -> Tensor:
        """The qubits' inputs (rows, qubits) for a whole table, if they fit in memory; see `encode_piece`."""
        encoded_pieces = (self.encode_piece(piece, dtype) for piece in table.pieces())
        first = next(encoded_pieces)  # it shows whether they are booleans
        n_bytes = _TIMES_IN_MEMORY * table.n_rows * self.n_qubits * first.itemsize
        job = f"A dense copy of {table.n_rows:,} rows on {self.n_qubits:,} qubits"
        require_memory(n_bytes, job, "Use fewer rows or columns, as TruncatedSVD gives.")
        return torch.cat([first, *encoded_pieces])

    def encode_piece(self, piece: Table, dtype: torch.dtype) -> Tensor:
        """The qubits' inputs (rows, qubits) for one of a table's `pieces`: booleans if all are bits, else `dtype`."""
        discrete = self._encode_discrete(piece)
        if discrete is None:
            return self._encode_numbers(piece, dtype)
        if self.numbers:
            return torch.cat([self._encode_numbers(piece, dtype), discrete.to(dtype)], 1)
        return discrete if discrete.dtype == torch.bool else discrete.to(dtype)

    def _encode_discrete(self, piece: Table) -> Tensor | None:
        """The inputs of the qubits of `bits`, `categories` and `gaps`, or `None` if there are no such qubits."""
        arrays = []
        if self.bits:
            bits = self._encode_bits(piece)
            arrays.append(bits.repeat(self.bit_copies, 1) if self.bit_copies > 1 else bits)
        arrays += self._encode_categories(piece)
        if self.gaps:
            arrays.append(np.isnan(piece.numbers[:, self.gaps]))
        if not arrays:
            return None
        return torch.from_numpy(np.concatenate(arrays, 1)).contiguous()

    def _encode_numbers(self, piece: Table, dtype: torch.dtype) -> Tensor:
        """Each copy of a column gets 1/2 + arctan(z - centre) / pi of its standard score z. A gap counts as z = 0."""
        means = np.array(self.offset)[self.numbers]
        spreads = np.array(self.scale)[self.numbers]
        scores = (self._unstandardised(piece) - means) / spreads
        standard_scores = torch.from_numpy(scores).to(dtype).nan_to_num_()

        farthest_centre = min(_FARTHEST_CENTRE, (self.number_copies - 1) / 2)
        centres = torch.linspace(-farthest_centre, farthest_centre, self.number_copies, dtype=dtype)
        distances = (standard_scores[..., None] - centres).flatten(1)
        return distances.atan_().div_(math.pi).add_(0.5)

    def _unstandardised(self, piece: Table) -> NDArray[np.float64]:
        """The columns of `numbers`, where the skewed ones are replaced by the normal values of the same rank."""
        values = piece.numbers[:, self.numbers].astype(float, order="C")
        columns.require_finite(values, [piece.names[column] for column in self.numbers])
        if self.skewed:
            among_numbers = np.searchsorted(self.numbers, self.skewed)
            normal_values = self._rank_transformer.transform(values[:, among_numbers])
            values[:, among_numbers] = normal_values.clip(-_FARTHEST_RANK, _FARTHEST_RANK)
        return values

    def _encode_bits(self, piece: Table) -> np.ndarray:
        """The columns of `bits` as booleans or, if some value is neither of its column's two, as values in [0, 1]."""
        all_are_bits = len(self.bits) == len(piece.names)
        values = piece.numbers if all_are_bits else piece.numbers[:, self.bits]
        low = np.array(self.offset)[self.bits]
        span = np.array(self.scale)[self.bits]  # 0 for a column that was constant in training
        if values.dtype == bool and not low.any() and (span == 1).all():
            return values
        is_high = (values == low + span) & (span > 0)
        if (is_high | (values == low)).all():
            return is_high

        is_gap = np.isnan(values)
        shares = np.divide(values - low, span, out=np.zeros(values.shape), where=(span > 0) & ~is_gap)
        is_refused = np.isinf(values)
        if self.bounded:
            is_refused |= (shares < -RANGE_SLACK) | (shares > 1 + RANGE_SLACK)
        if is_refused.any():
            row, index = np.argwhere(is_refused)[0]
            raise ValueError(
                f"The model takes values in [{low[index]:g}, {low[index] + span[index]:g}], but column "
                f"{piece.names[self.bits[index]]} holds {values[row, index]:g}. Prepare X as the training data were."
            )
        # A gap that has a qubit to mark it is a 0, so that the row still holds only bits. Any other is half way.
        has_mark = np.isin(self.bits, self.gaps)
        is_half_way = is_gap & ~has_mark & (span > 0)
        return np.where(is_half_way, _HALF_WAY, shares.clip(0, 1))

    def _encode_categories(self, piece: Table) -> list[np.ndarray]:
        """Each column of text, one-hot. An unseen category sets no qubit or, where two share one, sets it half way."""
        arrays = []
        for column, encoder in self._one_hot_encoders.items():
            one_hot = encoder.transform(piece.texts[column].astype(object)[:, None])
            if one_hot.shape[1] != 2:
                arrays.append(one_hot)
                continue
            is_second = one_hot[:, 1:]
            is_known = one_hot.any(1, keepdims=True)
            arrays.append(is_second if is_known.all() else np.where(is_known, is_second, _HALF_WAY))
        return arrays

    @cached_property
    def _rank_transformer(self) -> QuantileTransformer:
        return _quantile_transformer(np.array(self.quantiles))

    @cached_property
    def _one_hot_encoders(self) -> dict[int, OneHotEncoder]:
        """The encoder of each column of text that has any categories."""
        encoders = {}
        for column, names in self.categories:
            if names:
                encoder = OneHotEncoder(categories=[names], handle_unknown="ignore", sparse_output=False, dtype=bool)
                encoders[column] = encoder.fit([names[:1]])  # it knows its categories, so any one row will do
        return encoders


def _default_copies(n_columns: int) -> int:
    """The number of qubits for each of so many columns of numbers."""
    usual = min(math.ceil(_QUBITS_FOR_NUMBERS / n_columns), _USUAL_COPIES)
    if_few = min(_QUBITS_FOR_FEW_NUMBERS // n_columns, _MOST_COPIES)
    return max(usual, if_few)


def _quantile_transformer(values: NDArray[np.float64]) -> QuantileTransformer:
    """A transformer from each column of `values` (rows, columns) to the normal values of the same rank.

    Fitted to its own quantiles, it has those quantiles again. So they are all that must be saved.
    """
    n_quantiles = min(_N_QUANTILES, len(values))
    return QuantileTransformer(n_quantiles=n_quantiles, output_distribution="normal", subsample=None).fit(values)
