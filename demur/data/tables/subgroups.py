"""The subgroups that one column parts rows into, such as sexes or bands of age."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from demur.data.tables import columns
from demur.data.tables.privacy import POOL
from demur_runtime.arrays import Floats, Integers
from demur_runtime.errors import DemurError
from demur_runtime.schema import Column
from demur_runtime.stored import stored

_MOST_SUBGROUPS = 30  # beyond these, the smallest are pooled
_MOST_CODES = 12  # a column with more numbers is cut at its quartiles
_MISSING = "(missing)"


@stored("subgroups", "column", "names", "indexes")
@dataclass(frozen=True, eq=False)
class Subgroups:
    column: str
    names: tuple[str, ...]
    indexes: Integers  # for each row, its place among the names


def subgroups_of(column: Column, values: Floats) -> Subgroups:
    """`values` are the column's features."""
    present = np.isfinite(values)
    if column.categories:
        names, places = list(column.categories), values[present].astype(int)
    elif len(levels := np.unique(values[present])) <= _MOST_CODES:
        names = [np.format_float_positional(each, trim="-") for each in levels]
        places = np.searchsorted(levels, values[present])
    else:
        edges = _quartiles(values[present])
        texts = [np.format_float_positional(each, trim="-") for each in edges]
        names = [f"under {texts[0]}", *(f"{a} to under {b}" for a, b in pairwise(texts))]
        names.append(f"{texts[-1]} or more")
        places = np.searchsorted(edges.astype(values.dtype), values[present], "right")
    counts = np.bincount(places[places >= 0], minlength=len(names))
    kept = [k for k in np.argsort(-counts, kind="stable")[:_MOST_SUBGROUPS] if names[k] != POOL]
    indexes = np.full(len(values), len(names) + 1)
    indexes[present] = np.where(np.isin(places, kept), places, len(names))
    found, indexes = np.unique(indexes, return_inverse=True)
    return Subgroups(column.name, tuple([*names, POOL, _MISSING][k] for k in found), indexes)


def read_subgroups(
    cells: "pd.Series[Any]", marks: Collection[str], groups: Integers | None = None
) -> Subgroups:
    """Text that few rows or one of `groups` hold is pooled, as it is in a model."""
    column = columns.infer_column(cells, marks, groups=groups)
    return subgroups_of(column, column.encode(cells, frozenset(marks)))


def each_group(cells: "pd.Series[Any]") -> Subgroups:
    """A subgroup for each subject or the like. Only numbered names, such as S07, are kept."""
    names, places = np.unique(cells.map(str).str.removesuffix(".0"), return_inverse=True)
    order = sorted(range(len(names)), key=lambda place: (len(names[place]), names[place]))
    is_numbered = all(re.fullmatch(r"[^\W\d]{0,12}[ -]?\d{1,4}", name) for name in names)
    shown = [names[k] if is_numbered else f"group {rank + 1}" for rank, k in enumerate(order)]
    return Subgroups(str(cells.name), tuple(shown), np.argsort(order)[places])


def spare_subgroups(
    cells: pd.DataFrame, marks: Collection[str], groups: Integers | None, group: str | None = None
) -> tuple[Subgroups, ...]:
    """Of columns that are no inputs, those that part these rows into subgroups.

    The column `group` gives one for each of its values, if they are few.
    """
    found = []
    for name, values in cells.items():
        count = values.nunique()
        if name == group and count <= _MOST_SUBGROUPS:
            found.append(each_group(values))
        elif count > 1 and (values.dtype.kind in "iuf" or count <= 10 * _MOST_SUBGROUPS):
            try:
                found.append(read_subgroups(values, marks, groups))
            except DemurError:  # an odd cell in a column that is left out must not stop a build
                continue
    return tuple(each for each in found if len(each.names) > 1)


def _quartiles(values: Floats) -> Floats:
    """Rounded to between a tenth and a hundredth of the values' spread, so that they read well."""
    low, *edges, high = np.quantile(values.astype(float), [0.05, 0.25, 0.5, 0.75, 0.95])
    digits = 1 - int(np.floor(np.log10((high - low) or np.ptp(values))))
    return np.unique(np.round(edges, digits))
