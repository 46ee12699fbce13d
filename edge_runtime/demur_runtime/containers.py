"""Reads the arrays, lists and data frames that rows come in, without importing their libraries."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError

# A tile stays in the cache while it is turned. A power of two of rows would crowd a few sets.
_TILE_ROWS, _TILE_COLUMNS = 2000, 64
_PLAIN_TYPES = {float, int, type(None)}


def column_names(rows: Any) -> Iterable[Any] | None:
    """The names in a dict, a data frame, an Arrow table or a structured array; else None."""
    if isinstance(rows, Mapping):
        return rows.keys()
    if isinstance(rows, np.ndarray | np.void):
        return rows.dtype.names
    # Asked of the type, since pandas gives each column as an attribute.
    known = (name for name in ("column_names", "columns") if hasattr(type(rows), name))
    return next((getattr(rows, name) for name in known), None)


def as_record(row: Any) -> Mapping[Any, Any] | None:
    """One row that names its cells, as a mapping: a named tuple, or a row of pandas or NumPy."""
    if isinstance(row, Mapping):
        return row
    if isinstance(row, np.void) and row.dtype.names:
        return {name: row[name] for name in row.dtype.names}
    convert = getattr(row, "_asdict", None) or getattr(row, "to_dict", None)
    return convert() if callable(convert) else None


def as_cell(value: Any) -> Any:
    """The value in an array or a tensor of no axes, or None if it is masked."""
    if getattr(value, "ndim", 1) or isinstance(value, np.generic):
        return value
    return None if np.ma.is_masked(value) else np.asarray(value)[()]


def as_array(values: Any) -> NDArray[Any]:
    """Any array as a plain one. Masked values become NaN."""
    if hasattr(values, "toarray"):  # a sparse matrix
        values = values.toarray()
    if isinstance(values, np.ma.MaskedArray):
        numeric = values.dtype.kind in "biuf"
        values = np.ma.filled(values.astype(float if numeric else object), np.nan)
    return np.asarray(values)


def as_numbers(values: Any) -> Floats | None:
    """A column that holds only numbers and missing values, as an array; None for any other."""
    kind = getattr(values, "dtype", np.dtype(object)).kind
    if kind in "biuf":
        if not isinstance(values.dtype, np.dtype):  # one of pandas' own types
            values = values.to_numpy(dtype=np.float64, na_value=np.nan)
        return np.asarray(values)
    if kind == "O" and all(type(cell) in _PLAIN_TYPES for cell in values):
        with suppress(OverflowError):
            return np.array(values, dtype=np.float64)
    return None


def factorize(values: Any) -> tuple[Integers, list[Any]]:
    """Each cell's place among the distinct cells, so that each spelling is read once.

    The place of a missing value may be -1.
    """
    places: dict[Any, int] = {}
    try:
        if hasattr(values, "factorize"):
            codes, distinct = values.factorize()
            return codes, distinct.tolist()
        if isinstance(values, np.ndarray) and values.dtype.kind in "biuf":
            distinct, codes = np.unique(values, return_inverse=True)
            return codes, list(distinct)
        cells = map(as_cell, values)
        codes = np.array([places.setdefault(cell, len(places)) for cell in cells], dtype=np.intp)
    except TypeError:
        raise DemurError("a cell holds a list or a mapping; give each a number or text") from None
    return codes, list(places)


def side_by_side(columns: Sequence[Floats]) -> Floats:
    """Columns of one length as float32 rows × columns."""
    table = np.empty((len(columns[0]), len(columns)), np.float32)
    with np.errstate(over="ignore"):
        for start, first in product(
            range(0, len(table), _TILE_ROWS), range(0, len(columns), _TILE_COLUMNS)
        ):
            rows, some = slice(start, start + _TILE_ROWS), slice(first, first + _TILE_COLUMNS)
            table[rows, some] = np.array([each[rows] for each in columns[some]], np.float32).T
    return table
