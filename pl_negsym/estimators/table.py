"""Reading a table as people have it: arrays, data frames and sparse matrices, of numbers, text and gaps."""

import datetime
import functools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.utils import check_array
from torch import Tensor

_PIECE_VALUES = 2**21  # of a block of rows, so that dense copies of it cost little memory
_MANY_NUMBERS = 20  # text that is mostly numbers, with so many different ones, is a numeric column with stray entries
_WRITTEN_NUMBER = re.compile(r"[-+]?[$€£]?\d[\d., ]*[%€]?")  # such as 1,234, which may mean two things
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def is_missing(value: Any) -> bool:
    """Whether it is `None`, NaN, NaT or pandas' NA."""
    try:
        return value is None or bool(value != value)
    except TypeError:  # NA is not even unequal to itself
        return True


def _as_number(value: Any) -> float | None:
    """NaN for a gap, and `None` for text that is no number."""
    if is_missing(value):
        return np.nan
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return value.timestamp()
    if isinstance(value, datetime.date | np.datetime64):
        return _seconds(np.array([value], "datetime64[us]"))[0]
    if not isinstance(value, str | bytes):
        return float(value)
    text = _stripped(value)
    with suppress(ValueError):
        return _as_number(datetime.datetime.fromisoformat(text)) if _ISO_DATE.match(text) else float(text or "nan")
    return None


def _stripped(value: object) -> str:
    return (value.decode() if isinstance(value, bytes) else str(value)).strip()


def _as_text(value: Any) -> str:
    """A category's name, or "" for a gap. 1, 1.0 and "1" are one category."""
    if is_missing(value):
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    text = _stripped(value)
    return "" if text == "nan" else text


def _seconds(times: NDArray) -> NDArray[np.float64]:
    spans = times - np.datetime64(0, "s") if times.dtype.kind == "M" else times
    return spans / np.timedelta64(1, "s")


def _for_each_value(function: Any, values: NDArray) -> list[Any]:
    """`function` of each value. It is called once for each distinct text, since a column repeats few."""
    of_text = functools.cache(function)
    return [of_text(value) if type(value) is str else function(value) for value in values.tolist()]


def _numbers_in(values: NDArray, name: str, *, must_be: bool) -> NDArray[np.float64] | None:
    """A column as numbers, or `None` if it is text and need not be numbers."""
    if values.dtype.kind in "biuf":
        return values.astype(float)
    if values.dtype.kind in "Mm":
        return _seconds(values)
    try:
        numbers = _for_each_value(_as_number, values)
    except TypeError as error:
        raise TypeError(f"Column {name} holds something that is neither text nor a number: {error}") from None
    if None not in numbers:
        return np.array(numbers, float)
    strays = [_stripped(value) for value, number in zip(values, numbers, strict=True) if number is None]
    others = [text for text in strays if not _WRITTEN_NUMBER.fullmatch(text)]
    figures: list[float | str] = [number for number in numbers if number is not None and not np.isnan(number)]
    figures += [text for text in strays if _WRITTEN_NUMBER.fullmatch(text)]
    looks_numeric = len(figures) >= len(others) and len(set(figures)) >= _MANY_NUMBERS
    if must_be or looks_numeric:
        remedy = "" if must_be else " If the column holds categories, give it pandas' category type."
        raise ValueError(
            f"Column {name} holds numbers, but also {strays[0]!r}. Convert that, or write a gap as None or NaN.{remedy}"
        )
    return None


class Table(NamedTuple):
    """Rows of numbers and of text.

    Attributes:
        numbers: All the columns (rows, columns), dense or sparse, with NaN for a gap and 0 in a column of text.
        texts: Each column of text (rows,) by its place, with "" for a gap.
        names: What to call each column in a message.
    """

    numbers: Any
    texts: dict[int, NDArray[np.str_]]
    names: Sequence[str]

    @property
    def n_rows(self) -> int:
        return self.numbers.shape[0]

    def rows(self, chosen: Any) -> "Table":
        return Table(self.numbers[chosen], {place: own[chosen] for place, own in self.texts.items()}, self.names)

    def pieces(self) -> Iterator["Table"]:
        """Blocks of rows, each with dense numbers."""
        step = max(1, _PIECE_VALUES // self.numbers.shape[1])
        for start in range(0, self.n_rows, step):
            piece = self.rows(slice(start, start + step))
            yield piece._replace(numbers=piece.numbers.toarray()) if sparse.issparse(piece.numbers) else piece


def _is_frame(X: Any) -> bool:
    return hasattr(X, "columns") and hasattr(X, "dtypes")


def _columns_of(X: Any) -> list[Any]:
    return [X.iloc[:, place] for place in range(X.shape[1])] if hasattr(X, "iloc") else [X[name] for name in X.columns]


def _is_categorical(column: Any) -> bool:
    return str(getattr(column, "dtype", "")).lower().startswith(("categor", "enum"))


def in_order(X: Any, names: Sequence[str] | None) -> Any:
    """A data frame with its columns in this order, if it has just those."""
    if names is None or not _is_frame(X) or list(X.columns) == list(names):
        return X
    return X[list(names)] if sorted(map(str, X.columns)) == sorted(names) else X


def as_array_like(X: Any) -> Any:
    """A data frame as it is, and anything else as a checked array or sparse matrix."""
    if _is_frame(X) and min(X.shape):
        return X
    if isinstance(X, Tensor):
        X = X.numpy(force=True)
    elif isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US":
        X = np.array(X, object)  # NumPy would turn every entry into text
    return check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, input_name="X")


def read_table(X: Any, text_columns: Sequence[int] | None = None) -> Table:
    """What `as_array_like` gave. Without `text_columns`, those are the columns that are categories or no numbers."""
    names = [repr(name) for name in X.columns] if _is_frame(X) else [str(place) for place in range(X.shape[1])]
    if not _is_frame(X) and X.dtype.kind in "biuf" and not text_columns:
        return Table(X, {}, names)
    if sparse.issparse(X):
        raise ValueError("X held categories in training, so it cannot be a sparse matrix now.")
    columns = _columns_of(X) if _is_frame(X) else list(X.T)
    numbers, texts = np.zeros(X.shape), {}
    for place, (column, name) in enumerate(zip(columns, names, strict=True)):
        is_text = _is_categorical(column) if text_columns is None else place in text_columns
        values = np.asarray(column)
        if values.dtype.kind == "c":
            raise ValueError(f"Complex data not supported, and column {name} holds some.")
        found = None if is_text else _numbers_in(values, name, must_be=text_columns is not None)
        if found is None:
            texts[place] = np.array(_for_each_value(_as_text, values), str)
        else:
            numbers[:, place] = found
    return Table(numbers, texts, names)
