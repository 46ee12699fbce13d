"""Decides from training rows which columns are numbers, which categories, and which useless."""

import math
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from demur.data.tables.limits import LARGEST_VALUE, MOST_CATEGORIES
from demur.data.tables.privacy import without_private_values
from demur.data.tables.spellings import count_cells, distinct_values, spellings
from demur_runtime import cells
from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError, suggest
from demur_runtime.schema import Column

_MANY_SPELLINGS = 5 * MOST_CATEGORIES


def find_column(name: str, names: Iterable[str], option: str) -> str:
    """The column that the user means by `name`."""
    names = list(names)
    if name in names:
        return name
    matches = [each for each in names if cells.fold_name(each) == cells.fold_name(name)]
    if len(matches) != 1:
        raise DemurError(f'{option}: the table has no column "{name}"; {suggest(name, names)}')
    return matches[0]


def identify(values: "pd.Series[Any]", remedy: str) -> tuple[Integers, list[str]]:
    """For a column of identifiers: each row's place among their sorted names, and those names."""
    names = sorted(spellings(count_cells(values, ())).values())
    places = Column(str(values.name), (*names, "")).encode(values, frozenset())
    if (empty := np.isnan(places)).any():
        raise DemurError(f'column "{values.name}": row {values.index[empty][0]} is empty; {remedy}')
    if (unclear := places < 0).any():
        raise DemurError(
            f'column "{values.name}": row {values.index[unclear][0]} holds '
            f'"{values[unclear].iloc[0]}", which may be either of two others; spell it as one is'
        )
    return places.astype(int), names


def infer_column(
    values: "pd.Series[Any]",
    marks: Collection[str] = (),
    decimal: str = "",
    categorical: bool = False,
    groups: Integers | None = None,
) -> Column:
    """A column's kind, and the categories that are not private to a few rows or one group."""
    column = _with_every_value(values, marks, decimal, categorical, warn=True)
    if not column.categories:
        return column
    return without_private_values(column, column.encode(values, frozenset(marks)), groups)


def usable_columns(frame: pd.DataFrame, groups: Integers | None = None) -> tuple[Column, ...]:
    """Every column of a frame in memory, where none can be left out with a setting."""
    found = tuple(infer_column(values, groups=groups) for _, values in frame.items())
    for column in found:
        require_usable(column, column.encode(frame[column.name], frozenset()))
    return found


def is_free_text(column: Column) -> bool:
    """Whether none of a column's values could be named, so that they all read alike."""
    return column.pooled and len(column.categories) == 1


def _with_every_value(
    values: "pd.Series[Any]",
    marks: Collection[str],
    decimal: str = "",
    categorical: bool = False,
    warn: bool = False,
) -> Column:
    """A column that is nearly all numbers stays numeric, so that encoding names its odd cell."""
    name = str(values.name)
    categorical = categorical or values.dtype.kind == "b" or values.dtype.name == "category"
    if values.dtype.kind in "iuf" and not categorical:
        present = values.dropna()
        return Column(
            name, thousands=bool((present.abs() >= 1000).any() and (present % 1 == 0).all())
        )
    counts = count_cells(values, marks)
    if not categorical:
        read = {cell: cells.read_number(cell, ".") for cell in counts}
        words = sum(counts[cell] for cell, number in read.items() if number is None)
        numbers = [counts[c] for c, n in read.items() if n is not None and not math.isnan(n)]
        # "0", "1", "2" and "3+" are categories; many numbers and a word are a slip.
        if words <= sum(numbers) * (1.0 if len(numbers) > 20 else 0.05):
            return Column(name, decimal=cells.decimal_mark(counts) or decimal)
    found = distinct_values(name, counts) if warn else spellings(counts).values()
    return Column(name, tuple(sorted(found)))


def reason_to_leave_out(column: Column, training: Floats) -> str | None:
    """Why a column can teach the model nothing that holds for new rows, if so."""
    present = training[~np.isnan(training)]
    if len(present) == 0:
        return "empty"
    if is_free_text(column):
        return "identifiers or free text"
    if len(present) == len(training) and present.min() == present.max():
        return "constant"
    return None


def reason_to_leave_unread(training: "pd.Series[Any]", marks: Collection[str]) -> str | None:
    """The verdict on text, from its first values: reading all may take minutes."""
    if training.dtype.kind in "biuf":
        return None
    distinct = training.drop_duplicates()
    is_long = len(distinct) > _MANY_SPELLINGS
    some = _with_every_value(distinct.head(_MANY_SPELLINGS) if is_long else training, marks)
    if len(some.categories) <= (MOST_CATEGORIES if is_long else 0):
        return None
    count = len(distinct) if is_long else len(some.categories)
    present = int((training.notna() & (training != "")).sum())
    if count > max(20, present // 5):
        return "identifiers or free text"
    if (training.value_counts() > 1).sum() > MOST_CATEGORIES:
        raise _too_many_categories(some.name, count)
    return None


def _too_many_categories(name: str, count: int) -> DemurError:
    return DemurError(
        f'column "{name}" has {count} categories, and the limit is {MOST_CATEGORIES}; '
        "group them, or leave it out with --drop"
    )


def require_usable(column: Column, training: Floats) -> None:
    """Refuse a column, given as float64, that a float32 model cannot hold."""
    if len(column.categories) > MOST_CATEGORIES:
        raise _too_many_categories(column.name, len(column.categories))
    finite = training[np.isfinite(training)].astype(np.float64)
    if len(finite) == 0 or finite.min() == finite.max() == 0:
        return
    largest = np.abs(finite).max()
    if not 1 / LARGEST_VALUE <= largest <= LARGEST_VALUE:
        raise DemurError(
            f'column "{column.name}" reaches {largest:g}, which float32 arithmetic cannot handle; '
            "give it in other units, or leave it out with --drop"
        )
    center, spread = np.median(finite), finite.std()
    lost = np.abs(finite - finite.astype(np.float32)).max()
    if spread > 1e-13 * largest and lost > spread / 100:
        raise DemurError(
            f'column "{column.name}" varies by {spread:.2g} around {center:.12g}, too finely for '
            f"float32; subtract {center:.12g} from it, or leave it out with --drop"
        )
