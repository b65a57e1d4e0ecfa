"""Reading a table as people have it: arrays, data frames and sparse matrices, of numbers, text and missing values.

A missing value is called a gap.
"""

import datetime
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeGuard, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.utils import check_array
from torch import Tensor

_Result = TypeVar("_Result")

NUMERIC_KINDS = "biuf"  # NumPy's codes for the dtypes of booleans, integers, unsigned integers and floats
_TIME_KINDS = "Mm"  # dates and durations
_TEXT_KINDS = "US"  # strings and bytes

_PIECE_VALUES = 2**21  # in a piece of a table, so that dense copies of it cost little memory
_MANY_NUMBERS = 20  # text that is mostly numbers, with so many different ones, is a numeric column with stray entries
_WRITTEN_NUMBER = re.compile(r"[-+]?[$€£]?\d[\d., ]*[%€]?")  # such as 1,234, which may mean two things
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


class DataFrame(Protocol):
    """What is used of a data frame, so that no library of data frames needs to be installed."""

    @property
    def columns(self) -> Sequence[object]: ...

    @property
    def shape(self) -> tuple[int, int]: ...

    def __getitem__(self, names: object) -> Any: ...


Matrix: TypeAlias = np.ndarray | sparse.sparray | sparse.spmatrix
TableLike: TypeAlias = ArrayLike | Matrix | DataFrame  # what an estimator takes as X
CheckedInput: TypeAlias = Matrix | DataFrame  # the same, once it is known to have two axes


