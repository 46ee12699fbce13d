"""Finds the numbers that loggers and surveys write in place of a missing value.

Read as a value, one -999 among temperatures would set the column's scale and its guard's limits.
"""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from demur_runtime import cells
from demur_runtime.errors import listed

# Positive codes such as 999 and 99999 are left to --missing, since they are also real values.
_CODES = (-999, -999.9, -9999, -99999)


def with_missing_codes(frame: pd.DataFrame, target: str, given: tuple[str, ...]) -> tuple[str, ...]:
    """The user's marks, and each code that stands apart in every column that holds it."""
    columns = {name: values for name, values in frame.items() if values.dtype.kind in "if"}
    if target not in columns and any("-999" in str(each) for each in frame[target].unique()):
        columns[target] = pd.to_numeric(frame[target], errors="coerce")
    low = {name: values for name, values in columns.items() if values.min() <= max(_CODES)}
    marks = list(given)
    for code in _CODES:
        holders = [name for name, values in low.items() if (values == code).any()]
        is_new = not cells.is_missing(code, cells.missing_marks(given))
        if is_new and holders and all(_stands_apart(code, low[name]) for name in holders):
            warnings.warn(f"{code} is read as a missing value in {listed(holders)}", stacklevel=1)
            marks.append(str(code))
    return tuple(marks)


def _stands_apart(code: float, values: "pd.Series[Any]") -> bool:
    """Whether the other values are never negative, or lie nearer each other than the code."""
    others = values[np.isfinite(values) & ~values.isin(_CODES)]
    return bool(others.empty or others.min() >= 0 or others.min() - code > np.ptp(others))