class Table(NamedTuple):
    """Rows of numbers and of text.

    Attributes:
        numbers: All the columns (rows, columns), dense or sparse, with NaN for a gap and 0 in a column of text.
        texts: Each column of text (rows,) by its index, with "" for a gap.
        names: What to call each column in a message.
    """

    numbers: Matrix
    texts: dict[int, NDArray[np.str_]]
    names: Sequence[str]

    @property
    def n_rows(self) -> int:
        """The number of rows."""
        return self.numbers.shape[0]

    def rows(self, chosen: slice | np.ndarray) -> "Table":
        """The table of the rows that a slice, a mask or an array of indices chooses."""
        texts = {column: values[chosen] for column, values in self.texts.items()}
        return Table(self.numbers[chosen], texts, self.names)

    def pieces(self) -> Iterator["Table"]:
        """The table in pieces of consecutive rows, each with dense numbers and small enough to copy freely."""
        rows_in_piece = max(1, _PIECE_VALUES // self.numbers.shape[1])
        for start in range(0, self.n_rows, rows_in_piece):
            piece = self.rows(slice(start, start + rows_in_piece))
            if not isinstance(piece.numbers, np.ndarray):
                piece = piece._replace(numbers=piece.numbers.toarray())
            yield piece


# Whole tables


def in_order(X: TableLike, names: Sequence[str]) -> TableLike:
    """A data frame with its columns in the order of `names`, if it has just those. Anything else stays as it is."""
    if not _is_frame(X) or list(X.columns) == list(names):
        return X
    has_same_columns = sorted(map(str, X.columns)) == sorted(names)
    return X[list(names)] if has_same_columns else X


def checked_input(X: TableLike) -> CheckedInput:
    """A data frame as it is, and anything else as an array or sparse matrix that scikit-learn has checked."""
    if _is_frame(X) and min(X.shape) > 0:  # an empty one gets scikit-learn's error
        return X
    if isinstance(X, Tensor):
        X = X.numpy(force=True)
    elif isinstance(X, list | tuple) and np.asarray(X).dtype.kind in _TEXT_KINDS:
        X = np.array(X, object)  # NumPy would turn every entry into text
    return check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X")


def read_table(X: CheckedInput, text_columns: Sequence[int] | None = None) -> Table:
    """Sort the columns of `X` into numbers and text.

    Args:
        X: What `checked_input` gave.
        text_columns: The columns that were text in training. All others must then be numbers. By default, a column
            is text if it has a categorical dtype or cannot be read as numbers.
    """
    if _is_frame(X):
        names = [repr(name) for name in X.columns]
        return _read_columns(_columns_of(X), names, X.shape[0], text_columns)
    matrix = cast(Matrix, X)
    names = [str(index) for index in range(matrix.shape[1])]
    if matrix.dtype.kind in NUMERIC_KINDS and not text_columns:
        return Table(matrix, {}, names)
    if sparse.issparse(matrix):
        raise ValueError("X held categories in training, so it cannot be a sparse matrix now.")
    return _read_columns(list(matrix.T), names, len(matrix), text_columns)


def _is_frame(X: object) -> TypeGuard[DataFrame]:
    return hasattr(X, "columns") and hasattr(X, "dtypes")


def _columns_of(frame: DataFrame) -> list[ArrayLike]:
    if hasattr(frame, "iloc"):  # pandas, whose columns may share a name
        return [frame.iloc[:, index] for index in range(frame.shape[1])]
    return [frame[name] for name in frame.columns]


def _read_columns(columns: list[ArrayLike], names: list[str], n_rows: int, text_columns: Sequence[int] | None) -> Table:
    numbers = np.zeros((n_rows, len(columns)))
    texts = {}
    for index, (column, name) in enumerate(zip(columns, names, strict=True)):
        is_text = _is_categorical(column) if text_columns is None else index in text_columns
        values = np.asarray(column)
        if values.dtype.kind == "c":
            raise ValueError(f"Complex data not supported, and column {name} holds some.")
        as_numbers = None if is_text else _numbers_in(values, name, may_be_text=text_columns is None)
        if as_numbers is None:
            texts[index] = np.array(_for_each_value(_as_text, values), str)
        else:
            numbers[:, index] = as_numbers
    return Table(numbers, texts, names)


# Single columns


def _is_categorical(column: ArrayLike) -> bool:
    """Whether a frame's column has the dtype `category` of pandas, or `Categorical` or `Enum` of polars."""
    dtype_name = str(getattr(column, "dtype", "")).lower()
    return dtype_name.startswith(("categor", "enum"))


def _numbers_in(values: np.ndarray, name: str, *, may_be_text: bool) -> NDArray[np.float64] | None:
    """A column as numbers, or `None` if it is text and may be. Dates and durations count in seconds."""
    if values.dtype.kind in NUMERIC_KINDS:
        return values.astype(float)
    if values.dtype.kind in _TIME_KINDS:
        return _seconds(values)
    try:
        numbers = _for_each_value(_as_number, values)
    except TypeError as error:
        raise TypeError(f"Column {name} holds something that is neither text nor a number: {error}") from None
    if None not in numbers:
        return np.array(numbers, float)

    unread = [_stripped(value) for value, number in zip(values, numbers, strict=True) if number is None]
    if may_be_text and not _looks_numeric(numbers, unread):
        return None
    message = f"Column {name} holds numbers, but also {unread[0]!r}. Convert that, or write a gap as None or NaN."
    if may_be_text:
        message += " If the column holds categories, give it pandas' category type."
    raise ValueError(message)


def _looks_numeric(numbers: list[float | None], unread: list[str]) -> bool:
    """Whether a column was meant as numbers, given what `_as_number` made of it and the texts that it left unread."""
    read_numbers = [number for number in numbers if number is not None and not np.isnan(number)]
    written_numbers = [text for text in unread if _WRITTEN_NUMBER.fullmatch(text)]
    numeric_entries = [*read_numbers, *written_numbers]
    n_other_entries = len(unread) - len(written_numbers)
    return len(numeric_entries) >= n_other_entries and len(set(numeric_entries)) >= _MANY_NUMBERS


def _seconds(times: np.ndarray) -> NDArray[np.float64]:
    """Durations in seconds, and dates in seconds since 1970."""
    is_date = times.dtype.kind == "M"
    durations = times - np.datetime64(0, "s") if is_date else times
    return durations / np.timedelta64(1, "s")


def _for_each_value(function: Callable[[object], _Result], values: np.ndarray) -> list[_Result]:
    """`function` of each value. It is called once for each distinct text, since a column repeats few."""
    cached = functools.cache(function)
    return [cached(value) if type(value) is str else function(value) for value in values.tolist()]


# Single values


def is_missing(value: object) -> bool:
    """Whether a value is `None`, NaN, NaT or pandas' NA."""
    try:
        return value is None or bool(value != value)
    except TypeError:  # NA is not even unequal to itself
        return True


def _as_number(value: Any) -> float | None:
    """A value as a number: NaN for a gap, seconds for a date, and `None` for text that is no number."""
    if is_missing(value):
        return np.nan
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return value.timestamp()
    if isinstance(value, datetime.date | np.datetime64):
        return _seconds(np.array([value], "datetime64[us]"))[0]
    if not isinstance(value, str | bytes):
        return float(value)

    text = _stripped(value)
    if not text:
        return np.nan
    with suppress(ValueError):
        if _ISO_DATE.match(text):
            return _as_number(datetime.datetime.fromisoformat(text))
        return float(text)
    return None


def _as_text(value: object) -> str:
    """A value as the name of a category, or "" for a gap. 1, 1.0 and "1" are one category."""
    if is_missing(value):
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    text = _stripped(value)
    return "" if text == "nan" else text


def _stripped(value: object) -> str:
    text = value.decode() if isinstance(value, bytes) else str(value)
    return text.strip()
